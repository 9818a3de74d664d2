#pragma once

#include "model/checkpoint.hpp"

namespace ckpt_doctor {

// The prompts that each chat template of the checkpoints gives, and the tokens that end an answer.
std::string chats_as_text(const std::vector<Checkpoint>& checkpoints);
std::string chats_as_json(const std::vector<Checkpoint>& checkpoints);

}  // namespace ckpt_doctor
