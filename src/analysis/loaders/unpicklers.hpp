#pragma once

#include <string>
#include <string_view>

#include "model/weight_file.hpp"

// What the restricted unpicklers admit, and what a global means, from rules/data/pickle.json.
namespace ckpt_doctor {

bool admits_opcode(const std::string& unpickler, std::string_view opcode);
bool admits_global(const std::string& unpickler, std::string_view global);

bool is_known_to_run_code(std::string_view global);
bool is_known_to_run_code(const WeightFile& file);
bool is_ordinary_in_training_state(std::string_view global);

}  // namespace ckpt_doctor
