#pragma once

#include "formats/gguf/model.hpp"

namespace ckpt_doctor::gguf {

// A model's tensors against its architecture. If the table lacks that, the audit is undecided, and has what the common
// keys and the other layers show.
TensorAudit audit_tensors(const GgufModel& model);

}  // namespace ckpt_doctor::gguf
