#include "analysis/lora/fit.hpp"

#include <nlohmann/json.hpp>
#include <set>

#include "analysis/loaders/loaders.hpp"
#include "analysis/loaders/module_names.hpp"
#include "base/wording.hpp"
#include "formats/json/json.hpp"
#include "model/names.hpp"

namespace ckpt_doctor::lora {
namespace {

bool is_in_new_head(std::string_view name) {
  return std::ranges::any_of(split(name, '.'), [](std::string_view one) { return contains(peft_table().heads, one); });
}

// Whether PEFT's factors for square fused experts multiply to [in, out]. It swapped them in 0.19.0, and again in
// 0.19.1.
bool has_transposed_experts(const Config& config, const Json& base_config) {
  const std::string version = config.peft_version();
  const bool is_marked = contains(peft_table().transposed_experts, type_named_in(base_config));
  if (natural_less(version, "0.19")) return true;
  return version == "0.19.0" ? !is_marked : is_marked;
}

class Fitter {
 public:
  Fitter(std::shared_ptr<const BaseModel> base, const Adapter& adapter, const Config& config, const Json& base_config)
      : fit_{std::move(base)}, base_(*fit_.base), adapter_(adapter), config_(config), base_config_(base_config) {
    for (const Parameter& parameter : base_.parameters.all) {
      for (const std::string& name : config.is_set("target_parameters") ? parameter.names : Strings()) {
        auto* list = config.targets_parameter(name) ? &targeted_parameters_[std::string(owner_of(name))] : nullptr;
        if (list != nullptr && !contains(*list, &parameter)) list->push_back(&parameter);
      }
    }
  }

  Fit run() && {
    for (const auto& [name, replacement] : adapter_.replacements) place_replacement(name, *replacement.tensor);
    for (const auto& [module, rows] : adapter_.token_rows) place_token_rows(module, *rows);
    for (const auto& [name, module] : adapter_.modules) place_module(module);
    orient_square_experts();
    find_omissions();
    if (fit_.doubt.empty()) fit_.doubt = config_.doubt();
    return std::move(fit_);
  }

 private:
  void note_homeless(std::string_view path, const Tensor* tensor) {
    if (!base_.is_opaque(path)) return fit_.homeless.push_back(tensor);
    fit_.doubt = fmt::format("it is not known whether the base has a module {}", path);
  }

  bool require_shape(const Tensor& tensor, const Shape& wanted) {
    if (tensor.shape() != wanted)
      fit_.misshapen.push_back(
          {&tensor, fmt::format("{}, where the base needs {}", shape_text(tensor.shape()), shape_text(wanted))});
    return tensor.shape() == wanted;
  }

  void place_replacement(const std::string& name, const Tensor& tensor) {
    const Parameter* parameter = base_.find(name);
    if (parameter == nullptr) return note_homeless(owner_of(name), &tensor);
    Shape wanted = base_.shape_of(*parameter);
    // The number of tokens and of labels is chosen when the base is loaded.
    const bool may_be_resized =
        is_embedding_or_head(name) || is_in_new_head(name) || base_.tied_with(*parameter).size() > 1;
    if (may_be_resized && !wanted.empty() && !tensor.shape().empty()) wanted[0] = tensor.shape()[0];
    if (!wanted.empty()) require_shape(tensor, wanted);
    if (config_.saves_copy_of(name) && name != parameter->names.back() && is_version_5(base_.release))
      fit_.orphaned.push_back(&tensor);
    (config_.saves_copy_of(name) ? fit_.copies : fit_.replacements)[parameter] = &tensor;
  }

  void place_token_rows(const std::string& module, const Tensor& rows) {
    const Parameter* parameter = base_.find(module + ".weight");
    if (parameter == nullptr) return note_homeless(module, &rows);
    const auto indices = config_.trained_tokens(module);
    const Shape shape = fit_.shape_of(*parameter);
    if (indices && shape.size() == 2 && require_shape(rows, {indices->size(), shape[1]}))
      fit_.token_rows[parameter] = {&rows, *indices};
  }

  void place_module(const Module& module) {
    Placement placement{&module, nullptr, module.target()};
    if (const auto found = targeted_parameters_.find(module.path); found != targeted_parameters_.end()) {
      if (module.depth < found->second.size())
        placement.parameter = found->second.rbegin()[static_cast<std::ptrdiff_t>(module.depth)];
      if (placement.parameter != nullptr)
        placement.target = fmt::format("{}.{}", module.path, last_segment(placement.parameter->names.back()));
      placement.is_of_parameter = true;
    } else if (module.depth == 0) {
      placement.parameter = base_.find(module.path + ".weight");
      if (placement.parameter == nullptr) placement.parameter = base_.find(module.path + ".in_proj_weight");
    }
    if (placement.parameter == nullptr) return note_homeless(module.path, module.any_tensor());
    adapted_.insert(placement.parameter);
    // PEFT brings old names up to date in the weights. In the config it does so only for experts.
    const std::string in_memory(owner_of(placement.parameter->names.back()));
    if (in_memory != module.path && !placement.is_of_parameter && !placement.parameter->is_part &&
        config_.exclusion_of(in_memory) != Exclusion::none)
      fit_.orphaned.push_back(module.any_tensor());
    if (module.down == nullptr || module.up == nullptr) return;
    const Shape weight = fit_.shape_of(*placement.parameter);
    if (weight.empty()) {
      fit_.doubt = fmt::format("the shape of {} is not known", placement.parameter->names.back());
    } else if (placement.is_of_parameter && weight.size() == 3 ? fits_experts(placement, weight)
                                                               : fits_layer(placement, weight)) {
      fit_.placements.push_back(std::move(placement));
    }
  }

  bool fits_experts(Placement& placement, const Shape& weight) {
    const Module& module = *placement.module;
    const std::uint64_t rank = config_.rank_of(placement.target) * weight[0];
    placement.is_transposed = module.down->shape() == Shape{rank, weight[1]};
    if (weight[1] != weight[2]) orientations_[module.path] = placement.is_transposed;
    return require_shape(*module.down, {rank, weight[placement.is_transposed ? 1 : 2]}) &&
           require_shape(*module.up, {weight[placement.is_transposed ? 2 : 1], rank});
  }

  bool fits_layer(Placement& placement, Shape weight) {
    const Module& module = *placement.module;
    if (weight.size() < 2) {
      fit_.misshapen.push_back({module.down, "on a weight that is no matrix"});
      return false;
    }
    placement.is_transposed = weight.size() == 2 && !placement.is_of_parameter &&
                              (module.is_embedding || base_.is_conv1d(*placement.parameter));
    if (placement.is_transposed) std::swap(weight[0], weight[1]);
    // A grouped convolution's A has all input channels, and its weight those of one group.
    if (weight.size() > 2 && module.down->shape().size() == weight.size() &&
        module.up->shape().size() == weight.size() && module.down->shape()[0] != module.up->shape()[1]) {
      fit_.doubt = fmt::format("{} is a grouped convolution", module.path);
      return false;
    }
    const std::uint64_t outputs = weight[0];
    const std::uint64_t rank = placement.is_of_parameter || module.down->shape().empty()
                                   ? config_.rank_of(placement.target)
                                   : module.down->shape()[0];
    Shape up(weight.size(), 1);
    up[0] = outputs;
    up[1] = weight[0] = rank;
    const auto has_one_for_each_output = [&](const Tensor* vector) {
      return vector == nullptr || vector->element_count() == outputs || require_shape(*vector, {outputs});
    };
    return require_shape(*module.down, weight) && require_shape(*module.up, up) &&
           has_one_for_each_output(module.magnitudes) && has_one_for_each_output(module.bias);
  }

  void orient_square_experts() {
    for (Placement& placement : fit_.placements) {
      const Shape weight = fit_.shape_of(*placement.parameter);
      if (!placement.is_of_parameter || weight.size() != 3 || weight[1] != weight[2]) continue;
      const auto sibling = orientations_.find(placement.module->path);
      placement.is_transposed =
          sibling != orientations_.end() ? sibling->second : has_transposed_experts(config_, base_config_);
    }
  }

  [[nodiscard]] bool is_targeted(const Parameter& parameter) const {
    const std::string& name = parameter.names.back();
    if (config_.targets_parameter(name)) return !parameter.is_part;
    return config_.names_its_targets() && name.ends_with(".weight") && base_.shape_of(parameter).size() > 1 &&
           config_.exclusion_of(std::string(owner_of(name))) == Exclusion::none;
  }

  [[nodiscard]] bool is_trained_bias(const Parameter& parameter) const {
    const std::string& name = parameter.names.back();
    // GPT-2 has a mask of that name.
    if (last_segment(name) != "bias" || base_.shape_of(parameter).size() != 1) return false;
    const auto mode = json::find_string(config_.json, "/bias");
    return mode == "all" ||
           (mode == "lora_only" && adapted_.contains(base_.find(fmt::format("{}.weight", owner_of(name)))));
  }

  void find_omissions() {
    for (const Parameter& parameter : base_.parameters.all) {
      const std::string& name = parameter.names.back();
      const bool is_supplied = fit_.values_of(parameter) != nullptr;
      if (!parameter.is_required && !is_supplied && parameter.parts.empty()) continue;
      if (parameter.stored && parameter.is_required && fit_.values_of(parameter) == base_.tensor_of(parameter) &&
          config_.is_set("bias") && is_trained_bias(parameter))
        fit_.lost_biases.push_back(name);
      if (!parameter.is_part && !adapted_.contains(&parameter) && is_targeted(parameter))
        fit_.unadapted.emplace_back(owner_of(name));
      if (!parameter.is_part && parameter.is_required && !fit_.copies.contains(&parameter) &&
          config_.exclusion_of(std::string(owner_of(name))) == Exclusion::saved_whole) {
        fit_.unsaved.push_back(name);
      } else if (parameter.is_required && !is_supplied) {
        fit_.random.push_back(name);
      }
    }
    // A bare model's pooler is left unused by those who did not train it.
    if (!peft_table().classes_with_new_head.match(base_.class_name))
      std::erase_if(fit_.random, [](const std::string& name) { return name_tables().pretraining_parts.match(name); });
    if (std::ranges::any_of(fit_.random, [](const std::string& name) {
          return is_in_numbered_module(name) && !is_in_new_head(name);
        })) {
      fit_.doubt =
          fmt::format("it is not known where {} finds {} in the base", base_.class_name, summarize_names(fit_.random));
      fit_.random.clear();
    }
  }

  Fit fit_;
  const BaseModel& base_;
  const Adapter& adapter_;
  const Config& config_;
  const Json& base_config_;
  std::map<std::string, std::vector<const Parameter*>> targeted_parameters_;  // by module
  std::map<std::string, bool> orientations_;                                  // of the experts that show theirs
  std::set<const Parameter*> adapted_;
};

bool fits_better(const Fit& one, const Fit& other) {
  const auto rank = [](const Fit& fit) {
    return std::tuple(fit.misfit_count(), !fit.doubt.empty(), fit.orphaned.size(),
                      fit.unsaved.size() + fit.unadapted.size());
  };
  return rank(one) < rank(other);
}

}  // namespace

const Tensor* Fit::values_of(const Parameter& parameter) const {
  if (copies.contains(&parameter)) return copies.at(&parameter);
  const std::vector<const Parameter*> group = base->tied_with(parameter);
  for (const Parameter* member : group) {
    if (replacements.contains(member)) return replacements.at(member);
  }
  for (const Parameter* member : group) {
    if (member->stored) return base->tensor_of(*member);
  }
  return nullptr;
}

Shape Fit::shape_of(const Parameter& parameter) const {
  const Tensor* values = values_of(parameter);
  return values != nullptr && values != base->tensor_of(parameter) && is_plain_float(values->dtype)
             ? values->shape()
             : base->shape_of(parameter);
}

Fit fit_on(std::shared_ptr<const BaseModel> base, const Adapter& adapter, const Config& config,
           const Json& base_config) {
  return Fitter(std::move(base), adapter, config, base_config).run();
}

Fits fit_best(const std::vector<const Tensor*>& base_tensors, const Json& base_config, const Adapter& adapter,
              const Config& config) {
  std::vector<Fit> fits;
  for (const Release release : {Release::v5_27, Release::v4_57}) {
    std::optional<Fit> best;
    for (const std::string& name : classes_for(config, base_config)) {
      if (best && best->misfit_count() == 0 && best->doubt.empty()) break;
      try {
        Fit fit = fit_on(std::make_shared<const BaseModel>(release, name, base_config, base_tensors), adapter, config,
                         base_config);
        if (!best || fits_better(fit, *best)) best = std::move(fit);
      } catch (const architecture::Undecidable&) {
        continue;  // this release lacks the class
      }
    }
    if (best) fits.push_back(std::move(*best));
  }
  std::ranges::stable_sort(fits, fits_better);
  const bool is_exact = !fits.empty() && fits[0].misfit_count() == 0 && fits[0].doubt.empty();
  if (fits.empty() || (!is_exact && architecture::names_remote_model(base_config)))
    return {fit_on(std::make_shared<const BaseModel>(base_config, base_tensors), adapter, config, base_config), {}};
  const std::string trained = config.trained_class();
  if (!fits[0].homeless.empty() && !trained.empty() && !architecture::is_known_class(trained) &&
      !trained.starts_with("Peft")) {
    fits[0].homeless.clear();
    fits[0].doubt = fmt::format("it was trained on {}, whose modules are not known", trained);
  }
  return {std::move(fits[0]), fits.size() > 1 ? std::optional(std::move(fits[1])) : std::nullopt};
}

}  // namespace ckpt_doctor::lora
