#pragma once

#include "model/edit.hpp"

namespace ckpt_doctor::rules {

// Takes from `lender` the files of those `parts` that the checkpoint lacks, and the code that they name. A part is
// taken whole or not at all, since files of two tokenizers do not make one. A file that cannot be read is left.
edit::Borrow borrowing(const Checkpoint& checkpoint, std::shared_ptr<const Checkpoint> lender,
                       const std::vector<Part>& parts);

// Takes the lender's config for other weights. It then states `dtype`, since transformers 5 casts weights to that.
std::vector<Edit> borrowing_config(const Checkpoint& checkpoint, const std::shared_ptr<const Checkpoint>& lender,
                                   std::optional<DType> dtype);

}  // namespace ckpt_doctor::rules
