#pragma once

#include <span>

#include "api/places.hpp"
#include "ckpt_doctor/report.hpp"
#include "engine/diagnose.hpp"

namespace ckpt_doctor {

// What a report tells the user beyond the findings.

// Moves an aspect to those that were not checked, unless it is among them.
void add_gap(Coverage& coverage, Unchecked gap);

// Whether only --output can repair a checkpoint on the local disk.
bool needs_output(const std::string& folder);
// A folder that --output could write: in the current one if that can be, or else beside the checkpoint or at home.
std::string free_output_name(const Location& location);

// Remarks on a damaged checkpoint whose faulty files were written in the last minutes.
void note_recent_writes(const Source& source, CheckpointReport& report);

// Works out where the checkpoint lies below the folder that was named, and in the repository that it belongs to.
void locate_in_repository(const Source& source, CheckpointReport& report, const std::string& root);

// Points each damaged checkpoint to the newest usable one of the numbered checkpoints inside its folder, or beside it
// if it is one of them.
void note_usable_siblings(const Source& source, Settings settings, std::span<CheckpointReport> reports);

// Says where each checkpoint of a place on the Hub can be repaired: in the uploaded folder, or after a download.
void advise_on_hub(const Place& place, std::span<CheckpointReport> reports);

// Says which folders a settings file excludes. Those inside the checkpoint leave its files partly checked.
void note_exclusions(const std::string& settings_file, Strings folders, CheckpointReport& report);

// Gives each pipeline the verdicts and the gaps of its components, which follow it in the list.
void judge_pipelines(std::span<CheckpointReport> reports);

}  // namespace ckpt_doctor
