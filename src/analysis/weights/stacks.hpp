#pragma once

#include <map>

#include "model/model.hpp"
#include "model/names.hpp"

namespace ckpt_doctor::rules {

// The numbered lists of layers or experts, by the start of their names. A tensor counts for the last such list in its
// name, so that experts are compared within their layer. A member that only holds another list is empty.
Stacks find_stacks(const std::vector<const Tensor*>& tensors);

// A plain list of linear layers has gaps where its activations are, and ends in another width.
inline bool is_layer(const StackMember& member) { return member.size() >= 3; }

bool has_same_names(const StackMember& left, const StackMember& right);
bool is_alike(const StackMember& left, const StackMember& right);  // in names and shapes
bool is_uniform(const Stack& stack);

}  // namespace ckpt_doctor::rules
