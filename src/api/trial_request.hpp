#pragma once

#include <nlohmann/json.hpp>

#include "analysis/context/settings.hpp"
#include "model/checkpoint.hpp"

namespace ckpt_doctor {

struct TrialRequest {
  std::string obstacle;  // why the checkpoint cannot be run, as a clause; empty when it can
  Json fields{};         // which tell the probe what to load, and how
  Strings folders{};     // that it reads
};

TrialRequest trial_request_for(const Checkpoint& checkpoint, const Base& base);

}  // namespace ckpt_doctor
