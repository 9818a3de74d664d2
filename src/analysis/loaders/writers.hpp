#pragma once

#include "ckpt_doctor/report.hpp"
#include "model/checkpoint.hpp"

namespace ckpt_doctor {

// A file that a later release wrote than any that was tried. It may mean more than the tables know.
struct NewerFile {
  std::string name;
  std::string writer;  // "transformers 5.30.0"
  Aspect aspect;
};

std::vector<NewerFile> newer_files(const Checkpoint& checkpoint);

}  // namespace ckpt_doctor
