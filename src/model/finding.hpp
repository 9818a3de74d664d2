#pragma once

#include <fmt/core.h>

#include <deque>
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
  Strings explained;          // a finding of the same stage about none but these tensors follows from this

  // Names the tensors at fault, and adds their summary to the details, followed by the `effect` if there is one.
  void list_tensors(Strings names, const Strings& labels, std::string_view effect = "");
  void list_tensors(Strings names, std::string_view effect = "") { list_tensors(std::move(names), Strings(), effect); }
};

// What was found under one rule's name, and what could not be checked.
class FindingList {
 public:
  explicit FindingList(std::string_view rule) : rule_(rule) {}

  // An error blocks the checkpoint's repair until it is fixed, unless the rule clears `blocks_repair`.
  template <typename... Args>
  Finding& add(Severity severity, const std::string& file, fmt::format_string<Args...> message, Args&&... args) {
    return add_formatted(severity, file, fmt::format(message, std::forward<Args>(args)...));
  }
  // Keeps the report from calling an aspect checked. `why` is a clause: "only --deep reads them all".
  void unchecked(Aspect what, std::string why) { gaps.push_back({what, std::move(why)}); }

  [[nodiscard]] std::string_view rule() const { return rule_; }

  std::deque<Finding> found;
  std::vector<Unchecked> gaps;

 private:
  Finding& add_formatted(Severity severity, const std::string& file, std::string message);

  std::string_view rule_;
};

}  // namespace ckpt_doctor
