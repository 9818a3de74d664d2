#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "engine/rule.hpp"

namespace ckpt_doctor {

// What all rules, selected or not, say of the repaired model in memory. The files that the repair writes must match it
// before they take the originals' place.
class Prediction {
 public:
  Prediction(const Draft& repaired, Settings settings, const std::vector<Rule>& rules);

  // Throws Error if the written files, as a scan found them, have another error, or give loaders other tensors, configs
  // or tokenizer files.
  void require_match(Checkpoint written) const;

 private:
  [[nodiscard]] bool has_foreseen(const Finding& error, const Checkpoint& written) const;

  Settings settings_;
  const std::vector<Rule>* rules_;
  std::map<std::string, std::set<std::string>> faulty_tensors_;  // by the rule of their error
  std::set<std::string> other_errors_;
  Strings weight_names_;
  std::map<std::string, std::size_t> part_hashes_;  // by file
  std::uint64_t tensor_hash_ = 0;
};

}  // namespace ckpt_doctor
