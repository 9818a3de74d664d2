#include "files/defects.hpp"

namespace ckpt_doctor::rules {

void for_each_json_file(const Context& context, const std::function<void(const JsonFile&, Severity, bool)>& visit) {
  for (const JsonFile& file : context.checkpoint.json_files) {
    visit(file, Severity::error, is_one_of(file.name, {"config.json", "adapter_config.json"}));
  }
  for (const WeightSet& set : context.checkpoint.sets) {
    if (set.index) visit(set.index->json, context.severity_of_damage(set), true);
  }
}

void report_defects(const Context& context, Findings& findings, Defect::Kind kind,
                    const std::function<void(Finding&)>& complete) {
  const auto report = [&](const std::string& name, const Defect& defect, Severity severity) -> Finding& {
    Finding& finding = findings.add(severity, name, "{} {}", name, defect.message);
    finding.tensors = defect.tensors;
    if (!defect.tensors.empty()) finding.details.push_back(summarize_names(defect.tensors));
    return finding;
  };
  for (const WeightSet& set : context.checkpoint.sets) {
    for (const WeightFile& file : set.files) {
      const Defect* defect = file.defect(kind);
      if (defect == nullptr) continue;
      Finding& finding = report(file.name, *defect, context.severity_of_damage(set));
      if (finding.severity != Severity::error) finding.details.emplace_back("No target loader reads this file.");
      if (file.is_intact() && (set.encoding == Encoding::safetensors || set.is_intact())) {
        finding.fix = Fix{"write its tensors to a valid safetensors file", {edit::Rewrite{file.name}}};
      }
      complete(finding);
    }
  }
  for_each_json_file(context, [&](const JsonFile& file, Severity severity, bool decides_model) {
    if (!file.defect || file.defect->kind != kind) return;
    Finding& finding = report(file.name, *file.defect, severity);
    finding.blocks_repair = finding.blocks_repair && decides_model;
    complete(finding);
  });
  const bool has_weights = !context.checkpoint.sets.empty();
  for (const WeightFile& file : context.checkpoint.other_pickles) {
    const Defect* defect = file.defect(kind);
    if (defect == nullptr) continue;
    Finding& finding = report(file.name, *defect, has_weights ? Severity::warning : Severity::error);
    if (has_weights)
      finding.details.emplace_back("Loading the model does not need this file; resuming the training may.");
    complete(finding);
  }
}

}  // namespace ckpt_doctor::rules
