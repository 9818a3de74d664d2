#pragma once

#include <tuple>

#include "analysis/context/settings.hpp"
#include "model/draft.hpp"

namespace ckpt_doctor {

// What all rules, selected or not, say of a draft. The files that are written for it must match this before they take
// the originals' place.
struct Prediction {
  using Subject = std::tuple<std::string, std::string, std::string>;  // a rule, and either a file or a tensor

  Settings settings;
  std::map<Subject, std::size_t> error_counts{};
  std::map<std::string, std::size_t> part_hashes{};  // by file
  std::uint64_t tensor_hash = 0;
  std::string place{};      // of the checkpoint's folder in the result
  std::string lone_file{};  // under the name that it gets there
};

Prediction predict(const Draft& draft, Settings settings);

// Throws Error if the written files, as a scan found them, have another error, or give loaders other tensors, configs
// or tokenizer files.
void require_match(const Prediction& prediction, Checkpoint written);

}  // namespace ckpt_doctor
