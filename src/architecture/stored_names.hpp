#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "architecture/audit.hpp"
#include "base/name_index.hpp"

namespace ckpt_doctor::architecture {

// Finds stored tensors by name, also under the modern forms of LayerNorm.gamma, weight_g and their like.
class StoredNames {
 public:
  explicit StoredNames(std::span<const StoredTensor> tensors);

  // Lets tensors be found under further names, where no stored tensor has those.
  void add_aliases(std::vector<std::pair<std::string, std::size_t>>&& aliases);

  std::optional<std::size_t> find(std::string_view name) const;
  bool any_starts_with(std::string_view prefix) const;

  // Of several spellings of an absent tensor, the one most like the stored names.
  const std::string& likeliest(std::span<const std::string> spellings);

 private:
  struct Entry {
    std::string_view name;
    std::size_t tensor;
  };

  auto name_at() const {
    return [this](std::size_t place) { return entries_[place].name; };
  }
  void build_index();
  std::size_t shared_segments(std::string_view name) const;

  std::vector<Entry> entries_;
  NameIndex index_;
  std::deque<std::string> respelled_;
  std::vector<std::string_view> sorted_;  // filled when first needed
};

}  // namespace ckpt_doctor::architecture
