#include <set>

#include "formats/readers.hpp"
#include "rules/adapter/checks.hpp"

namespace ckpt_doctor::rules {

void check_companion(const Context& context, const Model& companion, Findings& findings) {
  if (!companion.is_companion) return;
  const std::string& name = companion.own_files->name();
  const Base& base = context.settings.base;
  const Checkpoint& own = context.checkpoint;
  const bool is_named = base.is_named && base.checkpoint;
  const auto& beside = own.folder->lone_file.empty() ? own.self_contained : own.sets_beside;
  std::set<std::string> families;
  std::string complaint;
  for (const WeightSet& set : is_named ? base.checkpoint->self_contained : beside) {
    const auto model = model_of(set);
    if (model->family.empty()) continue;
    const auto misfit = companion.misfit_on(*model);
    if (!misfit) return findings.unchecked(Aspect::base, fmt::format("the kind of projector in {} is not known", name));
    if (misfit->empty()) return;
    if (families.empty()) complaint = fmt::format("{} does not fit {}: {}", name, set.name(), *misfit);
    families.insert(model->family);
  }
  if (families.empty())
    return findings.unchecked(Aspect::base,
                              is_named ? "it is no GGUF model" : "no model lies beside it; use --base FILE");
  // In a folder of several different models, the one that it is for may simply be elsewhere.
  findings.add(is_named || families.size() == 1 ? Severity::error : Severity::warning, name, "{}", complaint).help =
      "use the model that it was made for, which --base FILE names";
}

}  // namespace ckpt_doctor::rules
