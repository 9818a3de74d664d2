#pragma once

#include "analysis/comparison/comparison.hpp"
#include "analysis/comparison/settings.hpp"
#include "report/json_output.hpp"

namespace ckpt_doctor {

// How far two models are apart, by kind of tensor and by layer.
class ChangeChart {
 public:
  ChangeChart(comparison::Comparison values, std::vector<comparison::OtherSetting> settings, bool has_other_template);

  // Whether all weights have a counterpart, from which they are no further than their encodings explain.
  [[nodiscard]] bool agrees() const;
  [[nodiscard]] Strings lines() const;
  [[nodiscard]] Strings lines_on_the_rest() const;  // what has no counterpart, and the verdict
  void add_to(JsonOutput& report) const;

 private:
  struct Kind {
    std::string name;
    comparison::Measurement total;
    std::map<std::uint64_t, comparison::Measurement> layers;
  };

  comparison::Comparison values_;
  std::vector<comparison::OtherSetting> settings_;
  bool has_other_template_;
  std::vector<Kind> kinds_;
};

}  // namespace ckpt_doctor
