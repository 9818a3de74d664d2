#include "analysis/lora/merge.hpp"

#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>
#include <set>

#include "analysis/architecture/quantization.hpp"
#include "analysis/loaders/loaders.hpp"
#include "analysis/loaders/module_names.hpp"
#include "analysis/lora/merged_config.hpp"
#include "analysis/lora/updates.hpp"
#include "base/error.hpp"
#include "base/wording.hpp"
#include "formats/json/json.hpp"
#include "model/names.hpp"
#include "values/compare.hpp"
#include "values/reader.hpp"

namespace ckpt_doctor::lora {
namespace {

class Unmergeable : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

template <typename... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> why, Args&&... args) {
  throw Unmergeable(fmt::format(why, std::forward<Args>(args)...));
}

const Tensor& computable(const Tensor& tensor) {
  if (!can_cast(tensor.stored_dtype))
    refuse("{} is {}, and a merge computes in float32", tensor.name, info(tensor.dtype).torch_name);
  return tensor;
}

// BART has a buffer with a number for each token, which a resize pads with zeros and PEFT does not save.
Tensor padded_to(const Tensor& buffer, std::uint64_t count) {
  Tensor padded = make_tensor(buffer.name, buffer.dtype, {1, count});
  const auto compute = [](const std::vector<Tensor>& inputs, std::uint64_t offset, std::span<char> into) {
    std::ranges::fill(into, 0);
    if (offset < inputs[0].byte_size())
      read_values(inputs[0], offset, into.first(std::min(into.size(), inputs[0].byte_size() - offset)));
  };
  padded.form.edit().formula = std::make_shared<const Formula>(Formula{{buffer}, compute});
  return padded;
}

class MergePlanner {
 public:
  MergePlanner(const Fit& fit, const Config& config, const Json& base_config, int set, std::optional<DType> dtype)
      : fit_(fit), base_(*fit.base), config_(config), base_config_(base_config), set_(set), dtype_(dtype) {}

  Merge plan() && {
    require_plain_base();
    for (const auto& [parameter, tensor] : fit_.copies) start(*parameter);
    for (const auto& [parameter, tensor] : fit_.replacements) {
      for (const Parameter* member : base_.tied_with(*parameter)) start(*member);
    }
    for (const Placement& placement : fit_.placements) add_update(placement);
    for (const auto& [parameter, rows] : fit_.token_rows) {
      // A tied head follows the embedding's rows, unless it has its own.
      const bool is_embedding = name_tables().is_embedding(parameter->names.back());
      for (const Parameter* member : is_embedding ? base_.tied_with(*parameter) : std::vector{parameter}) {
        if (member == parameter || !fit_.token_rows.contains(member)) set_rows(*member, *rows.first, rows.second);
      }
    }
    settle_ties();
    describe_sizes();
    add_edits();
    return std::move(merge_);
  }

 private:
  struct Result {
    Tensor tensor;
    const Tensor* source = nullptr;
    const Tensor* token_rows = nullptr;
    bool is_updated = false;
  };

  void require_plain_base() const {
    const auto is_packed = [](const Tensor* tensor) { return architecture::is_quantized(tensor->name, tensor->dtype); };
    if (architecture::declares_quantization(base_config_) || std::ranges::any_of(base_.tensors, is_packed))
      refuse("the base is quantized; merge into its 16-bit original, and quantize the result");
    if (!fit_.doubt.empty()) refuse("{}", fit_.doubt);
    if (fit_.misfit_count() > 0 || !fit_.random.empty() || !fit_.unsaved.empty())
      refuse("the adapter does not fit the base");
  }

  // Tensors that the base keeps in float32 beside narrower ones stay so.
  [[nodiscard]] DType dtype_for(const Tensor* stored) const {
    const DType own = stored != nullptr ? stored->dtype : main_dtype_;
    return dtype_ && can_cast(own) && (own == main_dtype_ || own != DType::f32) ? *dtype_ : own;
  }

  Result& start(const Parameter& parameter) {
    const auto [entry, is_new] = results_.try_emplace(&parameter);
    Result& result = entry->second;
    if (!is_new) return result;
    result.source = fit_.values_of(parameter);
    if (result.source == nullptr) refuse("the base does not hold {} as one tensor", parameter.names.back());
    result.tensor = *result.source;
    if (can_cast(result.tensor.dtype)) result.tensor.dtype = dtype_for(base_.tensor_of(parameter));
    return result;
  }

  // PEFT loads a saved tensor into the base's dtype before it adds to it.
  static Tensor as_loaded(const Result& result) {
    const Tensor& tensor = computable(result.tensor);
    const bool is_narrowed =
        tensor.stored_dtype != tensor.dtype && result.source->dtype == DType::f32 && tensor.shape().size() == 2;
    return is_narrowed && result.source->name.starts_with(peft_prefix) ? with_rows(tensor, {}, tensor, tensor.dtype)
                                                                       : tensor;
  }

  void add_update(const Placement& placement) {
    const Module& module = *placement.module;
    for (const Tensor* tensor : {module.down, module.up, module.magnitudes, module.bias}) {
      if (tensor != nullptr && computable(*tensor).element_count() == 0) refuse("{} is empty", tensor->name);
    }
    if (!placement.is_of_parameter && !placement.parameter->parts.empty())
      refuse("the base holds {} in parts", module.path);
    const Shape shape = fit_.shape_of(*placement.parameter);
    if (base_.class_name.empty() && config_.is_set("fan_in_fan_out") && !placement.is_transposed &&
        shape[0] == shape[1])
      refuse("{} is square, and its class is not known, so fan_in_fan_out cannot be confirmed", module.path);
    for (const auto& [parameter, update] : updates_of(placement, fit_, config_)) {
      Result& result = start(*parameter);
      if (std::exchange(result.is_updated, true)) refuse("the adapter has two LoRAs for {}", parameter->names.back());
      const Tensor before = as_loaded(result);
      result.tensor = with_update(before, update, result.tensor.dtype);
      merge_.updated.push_back({before, with_update(before, update, DType::f32), result.tensor});
    }
    if (module.bias == nullptr) return;
    const Parameter* bias = base_.find(module.path + ".bias");
    if (bias == nullptr || fit_.values_of(*bias) == nullptr ||
        fit_.values_of(*bias)->element_count() != module.bias->element_count())
      refuse("lora_bias is set, and the base's {} has no bias to add it to", module.path);
    Result& result = start(*bias);
    result.tensor = with_scaled_sum(computable(result.tensor), *module.bias, config_.scale_of(placement.target),
                                    result.tensor.dtype);
    result.is_updated = true;
  }

  void set_rows(const Parameter& parameter, const Tensor& rows, const std::vector<std::uint64_t>& indices) {
    Result& result = start(parameter);
    if (result.is_updated || result.tensor.shape().size() != 2 || result.tensor.shape()[1] != rows.shape()[1] ||
        rows.shape()[1] == 0)
      refuse("{} has both trainable tokens and another change", parameter.names.back());
    std::uint64_t next = result.tensor.shape()[0];
    for (const std::uint64_t index : std::set(indices.begin(), indices.end())) {
      if (index > next) refuse("neither the base nor the adapter holds row {} of {}", next, parameter.names.back());
      next += index == next ? 1 : 0;
    }
    result.tensor = with_rows(computable(result.tensor), indices, computable(rows), result.tensor.dtype);
    result.token_rows = &rows;
  }

  bool stays_tied(const Parameter& left, const Parameter& right) {
    if (!results_.contains(&left) && !results_.contains(&right)) return true;
    const Result& one = start(left);
    const Result& other = start(right);
    const auto are_alike = [](const Tensor* first, const Tensor* second) {
      return first == second || (first != nullptr && second != nullptr && !bytes_differ({{first, second}})[0]);
    };
    return !one.is_updated && !other.is_updated && are_alike(one.source, other.source) &&
           are_alike(one.token_rows, other.token_rows);
  }

  void settle_ties() {
    std::set<std::string> flags;
    std::vector<const Parameter*> tied_by_flag;
    std::vector<const Parameter*> tied;
    for (const architecture::NeededTie& tie : base_.parameters.ties) {
      const Parameter* source = base_.find(tie.source);
      const Parameter* alias = base_.find(tie.alias);
      if (tie.active == false || source == nullptr || alias == nullptr) continue;
      tied.insert(tied.end(), {source, alias});
      if (!tie.flags.empty()) tied_by_flag.insert(tied_by_flag.end(), {source, alias});
      if (stays_tied(*source, *alias)) continue;
      if (tie.flags.empty() || contains(name_tables().scale_output_when_tied, type_named_in(base_config_)))
        refuse("the adapter makes {} differ from {}, and this model cannot untie them", tie.alias, tie.source);
      if (flags.empty())
        merge_.remarks.push_back(fmt::format(
            "The adapter makes {} differ from {}, so both are stored, and no longer tied.", tie.alias, tie.source));
      flags.insert(tie.flags.begin(), tie.flags.end());
    }
    // A name that stays tied, and that the base leaves out, is left out again.
    std::erase_if(tied,
                  [&](const Parameter* one) { return one->stored || (!flags.empty() && contains(tied_by_flag, one)); });
    for (const Parameter* parameter : tied) results_.erase(parameter);
    if (flags.empty()) return;
    for (const Parameter* parameter : tied_by_flag) start(*parameter);
    config_edits_.untie({flags.begin(), flags.end()});
  }

  void describe_sizes() {
    std::optional<std::uint64_t> vocabulary;
    std::optional<std::uint64_t> labels;
    for (const auto& [parameter, result] : results_) {
      const Shape old = base_.shape_of(*parameter);
      const Shape& shape = result.tensor.shape();
      if (old.empty() || shape.size() != 2 || old[0] == shape[0]) continue;
      const std::string& name = parameter->names.back();
      if (!is_embedding_or_head(name) && base_.tied_with(*parameter).size() == 1) {
        labels = shape[0];
      } else if (!std::exchange(vocabulary, shape[0])) {
        config_edits_.set_vocabulary(old[0], shape[0]);
        merge_.remarks.push_back(fmt::format("The embedding has {}, where the base has {}.", count_of(shape[0], "row"),
                                             with_commas(old[0])));
      }
    }
    const Parameter* buffer = base_.find("final_logits_bias");
    if (vocabulary && buffer != nullptr && buffer->stored) {
      Tensor& tensor = start(*buffer).tensor;
      const DType dtype = std::exchange(tensor.dtype, tensor.stored_dtype);
      tensor = padded_to(tensor, *vocabulary);
      tensor.dtype = dtype;
    }
    if (peft_table().classes_with_new_head.match(base_.class_name) &&
        config_edits_.take_labels(config_.model_config, labels))
      return;
    if (!labels) return;
    config_edits_.set_label_count(*labels);
    merge_.remarks.push_back(
        fmt::format("The head has {}. An adapter does not record their names, so set id2label in config.json.",
                    count_of(*labels, "label")));
  }

  void add_edits() {
    // A part is merged where it lies, and is loaded from the result as it was from the base.
    const bool changes_class = !base_.is_part_of_base && !base_.class_name.empty() &&
                               json::find_string(base_config_, "/architectures/0") != base_.class_name;
    // A body that is stored without its prefix cannot have a head beside it.
    const bool renames =
        changes_class || std::ranges::any_of(results_, [](const auto& entry) { return !entry.first->stored; });
    if (renames && base_.is_part_of_base)
      refuse("it adds tensors to {}, which is only a part of the base", base_.class_name);
    NewNames::Pairs renamed;
    edit::Replace replace{set_, {}};
    std::set<const Tensor*> taken;
    for (const Parameter& parameter : base_.parameters.all) {
      const Tensor* stored = base_.tensor_of(parameter);
      const auto result = results_.find(&parameter);
      if (stored != nullptr && !taken.insert(stored).second) {
        if (result != results_.end()) refuse("the base holds {} as a part of {}", parameter.names.back(), stored->name);
        continue;
      }
      const std::string name = renames || stored == nullptr ? parameter.name_on_disk : stored->name.str();
      if (stored != nullptr && name != stored->name) renamed.emplace_back(stored->name, name);
      if (result != results_.end()) {
        replace.tensors.emplace_back(result->second.tensor).name = name;
      } else if (stored != nullptr && dtype_for(stored) != stored->dtype) {
        replace.tensors.emplace_back(*stored).name = name;
        replace.tensors.back().dtype = dtype_for(stored);
      }
    }
    edit::Drop drop{set_, {}};
    for (const Tensor* tensor : base_.tensors) {
      if (taken.contains(tensor)) continue;
      if (renames) {
        drop.names.emplace_back(tensor->name);
      } else if (dtype_for(tensor) != tensor->dtype) {
        replace.tensors.emplace_back(*tensor).dtype = dtype_for(tensor);
      }
    }
    if (changes_class) {
      config_edits_.set_class(base_.class_name);
      merge_.remarks.push_back(fmt::format("The result is a {}, the class that the adapter is for.", base_.class_name));
    }
    if (dtype_) config_edits_.set_dtype(*dtype_);
    if (!drop.names.empty()) merge_.edits.emplace_back(std::move(drop));
    if (!renamed.empty()) merge_.edits.emplace_back(edit::Rename{set_, NewNames(std::move(renamed))});
    merge_.edits.emplace_back(std::move(replace));
  }

  const Fit& fit_;
  const BaseModel& base_;
  const Config& config_;
  const Json& base_config_;
  int set_;
  std::optional<DType> dtype_;
  DType main_dtype_ = main_dtype_of(base_.tensors);
  std::map<const Parameter*, Result> results_;
  Merge merge_;
  MergedConfig config_edits_{base_config_, merge_.edits};
};

}  // namespace

std::optional<double> surviving_share_of(const Merge& merge) {
  constexpr std::size_t most_samples = 256;
  const std::vector<UpdatedWeight>& weights = merge.updated;
  // An odd step meets each kind of module in a layer.
  const std::size_t step = (weights.size() / most_samples) | 1U;
  ChangeSample all;
  std::vector<double> shares;
  for (std::size_t i = 0; i < weights.size(); i += step) {
    ChangeSample one;
    one.add(weights[i].before, weights[i].exact, weights[i].written);
    if (one.wanted > 0) shares.push_back(one.agreement());
    all = {all.wanted + one.wanted, all.found + one.found, all.products + one.products};
  }
  if (shares.empty() || !std::isfinite(all.wanted)) return std::nullopt;
  // One large update must not hide that all the others are lost.
  return std::min(all.agreement(), std::reduce(shares.begin(), shares.end()) / static_cast<double>(shares.size()));
}

std::string obstacle_to_merge(const Config& config) {
  if (const auto type = json::find_string(config.json, "/peft_type"); type != "LORA")
    return fmt::format("its peft_type is {}, and only LORA is merged", type.value_or("absent"));
  const auto start = json::find_string(config.json, "/init_lora_weights");
  if (start && !contains(peft_table().plain_initialisations, lower_case(*start)))
    return fmt::format(
        "init_lora_weights is {}, which alters the base each time that PEFT loads it; merge with PEFT, or save the "
        "adapter with path_initial_model_for_weight_conversion",
        json::quote(*start));
  if (const std::string field = config.variant_field(); !field.empty())
    return fmt::format("it sets {}, and is then not the sum of the base and two matrices", field);
  for (const auto& field : config.json.items()) {
    if (json::is_truthy(&field.value()) && !contains(peft_table().merged_fields, field.key()))
      return fmt::format("adapter_config.json sets {}, whose effect is not known; remove it if PEFT does not need it",
                         field.key());
  }
  return "";
}

Merge plan_merge(const Fit& fit, const Config& config, const Json& base_config, int set, std::optional<DType> dtype) {
  try {
    Merge merge = MergePlanner(fit, config, base_config, set, dtype).plan();
    return config.doubt().empty() ? merge : Merge{config.doubt()};
  } catch (const Unmergeable& error) {
    return {error.what()};
  }
}

}  // namespace ckpt_doctor::lora
