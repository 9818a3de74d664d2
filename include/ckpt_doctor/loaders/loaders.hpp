#pragma once

#include <string>
#include <vector>

#include "ckpt_doctor/model/checkpoint.hpp"

namespace ckpt_doctor {

// A program that loads checkpoints, from rules/data/loaders.json.
struct Loader {
  std::string id;  // for --target
  std::string name;
  std::string examined;  // which version, and whether it was run or only read
  bool is_default = false;
  std::vector<Family> families;
  Strings reads;  // kinds of set, of which it takes the first that exists
  std::string unpickler;
  Strings refuses;  // traits that make it fail or load wrong values
  // Without an index it reads every file that one of these matches, as one model.
  std::string safetensors_glob;
  std::string pickle_glob;
  Strings skipped_files;

  // The set that it would open; null when it finds none.
  [[nodiscard]] const WeightSet* pick(const Checkpoint& checkpoint) const;
  [[nodiscard]] bool globs(std::string_view file, Encoding encoding) const;
};

const std::vector<Loader>& all_loaders();

// The set that stands for a family: what its own library loads, or else the variant that it would load on request.
const WeightSet* primary_set(const Checkpoint& checkpoint, Family family);

}  // namespace ckpt_doctor
