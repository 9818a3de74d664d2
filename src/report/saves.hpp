#pragma once

#include "base/text.hpp"
#include "ckpt_doctor/report.hpp"

namespace ckpt_doctor {

using Parts = std::vector<const CheckpointReport*>;

// What a user takes for one checkpoint: a step of a run, or a model, with its components and whatever else is nested in
// it.
struct Save {
  std::string path;
  std::string run;  // the folder of the run that it belongs to, if any
  bool is_step = false;
  Parts parts;
};

// The saves of a run are together: its steps in their order, and then its other models.
std::vector<Save> saves_in(const Report& report);

bool is_step_name(std::string_view name);  // such as checkpoint-500

// Of these names or paths, the steps that are named as most are, in their order. Only those can be ranked.
Strings steps_among(const Strings& paths);

bool has_unread_weights(const CheckpointReport& report);

bool is_about_values(const ReportedFinding& finding);

// Whether one could go back to it. Even a warning about its weights' values rules that out.
bool is_usable(const Parts& parts);
// Why a usable step cannot be recommended. Empty if it can, or is not usable.
std::string lack_of(const Parts& parts);
inline bool can_recommend(const Parts& parts) { return is_usable(parts) && lack_of(parts).empty(); }

// The first of those with the gravest verdict.
const CheckpointReport& gravest_of(const Parts& parts);

// The deepest folder that is or holds all of them; empty if there is none.
std::string common_folder(const std::vector<Save>& saves);
// A path as it is called in that folder.
std::string name_in(const std::string& folder, const std::string& path);

}  // namespace ckpt_doctor
