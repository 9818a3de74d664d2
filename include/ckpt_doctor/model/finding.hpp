#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ckpt_doctor/io/text.hpp"
#include "ckpt_doctor/model/edit.hpp"

namespace ckpt_doctor {

enum class Severity { note, warning, error };

std::string_view name_of(Severity severity);

struct Fix {
  std::string summary;
  std::vector<Edit> edits;
  std::string guess{};             // what an unsafe fix takes for granted; empty for a safe one
  bool is_safe_elsewhere = false;  // with --output, it needs no guess
  bool is_planned = false;         // part of the repair that these options allow
  bool is_applied = false;

  [[nodiscard]] bool is_safe() const { return guess.empty(); }
  // Adds a guess about what the files mean, which writing elsewhere does not remove.
  void assume(const std::string& more);
  [[nodiscard]] std::string assumption() const {
    return guess + (is_safe_elsewhere ? "; with --output DIR this is safe" : "");
  }
};

struct Finding {
  std::string rule;
  Severity severity = Severity::error;
  std::string file;
  std::string message;  // one line that stands on its own
  Strings details;
  Strings tensors;
  std::string help;
  std::optional<Fix> fix;

  // Weights are lost, unreadable or ambiguous: while this stands, nothing in the checkpoint is changed.
  bool blocks_repair = false;
  Strings choices;                     // the files that --keep could name to settle it
  bool are_choices_comparable = true;  // they name the same tensors, so `diff` helps to choose
};

}  // namespace ckpt_doctor
