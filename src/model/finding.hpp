#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ckpt_doctor/report.hpp"
#include "model/edit.hpp"

namespace ckpt_doctor {

struct Fix {
  std::string summary;
  std::vector<Edit> edits;
  std::string guess{};             // what an unsafe fix takes for granted; empty for a safe one
  bool is_safe_elsewhere = false;  // with --output, it needs no guess
  bool resumes_repair = false;     // it has no edits: a journal says what is left to do

  [[nodiscard]] bool is_safe() const { return guess.empty(); }
  // Adds a guess about what the files mean, which writing elsewhere does not remove.
  void assume(const std::string& more) {
    guess += (guess.empty() ? "" : "; and ") + more;
    is_safe_elsewhere = false;
  }
};

// A problem as its rule found it. The report gets a ReportedFinding, without the edits.
struct Finding : Problem {
  std::optional<Fix> fix;
  bool hides_others = false;  // whatever else the folder shows follows from this
};

}  // namespace ckpt_doctor
