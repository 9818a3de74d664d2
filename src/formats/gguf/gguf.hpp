#pragma once

#include "model/weight_file.hpp"

namespace ckpt_doctor::gguf {

inline constexpr std::string_view signature = "GGUF";

// Fills in an open file's header, tensors and defects. It goes on past every fault that leaves the rest readable.
// Throws ReadError.
void read(WeightFile& file);

}  // namespace ckpt_doctor::gguf
