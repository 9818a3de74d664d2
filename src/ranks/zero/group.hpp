#pragma once

#include "ranks/zero/ranks.hpp"

namespace ckpt_doctor::zero {

// Where a save keeps the values of its trained parameters.
enum class Masters {
  partitions,  // in the optimizer's files, if there are any
  module,      // they are taken at the precision of the training
  universal    // in a file for each
};

// The data-parallel ranks that together hold one rank of tensor parallelism.
struct RankGroup {
  Assembly assembly;
  ModelFile model;  // the first
};

// `names` are all files of the subfolder.
RankGroup assemble_group(FolderReader& reader, const std::string& subfolder, const Strings& names,
                         std::uint64_t tensor_rank, Masters masters);

void refuse_nvme(Assembly& assembly);

// Adds the masters of a universal checkpoint, or names the files that are missing.
void add_universal_masters(FolderReader& reader, const ModelFile& model, Assembly& assembly);

// Makes whole tensors of those of each group, in the first. Throws FormatError.
void join_autotp(std::vector<RankGroup>& groups);

// Adds the experts that AutoEP saves in a file each, or names the files that are missing.
void add_expert_files(FolderReader& reader, RankGroup& group);

// Stage 3 with AutoEP: all parameters, with each layer's experts in one stack. Throws FormatError.
std::vector<Tensor> join_partitioned_experts(const std::map<std::uint64_t, OptimizerFile>& optimizers,
                                             const std::map<std::uint64_t, ModelFile>& models);

}  // namespace ckpt_doctor::zero
