#pragma once

#include "analysis/loaders/loaders.hpp"
#include "analysis/loaders/text_table.hpp"

// What vLLM and llama.cpp's converter were seen to do. docs/development/targets.md describes the tables.
namespace ckpt_doctor {

enum class Outcome {
  untried,
  takes,
  skips,  // what the model does not need there
  drops,  // silently, and so gives another model
  refuses,
  needs_flag,
  hashes  // takes a tokenizer only if it knows the pre-tokenizer
};

// Rows of a key and an outcome.
class Outcomes {
 public:
  Outcomes() = default;
  explicit Outcomes(architecture::Record rows) : rows_(std::move(rows)) {}

  [[nodiscard]] bool empty() const { return rows_.empty(); }
  [[nodiscard]] Outcome of(std::string_view key) const;
  [[nodiscard]] Strings keys_with(Outcome outcome) const;

 private:
  architecture::Record rows_;
};

class TargetClass : public Traits {
 public:
  TargetClass(const Loader& loader, architecture::Record rows) : Traits(std::move(rows)), loader_(&loader) {}

  [[nodiscard]] bool is_unsupported() const { return has("absent") || has("plugin"); }
  // Its "names", "lora" or "schemes". Empty if they could not be tried.
  [[nodiscard]] Outcomes list(std::string_view kind) const;
  // Of the first row of a kind whose glob matches.
  [[nodiscard]] Outcome outcome(std::string_view kind, std::string_view key) const;

 private:
  const Loader* loader_;
};

// Empty if the loader's table has no such record.
architecture::Record target_record(const Loader& loader, std::string_view header);

// Nothing for a class that is newer than the table, or that is not of transformers.
std::optional<TargetClass> target_class(const Loader& loader, std::string_view name);

}  // namespace ckpt_doctor
