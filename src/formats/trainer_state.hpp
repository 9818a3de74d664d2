#pragma once

#include <string_view>

#include "model/checkpoint.hpp"

namespace ckpt_doctor {

// trainer_state.json grows with every logged step, and ends with the latest. This much of its end is read.
inline constexpr std::uint64_t trainer_state_tail = 16'384;

TrainerLog read_trainer_log(std::string_view tail);

}  // namespace ckpt_doctor
