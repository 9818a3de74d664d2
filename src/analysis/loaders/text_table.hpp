#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "analysis/architecture/table.hpp"

// What transformers does with the files beside the weights. docs/development/tables.md describes the table.
namespace ckpt_doctor {

using architecture::Release;

class Traits {
 public:
  explicit Traits(architecture::Record rows) : rows_(std::move(rows)) {}

  // Each row that starts with `key`, without it.
  [[nodiscard]] std::vector<Strings> rows(std::string_view key) const;
  [[nodiscard]] bool has(std::string_view key) const { return !rows(key).empty(); }
  // The first such row and its first cell, or empty ones.
  [[nodiscard]] Strings cells(std::string_view key) const;
  [[nodiscard]] std::string cell(std::string_view key) const;

 private:
  architecture::Record rows_;
};

std::string_view without_fast(std::string_view class_name);

// Nothing for a name that the release does not have.
std::optional<Traits> tokenizer_class(Release release, std::string_view name);
std::optional<Traits> model_type(Release release, std::string_view name);

// Whether a name is among the release's "filters", "activations" and so on.
bool is_listed(Release release, std::string_view list, std::string_view name);

}  // namespace ckpt_doctor
