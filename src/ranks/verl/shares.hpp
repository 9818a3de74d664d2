#pragma once

#include "formats/torch/torch_file.hpp"

// What one rank's torch.save of an FSDP state dict holds of each tensor.
namespace ckpt_doctor::verl {

struct RankOfWorld {
  std::uint64_t rank = 0;
  std::uint64_t count = 0;
};

// A DTensor, a ShardedTensor or a plain tensor, in its whole shape and with only this rank's pieces. Throws
// FormatError.
Tensor share_of(TorchFile& torch, pickle::Value value, const Name& name, RankOfWorld world);

}  // namespace ckpt_doctor::verl
