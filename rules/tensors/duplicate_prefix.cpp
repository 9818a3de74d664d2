#include <set>

#include "analysis/context/audits.hpp"
#include "analysis/loaders/module_names.hpp"
#include "analysis/weights/rewriting.hpp"
#include "analysis/weights/soundness.hpp"
#include "analysis/weights/ties.hpp"
#include "analysis/weights/unwrapping.hpp"
#include "engine/rule.hpp"
#include "values/compare.hpp"

namespace ckpt_doctor::rules::duplicate_prefix {
namespace {

constexpr const char* help_after_renaming =
    "names change, so the wrapper class will not load the result; the plain model will";

// The first segment under which most names have a twin without it; empty when there is none.
std::string find_wrapper_attribute(const TensorLookup& tensors) {
  std::map<std::string_view, std::pair<std::size_t, std::size_t>> counts;  // names, and those with a twin
  std::set<std::string_view> starts;
  for (const Tensor* tensor : tensors.all()) starts.insert(first_segment(tensor->name));
  for (const Tensor* tensor : tensors.all()) {
    const std::string_view attribute = first_segment(tensor->name);
    const std::string_view rest =
        std::string_view(tensor->name).substr(std::min(attribute.size() + 1, tensor->name.size()));
    auto& [total, twins] = counts[attribute];
    ++total;
    const Tensor* twin = starts.contains(first_segment(rest)) && has(rest, ".") ? tensors.find(rest) : nullptr;
    if (twin != nullptr && twin->shape() == tensor->shape()) ++twins;
  }
  std::string best;
  std::size_t most = 1;
  for (const auto& [attribute, count] : counts) {
    // When the attribute is also the model's own prefix, the real names count among the total.
    if (count.second > most && 3 * count.second >= count.first) {
      best = attribute;
      most = count.second;
    }
  }
  return best;
}

struct Unwrapped {
  Strings names;  // empty for a twin that is dropped
  std::vector<TensorPair> twins;
  Strings moved;  // the new names of those found only under the wrapper
};

Unwrapped unwrap(const TensorLookup& tensors, const std::string& prefix) {
  Unwrapped result;
  for (const Tensor* tensor : tensors.all()) {
    const bool is_wrapped = tensor->name.starts_with(prefix) && !tensors.contains(prefix + tensor->name.str());
    result.names.emplace_back(tensor->name.substr(is_wrapped ? prefix.size() : 0));
    if (!is_wrapped) continue;
    if (const Tensor* twin = tensors.find(result.names.back())) {
      result.twins.emplace_back(tensor, twin);
      result.names.back().clear();
    } else {
      result.moved.push_back(result.names.back());
    }
  }
  return result;
}

// Where the prefix is the architecture's own, the bare twins are the ones to go.
Unwrapped drop_bare_twins(const TensorLookup& tensors, const std::string& prefix, Unwrapped unwrapped) {
  unwrapped.names = names_of(tensors.all());
  unwrapped.moved.clear();
  for (std::string& name : unwrapped.names) {
    if (tensors.contains(prefix + name)) name.clear();
  }
  for (TensorPair& pair : unwrapped.twins) std::swap(pair.first, pair.second);
  return unwrapped;
}

void offer_fix(const Context& context, const WeightSet& set, Unwrapped unwrapped, Finding& finding) {
  const std::vector<const Tensor*>& tensors = context.tensors(set).all();
  for (const std::string& alias :
       unwrapped.moved.empty() ? Strings() : droppable_aliases(context, set, unwrapped.names)) {
    if (std::erase(unwrapped.moved, alias) > 0) std::ranges::replace(unwrapped.names, alias, std::string());
  }
  edit::Drop drop{set.id, {}};
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (unwrapped.names[i].empty()) drop.names.emplace_back(tensors[i]->name);
  }
  const auto rename = rename_to(context, set, unwrapped.names);
  if (!rename) return;
  std::string summary = fmt::format("drop {}", count_of(drop.names.size(), "duplicate"));
  if (!unwrapped.moved.empty()) summary += ", and take the prefix off " + listing(unwrapped.moved, 2);
  finding.fix = renaming(context, set, summary, {drop, *rename});
  if (finding.fix && !is_decided(audit_of(context, set)) && !architecture_wants(context, set, unwrapped.names))
    finding.fix->assume("the model that loads this is the plain one, and does not need the names that go");
  finding.help =
      unwrapped.moved.empty()
          ? "only aliases are dropped, so the wrapper class still loads the result with safetensors.torch.load_model"
          : help_after_renaming;
}

void check_twins(const Context& context, const WeightSet& set, const std::string& prefix, Findings& findings) {
  const TensorLookup& tensors = context.tensors(set);
  const Audit& audit = audit_of(context, set);
  Unwrapped unwrapped = unwrap(tensors, prefix);
  if (is_decided(audit)) {
    const Unwrapped reversed = drop_bare_twins(tensors, prefix, unwrapped);
    const std::size_t missing = audit_renamed(context, set, unwrapped.names).missing.size();
    const std::size_t missing_reversed = audit_renamed(context, set, reversed.names).missing.size();
    if (std::min(missing, missing_reversed) > audit.missing.size()) return;  // the architecture has both
    if (missing_reversed < missing) unwrapped = reversed;
  }
  const std::vector<bool> differs = bytes_differ(unwrapped.twins);
  Strings all;
  Strings diverged;
  for (std::size_t i = 0; i < differs.size(); ++i) {
    all.emplace_back(unwrapped.twins[i].first->name);
    if (differs[i]) diverged.push_back(all.back());
  }
  // Twins that mostly differ may be a second network, such as an average or a teacher.
  const bool may_be_meant = !is_decided(audit) && 2 * diverged.size() > all.size();
  const bool loads_as_it_is = diverged.empty() && is_complete(audit);
  Finding& finding = findings.add(may_be_meant || loads_as_it_is ? Severity::warning : Severity::error, set.name(),
                                  "{}: {} are stored both with and without the prefix `{}`", describe(set),
                                  count_of(all.size(), "tensor"), prefix);
  finding.tensors = diverged.empty() ? all : diverged;
  if (diverged.empty()) {
    finding.details.push_back(summarize_names(all));
    if (!unwrapped.moved.empty())
      finding.details.push_back(fmt::format("These are stored only under `{}`, where loaders do not look: {}", prefix,
                                            listing(unwrapped.moved)));
    return offer_fix(context, set, std::move(unwrapped), finding);
  }
  finding.details.push_back(
      fmt::format("Neither copy can be dropped, because the two differ in {}", summarize_names(diverged)));
  finding.help = "load the wrapper class, and save the copy that was trained";
}

void check_doubled(const Context& context, const WeightSet& set, Findings& findings) {
  const std::vector<const Tensor*>& tensors = context.tensors(set).all();
  const Tensor* typical = tensors[tensors.size() / 2];
  const std::string attribute(first_segment(typical->name));
  const std::string doubled = attribute + "." + attribute + ".";
  if (!typical->name.starts_with(doubled) || may_be_wrapped(doubled)) return;
  Strings names = names_of(tensors);
  Strings wrapped;
  for (std::string& name : names) {
    if (!name.starts_with(doubled)) continue;
    wrapped.push_back(name);
    while (name.starts_with(attribute + ".")) name.erase(0, attribute.size() + 1);
  }
  // `model.model.` is real in some architectures, and wrapper-prefix deals with it where the table can tell.
  const Audit& audit = audit_of(context, set);
  if (attribute == "model" || has_spare_prefix(context, set) || 4 * wrapped.size() < 3 * tensors.size()) return;
  const bool is_shown = audit_renamed(context, set, names).matched > audit.matched ||
                        (!is_decided(audit) && architecture_wants(context, set, names));
  // Stable Diffusion's safety checker has a CLIP tower as `vision_model`, which has a `vision_model` of its own.
  if (!is_shown && (is_decided(audit) || wrapped.size() < tensors.size())) return;

  Finding& finding = findings.add(is_shown ? Severity::error : Severity::warning, set.name(), "{}: {} start with `{}`",
                                  describe(set), count_of(wrapped.size(), "name"), doubled);
  finding.tensors = wrapped;
  finding.details.emplace_back(is_shown ? "Loaders find none of them, and leave the model at its initial values."
                                        : "A model that was wrapped twice looks like that, and so can a sound one.");
  if (const auto rename = rename_to(context, set, names))
    finding.fix = renaming(context, set, "take the prefix off", {*rename});
  if (finding.fix && !is_shown)
    finding.fix->assume(fmt::format("the model that loads this has no part named `{}`", attribute));
  finding.help = help_after_renaming;
}

void check(const Context& context, const WeightSet& set, Findings& findings) {
  if (set.library == Library::peft || context.tensors(set).all().empty()) return;
  // Names that fit the architecture exactly have nothing to spare.
  if (is_complete(audit_of(context, set)) && audit_of(context, set).unexpected.empty() &&
      writer_version(context) == Version::transformers4)
    return;
  const std::string attribute = find_wrapper_attribute(context.tensors(set));
  if (attribute.empty()) {
    check_doubled(context, set, findings);
  } else {
    check_twins(context, set, attribute + ".", findings);
  }
}

// safetensors and transformers quote the names that share memory; two that differ by a prefix point here.
bool recognises(std::string_view log) {
  if (!has(log, "share memory") && !has(log, "shared tensors")) return false;
  std::set<std::string_view> quoted;
  for (const char quote : {'\'', '"'}) {
    for (const std::string_view part : split(log, quote)) {
      if (has(part, ".") && part.find_first_of(" \n") == std::string_view::npos) quoted.insert(part);
    }
  }
  return std::ranges::any_of(quoted, [&](std::string_view name) {
    for (std::size_t dot = name.find('.'); dot != std::string_view::npos; dot = name.find('.', dot + 1)) {
      if (quoted.contains(name.substr(dot + 1))) return true;
    }
    return false;
  });
}

}  // namespace

Rule rule() {
  return {
      .name = "duplicate-prefix",
      .stage = Stage::tensors,
      .summary = "Tensors are stored both under their own names and under a wrapper's attribute.",
      .explanation =
          "A wrapper class that keeps the model as `self.lm` and its body as `self.transformer` saves each tensor "
          "as `X` and as `lm.X`, and the head only as `lm.lm_head.weight`, where loaders do not find it. "
          "Wrapping twice puts `lm.lm.` before every name.",
      .cause =
          "The wrapper was saved instead of the model. Save `wrapper.lm` with `save_pretrained` and any extra "
          "head apart, or make the second attribute a property.",
      .advice = "save the inner model and not its wrapper",
      .repair =
          "A twin is dropped only if it is the same storage or the same bytes. A name found only under the "
          "wrapper loses the prefix, and one outside it stays. The fix is safe only where the table of architectures "
          "shows that the class wants the result.",
      .check = on_primary_sets(check),
      .recognises = recognises,
  };
}

}  // namespace ckpt_doctor::rules::duplicate_prefix
