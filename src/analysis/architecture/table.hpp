#pragma once

#include <cstddef>
#include <optional>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "base/text.hpp"

// The generated table's records. docs/development/architectures.md describes the format.
namespace ckpt_doctor::architecture {

// Thrown wherever the table cannot judge. `audit` turns it into Audit::undecided.
class Undecidable : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The config describes more tensors than any checkpoint holds.
class Oversized : public Undecidable {
 public:
  using Undecidable::Undecidable;
};

// The table itself is wrong, which its tests rule out.
class BrokenTable : public Undecidable {
 public:
  using Undecidable::Undecidable;
};

// Of transformers, and the one of diffusers.
enum class Release { v4_39, v4_57, v5_17, v5_27, diffusers };

inline bool is_version_5(Release release) { return release == Release::v5_17 || release == Release::v5_27; }

class Row {
 public:
  explicit Row(std::string_view line) : cells_(split(line, '\t')) {}

  // Trailing empty cells are not written, so a cell past the end is empty.
  std::string_view operator[](std::size_t column) const { return column < cells_.size() ? cells_[column] : ""; }
  std::size_t size() const { return cells_.size(); }

 private:
  std::vector<std::string_view> cells_;
};

using Record = std::vector<Row>;

// Bisects a file whose records are sorted by their headers, so that nothing else in it is read.
std::optional<Record> find_record(std::string_view file, std::string_view header);

// `kind` is "class", "config" or "type", and for diffusers also "pipeline", "scheduler" or "library".
std::optional<Record> find_record(Release release, std::string_view kind, std::string_view name);

// The record behind a reference such as "#0123456789".
const Record& shared_record(std::string_view reference);

}  // namespace ckpt_doctor::architecture
