#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/text.hpp"
#include "model/dtype.hpp"

namespace ckpt_doctor {

struct TensorIgnore {
  std::string pattern;
  Strings rules;
};

struct Checkpoint;
struct Trial;

// The model that a checkpoint is compared with.
struct Base {
  std::shared_ptr<const Checkpoint> checkpoint;  // null when there is none
  std::string obstacle{};                        // why it has no weights that transformers loads
  bool is_named = false;                         // by --base, and not by the adapter's config
  std::optional<std::uint64_t> vocab_size{};     // in its config, with or without weights
  std::string repository{};                      // its id on the Hub, if it is read from there or from the cache
  std::shared_ptr<const Checkpoint> recorded{};  // the other one that the adapter's config names, if that is here
};

// The model that a checkpoint was made of, by a merge, a cast, a quantizer or a converter.
struct Original {
  std::string path;
  std::shared_ptr<const Checkpoint> checkpoint{};  // null where it has no such component
  int set = 0;                                     // the id of its weights
  std::shared_ptr<const Checkpoint> base{};        // that it was trained from, if that is known
  bool is_adapter = false;                         // `checkpoint` is then its merge into the base
};

// The options and .ckpt-doctor.toml together, as far as they change findings and fixes.
struct Settings {
  Strings targets;  // loader ids, besides the default ones
  Strings select;   // empty for all rules
  Strings ignore;
  std::vector<TensorIgnore> tensor_ignores;
  Strings meant_empty;  // the patterns of those that exempt a tensor from the rule on placeholders
  std::string keep;
  Base base;
  std::optional<Original> source;
  bool keep_tied = false;
  std::optional<DType> dtype;
  std::optional<std::uint64_t> max_shard_size;
  bool deep = false;
  bool unsafe_fixes = false;
  bool writes_elsewhere = false;  // --output: the folder itself stays as it is
  bool is_copied = false;         // to that output, unlike a nested checkpoint that is only checked

  // What each Python made of the model under --run. Set only for the rules' `trial_check`.
  std::shared_ptr<const std::vector<Trial>> trials{};

  [[nodiscard]] bool reports(std::string_view rule) const {
    return (select.empty() || contains(select, rule)) && !contains(ignore, rule);
  }

  [[nodiscard]] bool ignores(std::string_view rule, std::string_view tensor) const {
    return std::ranges::any_of(tensor_ignores, [&](const TensorIgnore& entry) {
      return contains(entry.rules, rule) && matches_glob(entry.pattern, tensor);
    });
  }

  [[nodiscard]] bool allows_empty(std::string_view tensor) const {
    return std::ranges::any_of(meant_empty, [&](const std::string& pattern) { return matches_glob(pattern, tensor); });
  }
};

}  // namespace ckpt_doctor
