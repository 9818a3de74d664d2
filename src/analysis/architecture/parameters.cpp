#include "analysis/architecture/parameters.hpp"

#include <algorithm>

#include "analysis/architecture/quantization.hpp"
#include "analysis/architecture/renames.hpp"
#include "model/names.hpp"

namespace ckpt_doctor::architecture {
namespace {

class ParameterLister : public NeedsVisitor {
 public:
  explicit ParameterLister(const StoredTensors& tensors) : tensors_(tensors), is_taken_(tensors.size()) {}

  void begin(std::string_view base_prefix, bool /*model_has_prefix*/) override {
    if (!base_prefix.empty()) prefix_ = std::string(base_prefix) + '.';
  }

  bool is_stored(Spellings names) override {
    Parameter parameter{{names.begin(), names.end()}};
    locate(parameter);
    return parameter.stored.has_value();
  }

  void tensor(const NeededTensor& needed) override {
    Parameter parameter{
        {needed.names.begin(), needed.names.end()}, known_shape(needed.shape).value_or(Shape()), needed.is_required};
    locate(parameter);
    if (parameter.stored) is_taken_[*parameter.stored] = true;
    parameter.is_part = !needed.whole.empty();
    if (parameter.is_part) add_to_whole(needed);
    listed_.all.push_back(std::move(parameter));
  }

  Parameters finish(Needs needs) && {
    for (std::size_t stored = 0; stored < tensors_.size(); ++stored) {
      const std::string name(tensors_[stored].name);
      const auto holds_it = [&](const std::string& module) { return name.starts_with(module + '.'); };
      const auto admits_it = [&](const std::string& glob) { return matches_glob(glob, name); };
      if (!is_taken_[stored] &&
          (std::ranges::any_of(needs.opaque_modules, holds_it) || std::ranges::any_of(needs.accepted, admits_it)))
        listed_.all.push_back({{name}, tensors_[stored].shape, false, stored, name});
    }
    listed_.ties = std::move(needs.ties);
    listed_.opaque_modules = std::move(needs.opaque_modules);
    return std::move(listed_);
  }

 private:
  void locate(Parameter& parameter) const {
    const auto find = [&](const std::string& name) { return find_any_form(tensors_, name); };
    for (const std::string& name : parameter.names) {
      parameter.name_on_disk = name;
      if ((parameter.stored = find(name))) return;
    }
    for (const std::string& name : prefix_.empty() ? Strings() : parameter.names) {
      parameter.name_on_disk = name;
      if (name.starts_with(prefix_) && (parameter.stored = find(name.substr(prefix_.size())))) return;
      if ((parameter.stored = find(prefix_ + name))) return;
    }
    parameter.name_on_disk = parameter.names.front();
  }

  void add_to_whole(const NeededTensor& piece) {
    if (!whole_ || listed_.all[*whole_].names.back() != piece.whole.back()) {
      whole_ = listed_.all.size();
      listed_.all.push_back({{piece.whole.begin(), piece.whole.end()}});
    }
    auto& parts = listed_.all[*whole_].parts;
    parts.resize(std::max(parts.size(), piece.part + 1));
    parts[piece.part].push_back(listed_.all.size());
  }

  const StoredTensors& tensors_;
  std::vector<bool> is_taken_;
  std::string prefix_;
  std::optional<std::size_t> whole_;
  Parameters listed_;
};

}  // namespace

Parameters list_parameters(Release release, std::string_view class_name, const nlohmann::json& config,
                           const StoredTensors& tensors) {
  const auto list = [&](const StoredTensors& stored) {
    ParameterLister lister(stored);
    Needs needs = list_needs(release, class_name, config, lister);
    return std::move(lister).finish(std::move(needs));
  };
  Parameters parameters = list(tensors);
  const auto is_lost = [](const Parameter& one) {
    return one.is_required && !one.stored && is_in_numbered_module(one.names[0]);
  };
  if (!is_version_5(release) || std::ranges::none_of(parameters.all, is_lost)) return parameters;
  const auto renamed = with_load_renames(tensors, release, class_name, [](std::size_t /*place*/) { return true; });
  return renamed ? list(*renamed) : parameters;
}

}  // namespace ckpt_doctor::architecture
