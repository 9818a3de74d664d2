#include <nlohmann/json.hpp>
#include <unordered_map>

#include "analysis/architecture/audit.hpp"
#include "analysis/architecture/parameters.hpp"
#include "analysis/conversion/conversion.hpp"
#include "analysis/loaders/loaders.hpp"
#include "model/views.hpp"

namespace ckpt_doctor::conversion {
namespace {

using architecture::Parameter;
using ParametersByName = std::unordered_map<std::string_view, const Parameter*>;

bool has_all_it_needs(const std::vector<Tensor>& tensors, const Json& config, bool is_version_5) {
  architecture::StoredTensors stored(pointers_to(tensors));
  const auto audit = architecture::audit(
      config, stored, is_version_5 ? architecture::Version::transformers5 : architecture::Version::transformers4);
  return audit.undecided.empty() && audit.missing.empty() && audit.misshapen.empty();
}

void add_experts_apart(const Tensor& fused, const Parameter& whole, const std::vector<Parameter>& all,
                       std::vector<Tensor>& saved) {
  const std::vector<Tensor> experts = unstack(fused);
  for (std::size_t expert = 0; expert < experts.size(); ++expert) {
    std::vector<Tensor> parts = split_evenly(experts[expert], 0, whole.parts.size());
    for (std::size_t part = 0; part < parts.size(); ++part) {
      if (whole.parts[part].size() != experts.size()) malformed("{} has another number of experts", fused.name);
      saved.emplace_back(std::move(parts[part])).name = all[whole.parts[part][expert]].names.front();
    }
  }
}

// What a wrapper has put before the name of the middle tensor. Another rule removes it.
std::string wrapper_prefix_of(const std::vector<Tensor>& tensors, const ParametersByName& in_memory) {
  const std::string_view name = tensors[tensors.size() / 2].name;
  for (std::size_t start = 0; start < name.size(); start = std::min(name.find('.', start), name.size()) + 1) {
    if (in_memory.contains(name.substr(start))) return std::string(name.substr(0, start));
  }
  return "";
}

// Nothing unless the class then has all that it needs.
std::optional<std::vector<Tensor>> under_saved_names(const std::vector<Tensor>& tensors, const std::string& class_name,
                                                     Json config, bool is_version_5) {
  config["architectures"] = {class_name};
  // Where nothing is stored, the table lists each tensor as it would be saved.
  const std::vector<Parameter> all =
      architecture::list_parameters(is_version_5 ? architecture::Release::v5_27 : architecture::Release::v4_57,
                                    class_name, config, architecture::StoredTensors(std::vector<const Tensor*>()))
          .all;
  ParametersByName in_memory;
  for (const Parameter& parameter : all) {
    if (!parameter.is_part) in_memory[parameter.names.back()] = &parameter;
  }
  const std::string prefix = wrapper_prefix_of(tensors, in_memory);
  std::vector<Tensor> saved;
  std::vector<Tensor> others;
  for (const Tensor& tensor : tensors) {
    const auto found =
        tensor.name.starts_with(prefix) ? in_memory.find(tensor.name.substr(prefix.size())) : in_memory.end();
    if (found == in_memory.end()) {
      others.push_back(tensor);
    } else if (found->second->parts.empty()) {
      saved.emplace_back(tensor).name = found->second->names.front();
    } else {
      add_experts_apart(tensor, *found->second, all, saved);
    }
  }
  if (!has_all_it_needs(saved, config, is_version_5)) return std::nullopt;
  for (Tensor& tensor : saved) tensor.name = prefix + tensor.name.str();
  std::ranges::move(others, std::back_inserter(saved));
  if (first_repeated(transformed(saved, [](const Tensor& tensor) { return std::string_view(tensor.name); })))
    return std::nullopt;
  return saved;
}

// verl loads a critic from the actor's config, and leaves the actor's class in it.
std::string class_of_critic(const std::vector<Tensor>& tensors, const Json& config) {
  const TensorLookup stored(pointers_to(tensors));
  const std::string named = class_named_in(config);
  if (!stored.contains("score.bias") || stored.contains("lm_head.weight") || named.ends_with("Classification"))
    return "";
  const Strings classes = architecture::classes_of(type_named_in(config));
  const auto found =
      std::ranges::find_if(classes, [](const std::string& name) { return name.ends_with("ForTokenClassification"); });
  return found == classes.end() ? "" : *found;
}

}  // namespace

Conversion as_saved(const std::vector<Tensor>& tensors, const Json& config, bool is_version_5) {
  if (tensors.empty() || config.contains("auto_map")) return {tensors};
  const std::string critic = class_of_critic(tensors, config);
  const std::string named = critic.empty() ? class_named_in(config) : critic;
  for (const std::string& class_name :
       named.empty() ? architecture::classes_of(type_named_in(config)) : Strings{named}) {
    std::optional<std::vector<Tensor>> saved;
    try {
      defect_while([&] { saved = under_saved_names(tensors, class_name, config, is_version_5); });
    } catch (const architecture::Undecidable&) {
      break;  // the rules say what is wrong with the config
    }
    if (!saved) continue;
    Conversion result{std::move(*saved)};
    if (critic.empty()) return result;
    result.config_edits.emplace_back(edit::SetJson{config_name(), "/architectures", Json::array({critic}).dump()});
    result.steps.push_back(fmt::format("name its class {}, since it gives a value for each token", critic));
    return result;
  }
  return {tensors};
}

}  // namespace ckpt_doctor::conversion
