#include "rules/adapter/lora_files.hpp"

#include "analysis/loaders/module_names.hpp"
#include "analysis/loaders/name_tables.hpp"
#include "analysis/weights/rewriting.hpp"

namespace ckpt_doctor::rules {
namespace {

bool has_diffusers_name(const WeightSet& set) { return set.name().starts_with("pytorch_lora_weights."); }

bool has_header_key(const WeightSet& set, const std::string& key) {
  return set.files[0].metadata && set.files[0].metadata->contains(key);
}

// The component that a module's path shows; empty if it could be of any model.
std::string component_of(std::string_view path) {
  if (is_one_of(first_segment(path), {"down_blocks", "mid_block", "up_blocks"})) return "unet";
  return is_one_of(first_segment(path), {"transformer_blocks", "single_transformer_blocks"}) ? "transformer" : "";
}

std::string without_kohya_wrappers(std::string name) {
  for (const std::string_view start : {"lora_unet_", "lora_transformer_", "lora_te_", "lora_te1_", "lora_te2_"}) {
    for (const std::string_view wrapper : {"module_", "_orig_mod_", "module_"}) {
      if (name.starts_with(std::string(start).append(wrapper))) name.erase(start.size(), wrapper.size());
    }
  }
  return name;
}

// The name without what wrappers added before and after its component. diffusers converts the names of many trainers
// of transformers, and tells them apart by PEFT's prefix, `.default` and `diffusion_model.`, so there those stay.
std::string loadable_name(const std::string& stored) {
  const std::string name = without_wrappers(stored, Unwrapping::leading);
  const std::string component(first_segment(name));
  if (name.starts_with("lora_")) return without_kohya_wrappers(name);
  const bool has_component = contains(name_tables().lora_components, component) && name != component;
  const std::string implied = has_component ? component : component_of(name);
  if (implied.empty() || implied == "diffusion_model" || (implied == "transformer" && stored.starts_with(peft_prefix)))
    return stored;
  std::string path = has_component ? without_wrappers(name.substr(component.size() + 1), Unwrapping::leading) : name;
  if (has_component && first_segment(path) == component && !component_of(path.substr(path.find('.') + 1)).empty())
    path.erase(0, component.size() + 1);
  if (!implied.starts_with("transformer") &&
      (path.ends_with(".lora_A.default.weight") || path.ends_with(".lora_B.default.weight")))
    path = std::string(owner_of(owner_of(path))) + ".weight";
  return has_component ? component + "." + path : path;
}

// The other matrix of a pair, and whether this is the one that comes first. Empty for any other tensor.
std::pair<std::string, bool> partner_of(std::string_view name) {
  constexpr std::pair<std::string_view, std::string_view> pairs[] = {
      {".lora_A.weight", ".lora_B.weight"},
      {".lora_down.weight", ".lora_up.weight"},
      {"lora.down.weight", "lora.up.weight"},
      {"lora_linear_layer.down.weight", "lora_linear_layer.up.weight"}};
  for (const auto& [down, up] : pairs) {
    if (name.ends_with(down)) return {std::string(name.substr(0, name.size() - down.size())).append(up), true};
    if (name.ends_with(up)) return {std::string(name.substr(0, name.size() - up.size())).append(down), false};
  }
  return {};
}

bool is_lora_file(const WeightSet& set) {
  if (set.library != Library::none || set.layout != Layout::single || !set.is_intact()) return false;
  const auto shows_it = [](const Tensor& tensor) {
    if (!has(tensor.name, "lora")) return false;
    const std::string name = loadable_name(tensor.name.str());
    const std::string_view path = std::string_view(name).substr(name.find('.') + 1);
    // Language models have a module called `transformer` too.
    return name.starts_with("lora_unet_") || name.starts_with("lora_te") || name.starts_with("lora_transformer_") ||
           (contains(name_tables().lora_components, first_segment(name)) &&
            (first_segment(name) != "transformer" || !component_of(path).empty()));
  };
  const std::vector<Tensor>& tensors = set.files[0].tensors;
  // A whole model with its LoRA layers still in it is not such a file.
  const auto is_of_lora = [](const Tensor& tensor) {
    return has(tensor.name, "lora") && !has(tensor.name, ".base_layer.");
  };
  return has_diffusers_name(set) || has_header_key(set, "ss_network_module") ||
         (std::ranges::any_of(tensors, shows_it) &&
          2 * static_cast<std::size_t>(std::ranges::count_if(tensors, is_of_lora)) >= tensors.size());
}

void check_component_prefix(const Context& context, const WeightSet& lora, Strings names, Findings& findings) {
  const std::string component = names.empty() ? "" : component_of(names[0]);
  const auto has_one = [](const std::string& name) {
    return contains(name_tables().lora_components, first_segment(name));
  };
  if (component.empty() || has(names[0], ".default.") || !has_diffusers_name(lora) ||
      std::ranges::any_of(names, has_one))
    return;
  // A model's own save_lora_adapter and save_attn_procs write such names, for its own loader.
  const bool is_of_model = has_header_key(lora, "lora_adapter_metadata") || !is_lora_tensor(names[0]);
  Finding& finding = findings.add(is_of_model ? Severity::note : Severity::warning, lora.name(),
                                  "{}: the names lack `{}.`, so a pipeline's load_lora_weights silently loads nothing",
                                  lora.name(), component);
  finding.details = {"The model's own load_lora_adapter reads them, with `prefix=None`."};
  if (is_of_model) return;
  for (std::string& name : names) name.insert(0, component + ".");
  finding.fix = renaming(context, lora, fmt::format("put `{}.` before each name", component),
                         {rename_to(context, lora, names).value()});
  if (finding.fix) finding.fix->assume("you load the file into a pipeline");
}

}  // namespace

Check on_lora_files(SetCheck check) {
  return [=](const Context& context, Findings& findings) {
    for (const WeightSet& set : context.checkpoint.sets) {
      if (is_lora_file(set)) check(context, set, findings);
    }
  };
}

void check_lora_names(const Context& context, const WeightSet& lora, Findings& findings) {
  const Strings before = names_of(context.tensors(lora).all());
  Strings after;
  Strings wrong;
  for (const std::string& name : before) {
    after.push_back(loadable_name(name));
    if (after.back() != name) wrong.push_back(name);
  }
  if (wrong.empty()) return check_component_prefix(context, lora, before, findings);
  Finding& finding = findings.add(Severity::error, lora.name(), "{}: diffusers does not find {}", lora.name(),
                                  count_of(wrong.size(), "tensor"));
  finding.details = {"stored: " + wrong[0], "wanted: " + loadable_name(wrong[0]),
                     "load_lora_weights raises, or the LoRA silently has no effect."};
  finding.tensors = std::move(wrong);
  if (const auto rename = rename_to(context, lora, after))
    finding.fix = renaming(context, lora, "rename them", {*rename});
}

void check_lora_pairs(const Context& context, const WeightSet& lora, Findings& findings) {
  const TensorLookup& tensors = context.tensors(lora);
  Strings absent;
  Strings unequal;
  for (const Tensor* tensor : tensors.all()) {
    const auto [name, is_down] = partner_of(tensor->name);
    if (name.empty()) continue;
    const Tensor* partner = tensors.find(name);
    if (partner == nullptr) absent.push_back(name);
    if (partner != nullptr && is_down && tensor->shape().size() > 1 && partner->shape().size() > 1 &&
        tensor->shape()[0] != partner->shape()[1])
      unequal.emplace_back(tensor->name);
  }
  const auto report = [&](Strings& names, std::string_view complaint, const char* effect) {
    if (names.empty()) return;
    Finding& finding =
        findings.add(Severity::error, lora.name(), "{}: {} {}", lora.name(), count_is(names.size(), "pair"), complaint);
    finding.list_tensors(std::move(names), effect);
  };
  report(absent, "without one of the two matrices",
         "diffusers raises, or silently applies another change than was trained.");
  report(unequal, "of two different ranks", "diffusers raises.");
}

}  // namespace ckpt_doctor::rules
