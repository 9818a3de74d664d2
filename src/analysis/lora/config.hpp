#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "analysis/lora/pattern_list.hpp"
#include "analysis/lora/peft_table.hpp"
#include "base/regex.hpp"
#include "model/checkpoint.hpp"

namespace ckpt_doctor::lora {

// Why PEFT gives a module no LoRA.
enum class Exclusion { none, not_a_target, excluded, saved_whole, other_layer };

// What a LoRA's adapter_config.json says of each module, as PEFT reads it. A module is named by its path in the base.
class Config {
 public:
  explicit Config(const Checkpoint& checkpoint);

  const Json& json;
  const Json& model_config;  // that some runs save beside it
  [[nodiscard]] bool is_set(std::string_view field) const;
  [[nodiscard]] const PeftTask* task() const;
  [[nodiscard]] std::string trained_class() const;  // empty when it is not recorded
  [[nodiscard]] std::string peft_version() const;   // "0" before 0.18, which began to record it
  [[nodiscard]] std::string variant_field() const;  // the first that is set, or empty

  // Without target_modules, PEFT picks them by the model's type. Then any module may be a target.
  [[nodiscard]] bool names_its_targets() const { return target_pattern_ || !targets_.empty(); }
  [[nodiscard]] Exclusion exclusion_of(const std::string& module) const;
  [[nodiscard]] bool targets_parameter(std::string_view name) const;
  // Whether a tensor lies in one of the modules_to_save, of which PEFT trains a copy.
  [[nodiscard]] bool saves_copy_of(std::string_view name) const;
  [[nodiscard]] std::uint64_t rank_of(const std::string& module) const;
  [[nodiscard]] float scale_of(const std::string& module) const;
  // Nothing for a module that the config does not name.
  [[nodiscard]] std::optional<std::vector<std::uint64_t>> trained_tokens(std::string_view module) const;

  // A pattern that could not be evaluated so far. The answers above are then no evidence.
  [[nodiscard]] const std::string& doubt() const { return doubt_; }

 private:
  using Names = std::set<std::string, std::less<>>;
  struct Overrides {
    PatternList keys;
    std::vector<double> values;
  };

  Overrides read_overrides(const Checkpoint& checkpoint, const char* field);
  double value_for(Overrides& overrides, const std::string& module, const char* fallback) const;
  bool matches(Regex& pattern, std::string_view module, std::string_view field) const;
  [[nodiscard]] bool is_in_chosen_layer(std::string_view module) const;

  Names targets_;
  Names excluded_;
  Names parameters_;
  Strings saved_;
  // A Regex changes when it runs out of time.
  mutable std::optional<Regex> target_pattern_;
  mutable std::optional<Regex> excluded_pattern_;
  mutable std::string doubt_;
  mutable Overrides ranks_;
  mutable Overrides alphas_;
  std::set<std::uint64_t> layers_;
  Names layer_lists_;
};

// Whether the folder's adapter_config.json is a LoRA's.
bool is_lora(const Checkpoint& checkpoint);

}  // namespace ckpt_doctor::lora
