#include "model/finding.hpp"

#include "model/names.hpp"

namespace ckpt_doctor {

void Finding::list_tensors(Strings names, const Strings& labels, std::string_view effect) {
  details.push_back(summarize_names(names, labels));
  if (!effect.empty()) details.emplace_back(effect);
  tensors = std::move(names);
}

Finding& FindingList::add_formatted(Severity severity, const std::string& file, std::string message) {
  Finding& finding = found.emplace_back();
  finding.rule = rule_;
  finding.severity = severity;
  finding.file = file;
  finding.message = std::move(message);
  finding.blocks_repair = severity == Severity::error;
  return finding;
}

}  // namespace ckpt_doctor
