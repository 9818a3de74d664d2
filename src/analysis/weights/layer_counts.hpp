#pragma once

#include <optional>

#include "analysis/weights/stacks.hpp"
#include "model/json_file.hpp"

namespace ckpt_doctor::rules {

// Whether a field of the config, at any level, says that there are so many layers.
bool has_count(const Json& config, std::uint64_t layers);

struct WrongDepth {
  std::string stack;  // "model.layers."
  std::uint64_t stored = 0;
  std::string field;  // "text_config.num_hidden_layers"
  std::uint64_t stated = 0;

  [[nodiscard]] std::string text() const;
};

// A stack that no count in the config explains, together with a count that no stack explains.
std::optional<WrongDepth> find_wrong_depth(const Json& config, const Stacks& stacks);

}  // namespace ckpt_doctor::rules
