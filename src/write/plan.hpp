#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "model/draft.hpp"
#include "source/access.hpp"
#include "write/model_files.hpp"

namespace ckpt_doctor {

// A file to write: its text, followed by the values of its tensors.
struct Output {
  std::string name;
  std::string text;  // all of a text file, or the length and header of a safetensors file
  std::vector<Tensor> tensors;
  std::optional<Access> access;

  [[nodiscard]] std::uint64_t size() const;
};

// What turns the folder as it was scanned into the repaired model.
struct Plan {
  std::string folder;
  Strings removed;              // in the order of moving out; a file that is written again is among them
  std::vector<Output> outputs;  // in the order of moving in
  Strings only_copies;          // removed files whose values the outputs do not carry on
  std::vector<StoragePtr> sources_with_crc;
  std::map<std::string, FileStatus> listing;
  Strings entries;
  Strings model_files;  // the weights and indexes that the repaired model consists of
  ScannedFiles scanned_files;
  std::string lone_file;  // after the repair
  // Judges the written files, as a scan finds them, before any is put in place. It throws Error to cancel the repair.
  std::function<void(Checkpoint)> verify = [](const Checkpoint& /*written*/) {};

  [[nodiscard]] std::uint64_t size() const;
  [[nodiscard]] Strings written() const;
  [[nodiscard]] Strings gone() const;  // removed and not written again
};

// With `writes_elsewhere`, a lone file's repair gets the name that its library looks for. Throws Error if a file is in
// the way.
Plan make_plan(Draft repaired, bool writes_elsewhere);

}  // namespace ckpt_doctor
