#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "ckpt_doctor/model/weight_set.hpp"

// The names under which the libraries save weights.
namespace ckpt_doctor {

struct WeightName {
  Family family = Family::standalone;
  Encoding encoding = Encoding::safetensors;
  std::string variant{};
  bool is_index = false;
  std::uint64_t shard = 0;        // from 1
  std::uint64_t shard_count = 0;  // 0 when it is no shard
};

// Nothing for a name that no loader looks for.
std::optional<WeightName> parse_weight_name(std::string_view name);
std::string format_weight_name(const WeightName& name);

}  // namespace ckpt_doctor
