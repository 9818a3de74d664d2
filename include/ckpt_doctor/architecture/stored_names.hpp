#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ckpt_doctor/architecture/audit.hpp"

namespace ckpt_doctor::architecture {

// `*` matches any text and `?` any character.
bool matches_glob(std::string_view glob, std::string_view name);

// The name without its last segment, or nothing if it has only one.
std::string_view owner_of(std::string_view name);

// Finds stored tensors by name, also under the modern forms of LayerNorm.gamma, weight_g and their like.
class StoredNames {
 public:
  explicit StoredNames(std::span<const StoredTensor> tensors);

  std::optional<std::size_t> find(std::string_view name) const;
  bool any_starts_with(std::string_view prefix) const;

  // Of several spellings of an absent tensor, the one most like the stored names.
  const std::string& likeliest(std::span<const std::string> spellings);

 private:
  struct Entry {
    std::string_view name;
    std::size_t tensor;
  };

  std::size_t slot_of(std::string_view name, std::size_t hash) const;
  std::size_t shared_segments(std::string_view name) const;

  std::vector<Entry> entries_;
  // Open addressing, which fills several times faster than a node for each name. A slot holds the upper half of the
  // hash and the entry's position plus one.
  std::vector<std::uint64_t> slots_;
  std::deque<std::string> respelled_;
  std::vector<std::string_view> sorted_;  // filled when first needed
};

}  // namespace ckpt_doctor::architecture
