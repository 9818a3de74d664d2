#include <nlohmann/json.hpp>
#include <set>
#include <unordered_set>

#include "analysis/context/audits.hpp"
#include "base/limits.hpp"
#include "base/regex.hpp"
#include "formats/json/json.hpp"
#include "rules/quantization/checks.hpp"

namespace ckpt_doctor::rules::quantization_mismatch {
namespace {

// What follows the model's own prefixes, which differ between the disk and the memory of each version.
std::string_view from_first_number(std::string_view name) {
  const std::size_t digit = name.find_first_of("0123456789");
  return digit == std::string_view::npos ? last_segment(name) : name.substr(name.rfind('.', digit) + 1);
}

// Each library and version matches in its own way, so an entry counts if any of those ways might match.
bool may_cover(std::string_view entry, std::string_view module) {
  if (entry.starts_with("re:")) entry.remove_prefix(3);
  if (has(module, entry) || matches_glob(entry, module) ||
      (std::string(from_first_number(module)) + ".").starts_with(std::string(from_first_number(entry)) + "."))
    return true;
  if (entry.find_first_of("*[(|$") == std::string_view::npos) return false;
  // A pattern that spells out a prefix may be meant for the name in memory.
  const auto match = Regex(entry).find(module, 0);
  return !match || !match->empty() || has(entry, "model");
}

bool quantizes_every_linear(const Json& settings) {
  const Json* groups = json::find(settings, "/config_groups");
  return groups == nullptr || std::ranges::any_of(*groups, [](const Json& group) {
           return contains(json::find_strings(group, "/targets"), "Linear");
         });
}

// Float matrices that are surely linear layers: the same module is quantized in another layer.
Strings float_linears(const Context& context, const WeightSet& set, const Strings& packed, bool includes_head) {
  std::unordered_set<std::string> patterns;
  for (const std::string& module : packed) patterns.insert(without_numbers(module));
  if (includes_head) patterns.insert("lm_head");
  const std::vector<const Tensor*>& tensors = context.tensors(set).all();
  std::set<std::size_t> unloaded;
  for (const architecture::Unexpected& extra : audit_of(context, set).unexpected) unloaded.insert(extra.stored);
  Strings modules;
  for (std::size_t place = 0; place < tensors.size(); ++place) {
    const Tensor& tensor = *tensors[place];
    if (is_plain_float(tensor.dtype) && tensor.shape().size() == 2 && tensor.shape()[1] > 1 &&
        tensor.name.ends_with(".weight") && !unloaded.contains(place) &&
        patterns.contains(without_numbers(owner_of(tensor.name))))
      modules.emplace_back(owner_of(tensor.name));
  }
  return modules;
}

void report(Strings modules, const std::string& complaint, Findings& findings) {
  if (modules.empty()) return;
  Finding& finding =
      findings.add(Severity::error, config_name(), "{} {}", count_is(modules.size(), "module"), complaint);
  finding.list_tensors(std::move(modules),
                       "transformers builds the other kind of layer: it raises, or leaves it unfilled.");
  finding.blocks_repair = false;
}

}  // namespace

void check_exclusions(const Context& context, const WeightSet& set, const QuantizationSettings& stated,
                      Findings& findings) {
  const auto& keys = architecture::quantizers().left_unquantized;
  const auto key = keys.find(stated.method);
  if (key == keys.end() || set.library != Library::transformers || !is_decided(audit_of(context, set))) return;
  const Strings entries = json::find_strings(*stated.settings, "/" + key->second);
  const std::unordered_set<std::string_view> listed(entries.begin(), entries.end());
  Strings packed;
  for (const architecture::PackedGroup& group : packed_weights(context, set)) {
    if (group.scheme == nullptr) return;
    for (const std::size_t place : group.members) packed.push_back(group.module_of(*context.tensors(set).all()[place]));
  }
  const auto is_in_list = [&](const std::string& module) { return listed.contains(module); };
  report(filtered(packed, is_in_list),
         fmt::format("quantized, though `{}` in quantization_config says not", key->second), findings);
  if (packed.empty() || !quantizes_every_linear(*stated.settings)) return;

  Strings unlisted = float_linears(context, set, packed, stated.method == "compressed-tensors");
  std::erase_if(unlisted, is_in_list);
  if (unlisted.size() * entries.size() > limits::exclusion_matches.most)
    return findings.unchecked(Aspect::quantization, fmt::format("`{}` is too long to compare", key->second));
  std::erase_if(unlisted, [&](const std::string& module) {
    return std::ranges::any_of(entries, [&](const auto& entry) { return may_cover(entry, module); });
  });
  report(std::move(unlisted),
         fmt::format("not quantized, and not listed under `{}` in quantization_config", key->second), findings);
}

}  // namespace ckpt_doctor::rules::quantization_mismatch
