#pragma once

#include "model/checkpoint.hpp"

namespace ckpt_doctor {

// What edits have done beyond changing the sets and JSON files that remain.
struct PendingChanges {
  Strings removed;                          // files that leave the folder
  Strings only_copies;                      // those of them whose values the model does not hold
  std::vector<WeightFile> removed_tensors;  // by the file that held them
  std::vector<WeightFile> read_pickles;     // whose tensors went into files of other names
  std::map<std::string, std::string> created;
  std::map<std::string, Shared<Folder>> borrowed;  // files that are among the entries, and still lie in these folders
  Strings taken_along;                             // files beside a lone one that go into the output folder with it
};

// A checkpoint that is edited in memory, and not yet written.
struct Draft {
  Checkpoint checkpoint;
  PendingChanges pending{};
};

}  // namespace ckpt_doctor
