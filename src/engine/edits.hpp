#pragma once

#include "model/draft.hpp"
#include "model/edit.hpp"

namespace ckpt_doctor {

// Changes the model in memory, marking what must be written again. Touches no file.
void apply_edit(Draft& draft, const Edit& edit);

// Marks a file to be written from its tensors, with the metadata that loaders want.
void mark_rewritten(WeightFile& file);

// Makes a set's index say exactly what its files hold, in the order that it had, creating it if need be.
void reindex(WeightSet& set);

}  // namespace ckpt_doctor
