#pragma once

#include <functional>

#include "engine/rule.hpp"

namespace ckpt_doctor::rules {

// Reports every defect of one kind, in weights, JSON files and training state, with the severity that the file's
// importance gives it, and a rewrite where that cures it. `complete` may add to each finding.
void report_defects(const Context& context, Findings& findings, Defect::Kind kind,
                    const std::function<void(Finding&)>& complete);

// Calls `visit` with each JSON file, indexes included, and how grave a fault of it is. A tokenizer takes long to
// parse and its faults block no repair, so a rule that is turned off should not want it.
void for_each_json_file(const Context& context, bool wants_tokenizers,
                        const std::function<void(const JsonFile&, Severity, bool decides_model)>& visit);

}  // namespace ckpt_doctor::rules
