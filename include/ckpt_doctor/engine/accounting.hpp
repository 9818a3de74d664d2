#pragma once

#include <string>
#include <vector>

#include "ckpt_doctor/model/checkpoint.hpp"

namespace ckpt_doctor {

// What a source file holds and the repaired model does not.
struct LeftBehind {
  std::string file;
  Strings names;  // of tensors, or the other keys of a training dictionary
};

// Accounts for every tensor that a repair does not write: it has the same bytes as one that stays, or holds no values,
// or is listed here. May read the files that are set aside in full. Throws ReadError and DataFault.
std::vector<LeftBehind> find_left_behind(const Checkpoint& repaired);

}  // namespace ckpt_doctor
