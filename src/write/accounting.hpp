#pragma once

#include <vector>

#include "ckpt_doctor/report.hpp"
#include "model/draft.hpp"

namespace ckpt_doctor {

// Accounts for every tensor that a repair does not write: it has the same bytes as one that stays, or holds no values,
// or is listed here. May read the files that the repair removes in full. Throws ReadError and DataFault.
std::vector<LeftBehind> find_left_behind(const Draft& repaired);

}  // namespace ckpt_doctor
