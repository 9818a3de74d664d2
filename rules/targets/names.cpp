#include <map>
#include <nlohmann/json.hpp>
#include <unordered_set>

#include "analysis/architecture/quantization.hpp"
#include "analysis/context/comparisons.hpp"
#include "analysis/loaders/name_tables.hpp"
#include "analysis/weights/rewriting.hpp"
#include "formats/json/json.hpp"
#include "rules/targets/checks.hpp"

namespace ckpt_doctor::rules::unsupported_by_target {
namespace {

// What a quantizer stores for a module goes where its weight would.
Outcome outcome_of(const Target& target, const std::string& pattern, bool is_quantized) {
  const Outcome own = target.names.of(pattern);
  if (own != Outcome::untried || !is_quantized) return own;
  for (std::string_view module = owner_of(pattern); !module.empty(); module = owner_of(module)) {
    if (const Outcome found = target.names.of(fmt::format("{}.weight", module)); found != Outcome::untried)
      return found;
  }
  return own;
}

// The fix for a head that holds just the values of the embedding.
std::optional<Fix> tying(const Context& context, const WeightSet& model, const architecture::Tie& tie) {
  const TensorLookup& tensors = context.tensors(model);
  if (context.settings.keep_tied || !have_same_bytes(context, {{tensors.find(tie.source), tensors.find(tie.alias)}}))
    return std::nullopt;
  std::vector<Edit> edits{edit::Drop{model.id, {tie.alias}}};
  for (const std::string& flag : tie.active ? Strings() : tie.flags)
    edits.emplace_back(edit::SetJson{config_name(), flag, "true"});
  return rewriting(context, model, "tie it to the embedding, whose values it repeats", std::move(edits));
}

void check_head(const Context& context, const WeightSet& model, const Target& target, const architecture::Tie& tie,
                Findings& findings) {
  const Tensor* source = context.tensors(model).find(tie.source);
  const Tensor* head = context.tensors(model).find(tie.alias);
  if (source == nullptr || (head == nullptr && !tie.active)) return;  // tie-mismatch or missing-tensor
  const Loader& loader = *target.loader;
  const bool differs = head != nullptr && (head->shape() != source->shape() || samples_differ(*source, *head));
  const Outcome outcome = head == nullptr          ? target.entry.value().outcome("tied", "embedding")
                          : tie.active && !differs ? target.entry.value().outcome("tied", "both")
                                                   : target.names.of(name_pattern(tie.alias));
  if (outcome == Outcome::untried)
    findings.unchecked(Aspect::targets, fmt::format("{} was not tried with such a head", loader.name));
  if (outcome != Outcome::refuses && (outcome != Outcome::drops || (head != nullptr && !differs))) return;
  if (head == nullptr) {
    add_refusal(findings, loader, model.name(), "{} does not tie the head of {}, and {} is not stored", loader.name,
                target.class_name, tie.alias)
        .help = "store it with --fix --keep-tied";
    return;
  }
  Finding& finding =
      add_refusal(findings, loader, model.home_of({tie.alias}), "{} always ties the head of {}, and {} {}", loader.name,
                  target.class_name, outcome == Outcome::refuses ? "raises on" : "silently drops", tie.alias);
  finding.tensors = {tie.alias};
  if (differs) {
    finding.help = "the head was trained apart, so run the model with transformers, or train it with the tie";
  } else {
    finding.fix = tying(context, model, tie);
  }
}

void report_names(const WeightSet& model, const Target& target, Outcome outcome, Strings names, Findings& findings) {
  if (names.empty()) return;
  Finding& finding = add_refusal(findings, *target.loader, model.home_of(names), "{} {} {} of {}", target.name(),
                                 outcome == Outcome::refuses ? "has no place for" : "silently drops",
                                 count_of(names.size(), "tensor"), target.class_name);
  finding.list_tensors(std::move(names));
  finding.help = outcome == Outcome::refuses
                     ? "it reads the names of the published model; load and save this one with transformers 4, or "
                       "train from that model's files"
                     : "its class does not have them, so run the model with transformers";
}

}  // namespace

void check_names(const Context& context, const WeightSet& model, const Target& target, Findings& findings) {
  if (target.names.empty())
    return findings.unchecked(Aspect::targets, fmt::format("{} has {}, and its loading of that class was not tried",
                                                           target.name(), target.class_name));
  const Audit& audit = audit_of(context, model);
  if (!is_decided(audit)) findings.unchecked(Aspect::targets, audit.undecided);
  const std::vector<const Tensor*>& tensors = context.tensors(model).all();
  // unexpected-tensor reports those that transformers has no place for either.
  std::unordered_set<std::string_view> judged;
  std::map<Outcome, Strings> names;
  for (const architecture::Unexpected& extra : audit.unexpected) {
    const Name& name = tensors[extra.stored]->name;
    judged.insert(name);
    if (target.of_extra(name, extra.skipped_by_loader, context.checkpoint.config()) == Outcome::untried)
      names[Outcome::untried].push_back(name.str());
  }
  for (const architecture::Tie& tie : audit.ties) {
    if (!name_tables().is_embedding(tie.source) || name_tables().is_embedding(tie.alias)) continue;
    judged.insert(tie.alias);
    check_head(context, model, target, tie, findings);
  }
  const auto is_of_experts = [&](std::string_view name) { return has(name, "experts") && !judged.contains(name); };
  if (std::ranges::any_of(target.names.keys_with(Outcome::takes), is_of_experts) &&
      std::ranges::none_of(tensors, is_of_experts, &Tensor::name))
    findings.unchecked(Aspect::targets,
                       fmt::format("{} was tried on {} only with experts", target.name(), target.class_name));
  std::map<std::string, Outcome, std::less<>> troubles;
  for (const std::string& pattern : context.tensors(model).patterns()) {
    const Outcome outcome = outcome_of(target, pattern, audit.has_packed_weights);
    if (outcome != Outcome::takes && outcome != Outcome::skips) troubles.emplace(pattern, outcome);
  }
  for (std::size_t place = 0; place < tensors.size() && !troubles.empty(); ++place) {
    const Name& name = tensors[place]->name;
    const auto trouble = troubles.find(name_pattern(name));
    if (trouble != troubles.end() && !judged.contains(name) && !findings.ignores(name))
      names[trouble->second].push_back(name.str());
  }
  for (const Outcome outcome : {Outcome::refuses, Outcome::drops})
    report_names(model, target, outcome, std::move(names[outcome]), findings);
  if (const Strings& untried = names[Outcome::untried]; !untried.empty())
    findings.unchecked(Aspect::targets,
                       fmt::format("{} was not tried with {}", target.name(), summarize_names(untried)));
}

}  // namespace ckpt_doctor::rules::unsupported_by_target
