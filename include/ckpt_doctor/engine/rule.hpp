#pragma once

#include <fmt/core.h>

#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "ckpt_doctor/engine/context.hpp"
#include "ckpt_doctor/model/finding.hpp"

namespace ckpt_doctor {

// Collects what one rule finds.
class Findings {
 public:
  Findings(std::string_view rule, const Options& options) : rule_(rule), options_(options) {}

  // An error blocks the checkpoint's repair until it is fixed, unless the rule says otherwise.
  template <typename... Args>
  Finding& add(Severity severity, const std::string& file, fmt::format_string<Args...> message, Args&&... args) {
    Finding& finding = found_.emplace_back();
    finding.rule = rule_;
    finding.severity = severity;
    finding.file = file;
    finding.message = fmt::format(message, std::forward<Args>(args)...);
    finding.blocks_repair = severity == Severity::error;
    return finding;
  }

  // Whether the config file exempts a tensor from this rule.
  [[nodiscard]] bool ignores(std::string_view tensor) const { return options_.ignores(rule_, tensor); }

  std::deque<Finding> take() { return std::move(found_); }

 private:
  std::string_view rule_;
  const Options& options_;
  std::deque<Finding> found_;
};

// Rules run stage by stage. All rules of a stage see the same state, so that one's fix hides nothing from another.
enum class Stage {
  files,    // can each file be read?
  layout,   // which files are the model?
  tensors,  // are its names and storage fit for loading?
  model,    // is it what the config describes? Skipped while weights are lost or ambiguous.
  values    // under --deep
};

// One rule's whole story. `explain`, the manual's reference and SARIF are generated from these fields.
struct Rule {
  std::string_view name;
  Stage stage = Stage::files;
  std::string_view summary;
  std::string_view explanation;            // what is wrong, and what loaders do with it
  std::string_view cause;                  // on the training side, and how to save properly
  std::string_view repair;                 // empty for a rule that never offers a fix
  std::vector<std::string_view> messages;  // parts of the errors that loaders and savers print; `*` is a gap
  void (*check)(const Context&, Findings&) = nullptr;
  bool (*recognises)(std::string_view log) = nullptr;  // for what `messages` cannot express
  bool shows_during_save = false;                      // a save or a copy that is still running looks the same
};

}  // namespace ckpt_doctor
