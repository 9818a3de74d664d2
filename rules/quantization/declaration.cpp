#include <nlohmann/json.hpp>

#include "analysis/context/audits.hpp"
#include "formats/json/json.hpp"
#include "rules/quantization/checks.hpp"

namespace ckpt_doctor::rules::quantization_mismatch {
namespace {

// Unless the settings list modules, transformers takes every linear module of the layers for a quantized one.
bool has_unlisted_floats(const Context& context, const WeightSet& set, const Json& settings) {
  const Strings& lists = architecture::quantizers().module_lists;
  const std::vector<const Tensor*>& tensors = context.tensors(set).all();
  const auto is_stated = [&](const std::string& key) { return json::find(settings, "/" + key) != nullptr; };
  return std::ranges::none_of(lists, is_stated) && std::ranges::any_of(tensors, [](const Tensor* tensor) {
           return is_plain_float(tensor->dtype) && tensor->shape().size() == 2 && tensor->name.ends_with(".weight") &&
                  is_in_numbered_module(tensor->name);
         });
}

void report_side_file(const Context& context, const WeightSet& set, const QuantizationSettings& stated,
                      Findings& findings) {
  const architecture::SideFile& side = *stated.side_file;
  const bool is_for_others = !side.read_by.empty() && !is_named_target(context, Version::transformers4) &&
                             !is_named_target(context, Version::transformers5);
  Finding& finding =
      findings.add(is_for_others ? Severity::warning : Severity::error, config_name(),
                   "the quantization settings are only in {}, which transformers does not read", side.name);
  finding.details = {"transformers takes the model for an unquantized one: it raises, or silently gives wrong values."};
  finding.blocks_repair = false;
  if (!side.read_by.empty()) return finding.details.push_back(side.read_by + " read that file.");
  const auto& groups = packed_weights(context, set);
  if (has_unlisted_floats(context, set, *stated.settings)) {
    finding.help = "copy them into config.json as quantization_config, and list there the modules that stayed floats";
  } else if (std::ranges::all_of(groups, [](const auto& one) { return one.scheme && one.fit.faults.empty(); })) {
    finding.fix = Fix{"copy them into config.json, as quantization_config",
                      {edit::SetJson{config_name(), "/quantization_config", stated.settings->dump()}}};
  }
}

void report_undeclared(const Context& context, const WeightSet& set, Findings& findings) {
  const std::vector<const Tensor*>& tensors = context.tensors(set).all();
  Strings names;
  bool is_only_cast = std::ranges::none_of(tensors, [](const Tensor* tensor) {
    return architecture::is_quantizer_state(tensor->name) && has(tensor->name, ".weight");
  });
  for (const architecture::PackedGroup& group : packed_weights(context, set)) {
    for (const std::size_t place : group.members) names.emplace_back(tensors[place]->name);
    is_only_cast = is_only_cast && info(tensors[group.members[0]]->dtype).is_float &&
                   !is_plain_float(tensors[group.members[0]]->dtype);
  }
  // diffusers widens float8 weights as it loads them, and many are published so.
  if (is_only_cast && set.library == Library::diffusers) return;
  Finding& finding = findings.add(is_only_cast ? Severity::warning : Severity::error, config_name(),
                                  "{} {}, and config.json has no quantization_config", count_is(names.size(), "weight"),
                                  is_only_cast ? "in float8 without scales" : "quantized");
  finding.list_tensors(std::move(names),
                       is_only_cast
                           ? "If they had scales, those are lost, and the model loads with wrong values."
                           : fmt::format("{} takes them for plain weights: it raises, or silently gives wrong values.",
                                         info(set.library).name));
  finding.help = "copy quantization_config from the model that these weights came from";
  finding.blocks_repair = false;
}

// The library builds a plain layer for a module that its list omits, and skips the tensors that do not fit it.
void check_listed_modules(const Context& context, const WeightSet& set, const architecture::SideFile& side,
                          Findings& findings) {
  const Json& list = context.checkpoint.json(side.name);
  Strings names;
  for (const architecture::PackedGroup& group : packed_weights(context, set)) {
    for (const std::size_t place : group.members) {
      const std::string name = context.tensors(set).all()[place]->name.str();
      const auto entry = list.find(name.substr(0, name.rfind(".weight")));
      if (entry == list.end() || json::find_string(*entry, "/weights").value_or("none") == "none")
        names.push_back(name);
    }
  }
  if (names.empty()) return;
  Finding& finding = findings.add(Severity::error, side.name, "{} quantized, and not listed in {}",
                                  count_is(names.size(), "weight"), side.name);
  finding.list_tensors(std::move(names), "Those layers silently stay unfilled.");
  finding.help = fmt::format("copy {} from the model that these weights came from", side.name);
  finding.blocks_repair = false;
}

void check_method(const Context& context, const WeightSet& set, const std::string& method, Findings& findings) {
  const auto& foreign = architecture::quantizers().foreign_endings;
  const auto& groups = packed_weights(context, set);
  if (!foreign.contains(method) || std::ranges::any_of(groups, [](const auto& one) { return one.scheme; })) return;
  for (const Tensor* tensor : context.tensors(set).all()) {
    if (std::ranges::none_of(foreign.at(method), [&](const auto& ending) { return tensor->name.ends_with(ending); }))
      continue;
    findings
        .add(Severity::error, config_name(), "the {} settings in config.json are not those of the stored weights",
             method)
        .details = {tensor->name.str() + " belongs to another scheme."};
    return;
  }
}

}  // namespace

void check_declaration(const Context& context, const WeightSet& set, const std::optional<QuantizationSettings>& stated,
                       Findings& findings) {
  if (packed_weights(context, set).empty()) return;
  if (!stated) {
    // A model's own code may unpack its weights in any way.
    if (is_decided(audit_of(context, set)) && !architecture::names_remote_model(context.checkpoint.config()))
      report_undeclared(context, set, findings);
    return;
  }
  if (stated->side_file == nullptr) return check_method(context, set, stated->method, findings);
  if (stated->side_file->lists_modules) return check_listed_modules(context, set, *stated->side_file, findings);
  if (set.library == Library::transformers && context.checkpoint.describes(Library::transformers))
    report_side_file(context, set, *stated, findings);
}

}  // namespace ckpt_doctor::rules::quantization_mismatch
