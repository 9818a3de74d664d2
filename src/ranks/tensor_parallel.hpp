#pragma once

#include <map>

#include "ranks/assembly.hpp"

namespace ckpt_doctor {

// How tensor parallelism cuts a tensor.
enum class Cut {
  none,  // every rank has a copy
  rows,
  columns,
  gated_rows  // each rank has its rows of the gate, and then those of the up projection
};

// By a glob of the tensor's name. What matches none is a copy.
using Cuts = std::vector<std::pair<std::string, Cut>>;
Cuts cuts_of(const std::string& dialect);  // from rules/data/name_maps.json

// Gathers the parts of tensors from the ranks of tensor parallelism. Both steps throw FormatError.
class TensorParallelJoin {
 public:
  TensorParallelJoin(std::uint64_t rank_count, Assembly& assembly) : rank_count_(rank_count), assembly_(assembly) {}

  // A part that is added twice, as from two pipeline stages, is a replica.
  void add(std::uint64_t rank, Tensor part);
  void finish(const Cuts& cuts);

 private:
  std::uint64_t rank_count_;
  Assembly& assembly_;
  std::map<std::string_view, std::size_t> places_;
  std::vector<std::map<std::uint64_t, Tensor>> parts_;  // by rank
};

}  // namespace ckpt_doctor
