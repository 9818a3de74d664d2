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
  Prediction(const Checkpoint& repaired, Settings settings, const std::vector<Rule>& rules);

  // Throws Error if the written files, as a scan found them, have another error or give loaders other tensors.
  void require_match(Checkpoint written) const;

 private:
  Settings settings_;
  const std::vector<Rule>* rules_;
  std::map<std::string, std::set<std::string>> errors_;  // by rule, with the tensors that they are about
  std::uint64_t model_hash_ = 0;
};

}  // namespace ckpt_doctor
