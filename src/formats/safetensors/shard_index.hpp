#pragma once

#include <string>

#include "model/weight_set.hpp"

namespace ckpt_doctor {

// Fills `index` from `index.json.text`, but for its entries. Throws FormatError past a limit.
void parse_shard_index(Index& index);

// The entries of a parsed index. Its text is parsed again when they are first used.
Lazy<IndexEntries> entries_in_text(const Index& index);

// The text of an index with this weight map and total size, keeping whatever else its old text says.
std::string format_shard_index(const Index& index);

}  // namespace ckpt_doctor
