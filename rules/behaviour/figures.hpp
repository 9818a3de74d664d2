#pragma once

#include "engine/rule.hpp"
#include "model/trial.hpp"

// How the rules on a run show its measurements.
namespace ckpt_doctor::rules {

// The loss of a model that gives every token the same chance.
double guess_of(const Trial& trial);
double stop_chance_of(const Stopping& stopping);
std::string percent(double chance);

std::string losses_text(const Trial& trial, const Losses& losses);  // "1.84 on plain text and 0.17 on a copy"
std::string figures_of(const Trial& trial);                         // a sentence that begins with the library

// What several Pythons agree on is one finding. It blocks no repair.
Finding& add_once(Findings& findings, Severity severity, const std::string& file, const std::string& message);

// Leaves the behaviour unchecked, and says under which library if there are several.
void leave_unchecked(const Context& context, const Trial& trial, const std::string& why, Findings& findings);

// The file that stands for the weights that were run.
std::string weights_name_of(const Context& context);

}  // namespace ckpt_doctor::rules
