#pragma once

#include <string>

#include "model/weight_set.hpp"

namespace ckpt_doctor {

// The name of the file with a tensor's first piece, for a message. Megatron's ranks differ only in their folder.
std::string file_of(const Tensor& tensor);

// Says which two files disagree about a tensor; "" when all replicas are equal but for rounding. Reads them whole, or
// throws OverBudget.
std::string disagreement_of(const std::vector<Replica>& replicas);

// The same at a bounded cost: where there is much to compare, it goes by samples.
std::string quick_disagreement_of(const std::vector<Replica>& replicas);

// Says which two files hold the same values for different parts of a matrix; "" if none do. Goes by samples.
std::string repetition_among(const std::vector<Tensor>& parts);

// Compares in full what quick_disagreement_of has only sampled. Throws DataFault.
void require_agreement(const std::vector<Replica>& replicas);

}  // namespace ckpt_doctor
