#pragma once

#include "model/weight_file.hpp"
#include "model/weight_set.hpp"

namespace ckpt_doctor::gguf {

inline constexpr std::string_view signature = "GGUF";

// Fills in an open file's header, tensors and defects. It goes on past every fault that leaves the rest readable.
// Throws ReadError.
void read(WeightFile& file);

// Puts the parts of each split model into one set, and each other file into its own.
std::vector<WeightSet> group(std::map<std::string, WeightFile> files);
std::string first_part(const std::string& name);  // the name itself, unless it is that of a later part

}  // namespace ckpt_doctor::gguf
