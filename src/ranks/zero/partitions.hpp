#pragma once

#include <vector>

#include "ranks/zero/ranks.hpp"

// The arithmetic by which ZeRO splits parameters over ranks, run backwards. All throw FormatError unless the
// partitions cover the parameters exactly.
namespace ckpt_doctor::zero {

using Ranks = std::vector<std::vector<Partition>>;  // by rank, then by group

// Stages 1 and 2 flatten each group, pad it, and give every rank a share. They may pad between parameters too.
std::vector<Tensor> join_groups(const std::vector<std::vector<NamedShape>>& groups, const Paddings& paddings,
                                const Ranks& ranks);

// Stage 3 pads and splits each parameter on its own.
std::vector<Tensor> join_parameters(const std::vector<std::vector<NamedShape>>& groups, const Ranks& ranks);

// Before stage 3, the model's file holds every parameter once more, at the precision of training. Pairs the end of each
// piece of the masters with its place there, which shows a shifted tensor and a rank of another step.
std::vector<Replica> samples_to_compare(const std::vector<Tensor>& masters, const std::vector<Tensor>& module);

}  // namespace ckpt_doctor::zero
