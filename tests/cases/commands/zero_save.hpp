#pragma once

#include "support/torch_save.hpp"

namespace ckpt_doctor::testing {

// A DeepSpeed checkpoint, partitioned as DeepSpeed does it.
struct ZeroSave {
  std::uint64_t stage = 3;
  std::uint64_t rank_count = 2;
  std::vector<StateDict> groups{};  // the trained parameters, in float32
  StateDict frozen{};
  StateDict buffers{};
  py::Items more_model_fields{};
  std::uint64_t alignment = 1;  // before stage 3, each parameter starts at a multiple of it
  py::Items more_optimizer_fields{};
  py::Items options{};  // of zero_optimization

  void write(const std::string& tag_folder) const;
};

}  // namespace ckpt_doctor::testing
