#include "model/finding.hpp"

namespace ckpt_doctor {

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
