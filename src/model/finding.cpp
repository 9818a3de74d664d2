#include "ckpt_doctor/model/finding.hpp"

namespace ckpt_doctor {

std::string_view name_of(Severity severity) {
  if (severity == Severity::error) return "error";
  return severity == Severity::warning ? "warning" : "note";
}

}  // namespace ckpt_doctor
