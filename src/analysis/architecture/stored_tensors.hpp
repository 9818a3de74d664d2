#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "analysis/architecture/audit.hpp"
#include "base/name_index.hpp"

namespace ckpt_doctor::architecture {

inline bool is_weight_or_bias(std::string_view name) { return name.ends_with(".weight") || name.ends_with(".bias"); }

// Finds stored tensors by name, also under the modern forms of LayerNorm.gamma, weight_g and their like.
class StoredTensors {
 public:
  explicit StoredTensors(std::span<const StoredTensor> tensors);

  // Lets tensors be found under further names, where no stored tensor has those.
  void add_aliases(std::vector<std::pair<std::string, std::size_t>>&& aliases);

  std::optional<std::size_t> find(std::string_view name) const;
  bool any_starts_with(std::string_view prefix) const;
  bool may_end_with(std::string_view ending) const { return has_other_names_ || is_weight_or_bias(ending); }

  // Of several spellings of an absent tensor, the one most like the stored names.
  const std::string& likeliest(std::span<const std::string> spellings);

 private:
  struct Entry {
    std::string_view name;
    std::size_t tensor;
  };

  std::size_t shared_segments(std::string_view name) const;

  std::span<const StoredTensor> tensors_;
  NameIndex index_;
  std::string_view common_start_;
  bool has_other_names_ = false;  // than those of weights and biases
  std::vector<Entry> aliases_;    // the one that counts is the last
  NameIndex alias_index_;
  std::deque<std::string> respelled_;
  std::vector<std::string_view> sorted_;  // filled when first needed
};

}  // namespace ckpt_doctor::architecture
