#pragma once

#include <functional>

#include "engine/rule.hpp"

namespace ckpt_doctor::rules {

// Reports every defect of one kind, in weights, JSON files and training state, with the severity that the file's
// importance gives it, and a rewrite where that cures it. `help` is for a defect that has no fix.
void report_defects(const Context& context, Findings& findings, Defect::Kind kind, std::string_view help = "");
Check file_defects(Defect::Kind kind, std::string_view help);  // does only that

// Calls `visit` with each JSON file, indexes included, and how grave a fault of it is. A tokenizer takes long to
// parse and its faults block no repair, so a rule that is turned off should not want it.
void for_each_json_file(const Context& context, bool wants_tokenizers,
                        const std::function<void(const JsonFile&, Severity, bool decides_model)>& visit);

}  // namespace ckpt_doctor::rules
