#pragma once

#include "analysis/context/targets.hpp"
#include "engine/rule.hpp"

// The parts of unsupported-by-target.
namespace ckpt_doctor::rules::unsupported_by_target {

// An error for one target. The weights are not in doubt, so it blocks no repair.
template <typename... Args>
Finding& add_refusal(Findings& findings, const Loader& loader, const std::string& file,
                     fmt::format_string<Args...> message, Args&&... args) {
  Finding& finding = findings.add(Severity::error, file, message, std::forward<Args>(args)...);
  finding.blocks_repair = false;
  finding.unsupported_by = loader.name;
  return finding;
}

// Returns whether the target may have the class, so that the rest is worth checking.
bool check_class(const Context& context, const WeightSet& model, Target& target, Findings& findings);
// Returns whether the target may know how the weights are quantized, if they are.
bool check_scheme(const Context& context, const WeightSet& model, const Target& target, Findings& findings);
void check_names(const Context& context, const WeightSet& model, const Target& target, Findings& findings);
void check_prediction_layers(const Context& context, const WeightSet& model, const Target& target, Findings& findings);
void check_text_side(const Context& context, const Target& target, Findings& findings);
void check_pre_tokenizer(const Context& context, Findings& findings);
void check_files_for_vllm(const Context& context, const WeightSet& model, const Loader& loader, Findings& findings);
void check_adapter(const Context& context, const WeightSet& adapter, const Loader& loader, Findings& findings);
void check_release(const Context& context, const WeightSet& model, const Loader& loader, Findings& findings);

}  // namespace ckpt_doctor::rules::unsupported_by_target
