#include "formats/torch/pickle_recalls.hpp"

#include <bit>

#include "base/limits.hpp"
#include "formats/torch/pickle_opcodes.hpp"

namespace ckpt_doctor::pickle {

Recalls::Recalls(Cursor ahead) {
  try {
    for (std::uint64_t count = 0; count < limits::pickle_operations.most; ++count) {
      const Opcode& opcode = opcode_of(ahead.read<std::uint8_t>());
      if (opcode.action == Action::invalid || opcode.action == Action::stop) break;
      const Operand operand = read_operand(ahead, opcode.argument);
      if (opcode.action != Action::get) continue;
      // Keys without gaps cannot outnumber the operations.
      const auto key = static_cast<std::uint64_t>(memo_key(opcode, operand));
      if (key >= count) continue;
      if (key / 64 >= blocks_.size()) blocks_.resize(key / 64 + 1);
      blocks_[key / 64].bits |= std::uint64_t{1} << key % 64;
    }
  } catch (const FormatError&) {
    // The run ends there too, and says why.
  }
  for (std::size_t i = 1; i < blocks_.size(); ++i)
    blocks_[i].earlier = blocks_[i - 1].earlier + static_cast<std::size_t>(std::popcount(blocks_[i - 1].bits));
}

std::optional<std::size_t> Recalls::place_of(std::size_t key) const {
  const std::uint64_t bit = std::uint64_t{1} << key % 64;
  const Block block = key / 64 < blocks_.size() ? blocks_[key / 64] : Block();
  if ((block.bits & bit) == 0) return std::nullopt;
  return block.earlier + static_cast<std::size_t>(std::popcount(block.bits & (bit - 1)));
}

}  // namespace ckpt_doctor::pickle
