#pragma once

#include <string>
#include <vector>

#include "model/weight_set.hpp"
#include "report/json_output.hpp"
#include "values/difference.hpp"

namespace ckpt_doctor {

// How two weight sets differ. It points into both.
class SetDiff {
 public:
  SetDiff(const WeightSet& left, const WeightSet& right);

  [[nodiscard]] bool is_named_otherwise() const { return !only_left_.empty() && !only_right_.empty(); }
  [[nodiscard]] bool is_equal() const { return only_left_.empty() && only_right_.empty() && changes_.empty(); }
  [[nodiscard]] Strings lines(const std::string& left_name, const std::string& right_name) const;
  [[nodiscard]] std::string verdict() const;
  [[nodiscard]] JsonOutput as_json() const;

 private:
  struct Change {
    TensorPair pair;
    std::optional<Difference> values;  // nothing where they cannot be compared
  };

  Strings only_left_;
  Strings only_right_;
  std::vector<Change> changes_;
  std::size_t equal_count_ = 0;
  bool is_only_rounded_ = false;  // there are changes, and casts explain them all
};

}  // namespace ckpt_doctor
