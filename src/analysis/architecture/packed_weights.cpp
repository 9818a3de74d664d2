#include "analysis/architecture/packed_weights.hpp"

#include <map>
#include <nlohmann/json.hpp>

#include "analysis/architecture/quantization.hpp"
#include "base/limits.hpp"

namespace ckpt_doctor::architecture {
namespace {

// A scheme that has such values, and what is stored of the companions that it gives them.
struct Reading {
  const Scheme* scheme;
  std::size_t ending_size;
  std::vector<const Tensor*> beside;
};

class PackedFinder {
 public:
  PackedFinder(const TensorLookup& tensors, const std::string& method, const Json& settings)
      : tensors_(tensors), variants_(variants_of(settings)) {
    for (const Scheme& scheme : all_schemes()) {
      if (contains(scheme.methods, method)) schemes_.push_back(&scheme);
    }
  }

  PackedWeights find() && {
    for (std::size_t place = 0; place < tensors_.all().size(); ++place) {
      const Tensor& tensor = *tensors_.all()[place];
      // bitsandbytes can keep its bytes in a column of floats.
      const bool is_column = tensor.shape().size() == 2 && tensor.shape()[1] == 1;
      if (is_plain_float(tensor.dtype) && !is_column) continue;
      const std::vector<Reading> readings = readings_of(tensor);
      if (!readings.empty() || is_quantized(tensor.name, tensor.dtype) ||
          (is_column && tensors_.contains(tensor.name.str() + ".absmax")))
        group_for(tensor, readings).members.push_back(place);
    }
    std::erase_if(groups_, [&](const PackedGroup& group) {
      const Tensor& values = *tensors_.all()[group.members[0]];
      return group.scheme == nullptr && is_plain_float(values.dtype) &&
             !tensors_.contains(values.name.str() + ".absmax");
    });
    return std::move(groups_);
  }

 private:
  std::vector<Reading> readings_of(const Tensor& values) {
    std::vector<Reading> readings;
    for (const Scheme* scheme : schemes_) {
      for (const auto& [ending, dtypes] : scheme->values) {
        if (!values.name.ends_with(ending) || !contains(dtypes, values.dtype)) continue;
        Reading& reading = readings.emplace_back(Reading{scheme, ending.size()});
        const std::string_view module = std::string_view(values.name).substr(0, values.name.size() - ending.size());
        for (const Companion& companion : scheme->companions) reading.beside.push_back(stored_as(module, companion));
      }
    }
    return readings;
  }

  const Tensor* stored_as(std::string_view module, const Companion& companion) {
    for (const std::string& ending : companion.endings) {
      if (const Tensor* found = tensors_.find(name_.assign(module).append(ending))) return found;
    }
    return nullptr;
  }

  PackedGroup& group_for(const Tensor& values, const std::vector<Reading>& readings) {
    key_.clear();
    const auto add = [&](const Tensor* tensor) {
      key_.push_back(tensor == nullptr ? 0 : tensor->shape().size() + 1);
      if (tensor == nullptr) return;
      key_.push_back(static_cast<std::uint64_t>(tensor->dtype));
      key_.insert(key_.end(), tensor->shape().begin(), tensor->shape().end());
    };
    add(&values);
    for (const Reading& reading : readings) {
      key_.push_back(reading.ending_size);
      std::for_each(reading.beside.begin(), reading.beside.end(), add);
    }
    const auto [known, is_new] = places_.try_emplace(key_, groups_.size());
    if (is_new) groups_.push_back(groups_.size() < limits::packed_forms.most ? judge(values, readings) : PackedGroup());
    return groups_[known->second];
  }

  PackedGroup judge(const Tensor& values, const std::vector<Reading>& readings) const {
    PackedGroup best;
    for (const Reading& reading : readings) {
      for (const Json& variant : variants_) {
        std::optional<Fit> fit = fit_of(*reading.scheme, variant, values, reading.beside);
        if (fit && (best.scheme == nullptr || fit->faults.size() < best.fit.faults.size()))
          best = {reading.scheme, reading.ending_size, reading.beside, std::move(*fit)};
      }
    }
    return best.fit.faults.empty() || !has_unknown_scales(best.module_of(values) + ".") ? best : PackedGroup();
  }

  // Scales under a name that no scheme has show a layout that the table does not know.
  [[nodiscard]] bool has_unknown_scales(const std::string& prefix) const {
    return std::any_of(tensors_.all().begin(), tensors_.all().end(), [&](const Tensor* tensor) {
      return tensor->name.starts_with(prefix) && has(std::string_view(tensor->name).substr(prefix.size()), "scale") &&
             !is_quantizer_state(tensor->name) && !tensor->name.ends_with(".scale");
    });
  }

  const TensorLookup& tensors_;
  std::vector<Json> variants_;
  std::vector<const Scheme*> schemes_;
  PackedWeights groups_;
  std::map<std::vector<std::uint64_t>, std::size_t> places_;  // of the groups, by their dtypes and shapes
  std::vector<std::uint64_t> key_;                            // these two are kept for their capacity
  std::string name_;
};

}  // namespace

PackedWeights find_packed_weights(const TensorLookup& tensors, const std::string& method, const Json& settings) {
  return PackedFinder(tensors, method, settings).find();
}

}  // namespace ckpt_doctor::architecture
