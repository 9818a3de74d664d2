#pragma once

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
  explicit NameIndex(std::size_t most_names = 0) : slots_(std::bit_ceil(2 * most_names + 1)) {}

  // Returns whether the name is new. Of a repeated name, the place that was added last counts.
  template <typename NameAt>
  bool add(std::size_t place, NameAt name_at) {
    const std::string_view name = name_at(place);
    const std::uint32_t hash = hash_of(name);
    Slot& slot = slots_[slot_of(name, hash, name_at)];
    const bool is_new = slot.place == vacant;
    slot = {hash, static_cast<std::uint32_t>(place)};
    return is_new;
  }

  template <typename NameAt>
  [[nodiscard]] std::optional<std::size_t> find(std::string_view name, NameAt name_at) const {
    const std::uint32_t place = slots_[slot_of(name, hash_of(name), name_at)].place;
    return place == vacant ? std::nullopt : std::optional<std::size_t>(place);
  }

 private:
  static constexpr std::uint32_t vacant = UINT32_MAX;

  struct Slot {
    std::uint32_t hash = 0;
    std::uint32_t place = vacant;
  };

  static std::uint32_t hash_of(std::string_view name) {
    return static_cast<std::uint32_t>(std::hash<std::string_view>()(name));
  }

  template <typename NameAt>
  [[nodiscard]] std::size_t slot_of(std::string_view name, std::uint32_t hash, NameAt name_at) const {
    const std::size_t mask = slots_.size() - 1;
    for (std::size_t at = hash & mask;; at = (at + 1) & mask) {
      const Slot& slot = slots_[at];
      if (slot.place == vacant || (slot.hash == hash && name_at(slot.place) == name)) return at;
    }
  }

  std::vector<Slot> slots_;
};

}  // namespace ckpt_doctor
