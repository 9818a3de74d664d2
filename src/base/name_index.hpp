#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace ckpt_doctor {

// Finds the places of names in a list that the caller keeps, and that `name_at(place)` reads. It is flat, which fills
// several times faster than a node for each name: a list may hold hundreds of thousands, and is indexed on every run.
class NameIndex {
 public:
  NameIndex() = default;

  // Of a repeated name, the last place counts. `on_repeat` gets each place whose name an earlier one has.
  template <typename NameAt, typename OnRepeat>
  NameIndex(std::size_t count, NameAt name_at, OnRepeat on_repeat) : slots_(std::bit_ceil(count + count / 2 + 1)) {
    std::array<std::uint64_t, 32> hashes{};
    for (std::size_t first = 0; first < count; first += hashes.size()) {
      const std::size_t end = std::min(count, first + hashes.size());
      for (std::size_t place = first; place < end; ++place) prefetch(hashes[place - first] = hash_of(name_at(place)));
      for (std::size_t place = first; place < end; ++place) {
        const std::uint64_t hash = hashes[place - first];
        Slot& slot = slots_[slot_of(hash, [&](std::size_t other) { return name_at(other) == name_at(place); })];
        if (slot.place != vacant) on_repeat(place);
        slot = {mark_of(hash), static_cast<std::uint32_t>(place)};
      }
    }
  }

  static std::uint64_t hash_of(std::string_view name) { return std::hash<std::string_view>()(name); }

  template <typename NameAt>
  [[nodiscard]] std::optional<std::size_t> find(std::string_view name, NameAt name_at) const {
    const std::uint32_t place =
        slots_[slot_of(hash_of(name), [&](std::size_t other) { return name_at(other) == name; })].place;
    return place == vacant ? std::nullopt : std::optional<std::size_t>(place);
  }

  // For many look-ups, which then wait for memory together. One absent name in a billion passes for present.
  void prefetch(std::uint64_t hash) const { __builtin_prefetch(&slots_[hash & (slots_.size() - 1)]); }
  [[nodiscard]] bool has_hash(std::uint64_t hash) const {
    return slots_[slot_of(hash, [](std::size_t /*place*/) { return true; })].place != vacant;
  }

 private:
  static constexpr std::uint32_t vacant = UINT32_MAX;

  struct Slot {
    std::uint32_t mark = 0;
    std::uint32_t place = vacant;
  };

  static std::uint32_t mark_of(std::uint64_t hash) { return static_cast<std::uint32_t>(hash >> 32U); }

  template <typename IsAt>
  [[nodiscard]] std::size_t slot_of(std::uint64_t hash, IsAt is_at) const {
    const std::size_t mask = slots_.size() - 1;
    for (std::size_t at = hash & mask;; at = (at + 1) & mask) {
      const Slot& slot = slots_[at];
      if (slot.place == vacant || (slot.mark == mark_of(hash) && is_at(slot.place))) return at;
    }
  }

  std::vector<Slot> slots_ = std::vector<Slot>(1);
};

}  // namespace ckpt_doctor
