#pragma once

#include <map>
#include <string>
#include <vector>

#include "read/folder_reader.hpp"

namespace ckpt_doctor {

// Files that were read by their names alone, before it is known which belong together.
struct LooseFiles {
  std::map<std::string, WeightFile> weights;
  std::map<std::string, Index> indexes;
};

// Groups files into the sets that a loader could take for a model, reading any more that an index or the config names.
std::vector<WeightSet> group_into_sets(LooseFiles files, const Json& config, FolderReader& reader);

}  // namespace ckpt_doctor
