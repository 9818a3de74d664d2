#pragma once

#include "engine/rule.hpp"

// Fixes that give pad_token_id in a file a value below `rows`.
namespace ckpt_doctor::rules {

std::optional<Fix> using_tokenizers_pad(const Context& context, const std::string& file, std::uint64_t rows);
std::optional<Fix> padding_with_stop(const Context& context, const std::string& file, std::uint64_t rows);

// No id is too large for an embedding that is not known.
std::uint64_t rows_of(const Tensor* embedding);

}  // namespace ckpt_doctor::rules
