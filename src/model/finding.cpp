#include "ckpt_doctor/model/finding.hpp"

namespace ckpt_doctor {

std::string_view name_of(Severity severity) {
  if (severity == Severity::error) return "error";
  return severity == Severity::warning ? "warning" : "note";
}

void Fix::assume(const std::string& more) {
  guess += (guess.empty() ? "" : "; and ") + more;
  is_safe_elsewhere = false;
}

}  // namespace ckpt_doctor
