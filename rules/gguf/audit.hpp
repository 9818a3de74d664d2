#pragma once

#include "rules/gguf/model.hpp"

namespace ckpt_doctor::rules::gguf {

// A model's tensors against its architecture, or else against each other.
struct TensorAudit {
  std::string undecided;  // why they were not compared with the architecture
  Strings missing;
  Strings misshapen;
  Strings shape_labels;
  Strings unexpected;
  // What only a layer's siblings show. llama.cpp may load such a model.
  Strings unlike_siblings;
  Strings absent_in_one_layer;
};

TensorAudit audit_tensors(const GgufModel& model);

// Whether two shapes are the same but for trailing dimensions of 1.
bool have_same_size(Shape left, Shape right);

}  // namespace ckpt_doctor::rules::gguf
