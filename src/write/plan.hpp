#pragma once

#include "ckpt_doctor/report.hpp"
#include "source/access.hpp"
#include "write/prediction.hpp"

namespace ckpt_doctor {

// A file to write: its text, followed by the values of its tensors.
struct Output {
  std::string name;
  std::string text;  // all of a text file, or the length and header of a safetensors file
  std::vector<Tensor> tensors;
  std::optional<Access> access;

  [[nodiscard]] std::uint64_t size() const;
};

// The files that a repair, a copy or a merge writes, and what must hold before they are put in place.
struct Plan {
  std::string folder;
  Strings removed;              // in the order of moving out; a file that is written again is among them
  std::vector<Output> outputs;  // in the order of moving in
  Strings only_copies;          // removed files whose values the outputs do not carry on
  std::vector<LeftBehind> left_behind;
  std::vector<StoragePtr> sources_with_crc;
  std::vector<Shared<Folder>> sources;  // these must stay as they were scanned
  std::vector<Prediction> predictions;  // one for each checkpoint of the result

  [[nodiscard]] std::uint64_t size() const;
  [[nodiscard]] Changes changes() const;
};

// Lays out what turns the folder that was scanned into the draft, and accounts for every tensor. With
// `writes_elsewhere`, a lone file's repair gets the name that its library looks for. Throws Error if a file is in the
// way, and DataFault.
Plan make_plan(Draft draft, const Settings& settings);

// Sorted, and without the removed files that are written again.
Changes net_changes(Strings written, Strings removed);

}  // namespace ckpt_doctor
