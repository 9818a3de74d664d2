#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ranks/assembly.hpp"
#include "ranks/zero/tensor_map.hpp"

// What matters in each of DeepSpeed's files. Adam's moments are never located, let alone read.
namespace ckpt_doctor::zero {

// A flat tensor of one rank. Its piece has no storage when it is empty.
struct Partition {
  DType dtype = DType::f32;
  Piece run;
};

struct NamedShape {
  std::string name;
  Shape shape;
};

// By group, the elements that follow each parameter. Empty when the save records none.
using Paddings = std::vector<std::vector<std::uint64_t>>;

struct OptimizerFile {
  WeightFile file;
  std::int64_t stage = 0;
  std::vector<std::uint64_t> partition_counts;
  std::vector<Partition> masters;                           // one for each group or sub-group
  std::vector<std::vector<std::uint64_t>> expert_partners;  // for each, the ranks that share it, if it is of experts
  Paddings paddings;
  std::string unknown_option;
  std::optional<double> step;  // as the optimizer counts them
};

// A module whose experts AutoEP has spread over the ranks.
struct ExpertLayer {
  std::uint64_t id = 0;
  std::string module;
  std::uint64_t expert_count = 0;
  std::uint64_t first_expert = 0;  // of this rank
};

struct ModelFile {
  WeightFile file;
  std::vector<ExpertLayer> expert_layers;
  std::vector<Partition> frozen_fragments;  // in the order of rank 0's `frozen`
  std::optional<std::int64_t> step;

  // Only from rank 0.
  std::uint64_t tensor_ranks = 0;
  bool is_pipeline = false;
  bool is_autotp = false;
  TensorMap tensor_map;
  std::vector<Tensor> module;
  std::vector<std::vector<NamedShape>> groups;
  std::vector<NamedShape> frozen;
  Strings buffers;
  std::map<std::string, std::string> owners;  // of each tied name
};

// A fault of the file ends up among its defects.
OptimizerFile read_optimizer_file(FolderReader& reader, const std::string& name);
// `frozen` is null for rank 0, whose file lists them.
ModelFile read_model_file(FolderReader& reader, const std::string& name, const std::vector<NamedShape>* frozen);

}  // namespace ckpt_doctor::zero
