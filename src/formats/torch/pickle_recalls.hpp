#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/cursor.hpp"

namespace ckpt_doctor::pickle {

// The keys of the memo that a pickle recalls, found by reading ahead. A pickler stores every object, and recalls few.
class Recalls {
 public:
  explicit Recalls(Cursor ahead);

  // How many smaller keys are recalled. Nothing for a key that is not.
  [[nodiscard]] std::optional<std::size_t> place_of(std::size_t key) const;

 private:
  struct Block {
    std::uint64_t bits = 0;
    std::size_t earlier = 0;  // bits in the blocks before it
  };

  std::vector<Block> blocks_;
};

}  // namespace ckpt_doctor::pickle
