#include <set>

#include "analysis/loaders/module_names.hpp"
#include "analysis/weights/rewriting.hpp"
#include "rules/adapter/checks.hpp"

namespace ckpt_doctor::rules {
namespace {

// The starts of two paths that end alike, from the name of their list of layers on.
std::optional<std::pair<std::string, std::string>> differing_starts(std::string_view stored, std::string_view wanted) {
  std::string_view end;
  for (const std::string_view segment : split(stored, '.')) {
    if (parse_number(segment)) break;
    end = stored.substr(static_cast<std::size_t>(segment.data() - stored.data()));
  }
  if (end.empty() || !ends_with_segments(wanted, end)) return std::nullopt;
  return std::pair(std::string(stored.substr(0, stored.size() - end.size())),
                   std::string(wanted.substr(0, wanted.size() - end.size())));
}

}  // namespace

std::optional<Fix> remapping(const Context& context, const WeightSet& adapter, const LoraView& lora) {
  const lora::Fit& fit = lora.fits.value().best;
  const std::set<const Tensor*> homeless(fit.homeless.begin(), fit.homeless.end());
  const auto example = std::ranges::find_if(lora.adapter.modules, [&](const auto& one) {
    return homeless.contains(one.second.any_tensor()) && is_in_numbered_module(one.first);
  });
  if (example == lora.adapter.modules.end()) return std::nullopt;
  std::set<std::pair<std::string, std::string>> changes;
  for (const lora::Parameter& parameter : fit.base->parameters.all) {
    if (const auto starts = differing_starts(example->second.path, owner_of(parameter.names.back())))
      changes.insert(*starts);
  }
  const std::vector<const Tensor*>& tensors = context.tensors(adapter).all();
  std::optional<Fix> only;
  for (const auto& [from, to] : changes) {
    const std::string start = std::string(peft_prefix) + from;
    Strings names = names_of(tensors);
    for (std::string& name : names) {
      // A head lies outside the body, and may be in its place already.
      const std::string module = lora::name_in_base(
          name.starts_with(peft_prefix) ? name.substr(peft_prefix.size(), name.find(".lora_") - peft_prefix.size())
                                        : name);
      const bool is_in_place = fit.base->find(module) != nullptr || fit.base->find(module + ".weight") != nullptr;
      if (name.starts_with(start) && !is_in_place) name.replace(peft_prefix.size(), from.size(), to);
    }
    const lora::Adapter moved = lora::read_adapter(tensors, names);
    const lora::Fit after = lora::fit_on(fit.base, moved, lora.config, context.settings.base.checkpoint->config());
    const auto is_targeted = [&](const lora::Placement& one) {
      return one.is_of_parameter || lora.config.exclusion_of(one.target) == lora::Exclusion::none;
    };
    if (after.misfit_count() > 0 || !after.doubt.empty() || !std::ranges::all_of(after.placements, is_targeted))
      continue;
    const auto rename = rename_to(context, adapter, names);
    if (only || !rename) return std::nullopt;
    only = renaming(context, adapter, fmt::format("change `{}` to `{}{}` in the names", start, peft_prefix, to),
                    {*rename});
    if (!only) return std::nullopt;
    only->assume(fmt::format("you load the adapter on this {}, and no longer on the class that it was trained on",
                             fit.base->class_name));
  }
  return only;
}

}  // namespace ckpt_doctor::rules
