#include "analysis/context/targets.hpp"

#include "analysis/architecture/skipped.hpp"
#include "analysis/loaders/name_tables.hpp"
#include "formats/json/json.hpp"

namespace ckpt_doctor {

Outcome Target::of_extra(std::string_view tensor, bool is_leftover, const Json& config) const {
  if (!entry) return Outcome::untried;
  if (architecture::is_of_prediction_layer(tensor, config)) {
    if (entry->has("counts")) return Outcome::takes;
    if (!has(tensor, "mtp")) return entry->outcome("surplus", "prediction-layer");
    return tensor.starts_with("mtp.") ? entry->outcome("extra", tensor) : Outcome::untried;
  }
  const Outcome known = names.of(name_pattern(tensor));
  // The target may know a leftover too, so what it does with strangers is no evidence.
  if ((is_leftover || name_tables().pretraining_parts.match(tensor)) && !tensor.ends_with("._extra_state"))
    return known;
  // A name that it takes elsewhere is of one layer too many, or a bias that the config leaves off.
  if (known == Outcome::takes && !tensor.ends_with(".bias")) return entry->outcome("surplus", "layer");
  return known == Outcome::takes || known == Outcome::untried ? entry->outcome("extra", tensor) : known;
}

Target target_for(const Loader& loader, const Json& config) {
  Target target{&loader, class_named_in(config)};
  target.entry = target_class(loader, target.class_name);
  // llama.cpp's converter goes by the language model's class, where the config names one.
  const std::string inner = json::find_string(config, "/text_config/architectures/0").value_or(target.class_name);
  if (loader.reads_gguf && inner != target.class_name) {
    const auto other = target_class(loader, inner);
    const bool has_either = (other && !other->is_unsupported()) || (target.entry && !target.entry->is_unsupported());
    target = {&loader, inner, has_either ? TargetClass(loader, {architecture::Row("has")}) : other};
  }
  if (target.entry) target.names = target.entry->list("names");
  return target;
}

std::vector<Target> targets_of(const Context& context, const WeightSet& set) {
  std::vector<Target> targets;
  for (const Loader& loader : all_loaders()) {
    if (loader.has_table && contains(context.settings.targets, loader.id) && loader.pick(context.checkpoint) == &set)
      targets.push_back(target_for(loader, context.checkpoint.config()));
  }
  return targets;
}

}  // namespace ckpt_doctor
