#pragma once

#include "analysis/comparison/side.hpp"

namespace ckpt_doctor::comparison {

// Gives the same weight of each side the same key and layout. If one of them is a GGUF file, those are the converter's.
// The first two sides are the copy and its source.
void align(const std::vector<Side*>& sides);

// For each weight of `side`, that of `other`; null where there is none.
std::vector<const Weight*> counterparts(const Side& side, const Side& other);

// The size of a head, as the source states it, or else the copy; 0 if neither does.
std::uint64_t head_size_of(const std::vector<Side*>& sides);
bool is_rotated_by_heads(const Weight& weight, std::uint64_t head_size);  // it gives queries or keys

// Whether the converter's layout for this architecture has been compared with ours.
bool is_tested_conversion(const std::string& architecture);

}  // namespace ckpt_doctor::comparison
