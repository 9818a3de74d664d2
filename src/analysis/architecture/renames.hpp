#pragma once

#include <functional>

#include "analysis/architecture/stored_tensors.hpp"
#include "analysis/architecture/table.hpp"

namespace ckpt_doctor::architecture {

// The names that transformers 5 gives tensors as it loads the class.
Strings names_as_loaded(const Strings& names, Release release, std::string_view class_name);

// The tensors, also under the names that transformers 5 gives the candidates as it loads the class. Its renames admit
// more spellings than the ones that it saves, such as those of a model's own publisher. Nothing if no name changes.
std::optional<StoredTensors> with_load_renames(const StoredTensors& stored, Release release,
                                               std::string_view class_name,
                                               const std::function<bool(std::size_t)>& is_candidate);

}  // namespace ckpt_doctor::architecture
