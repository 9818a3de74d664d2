#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "analysis/architecture/stored_tensors.hpp"
#include "analysis/architecture/table.hpp"
#include "analysis/architecture/value.hpp"

namespace ckpt_doctor::architecture {

// Every spelling that a loader accepts. The first is the one it saves, the last the one it has in memory.
using Spellings = std::span<const std::string>;

struct NeededTensor {
  Spellings names;
  const List* shape;  // null when unknown; its axes are non-negative integers or Unknown
  bool is_required;
  bool is_repeated;  // its name has an index that comes from a loop
  // Of a piece: the fused tensor that it is a part of in memory, and which of each expert's parts it is.
  Spellings whole{};
  std::size_t part = 0;
};

// Nothing unless every axis is known.
std::optional<Shape> known_shape(const List* shape);

struct NeededTie {
  std::string source;  // names in memory
  std::string alias;
  std::optional<bool> active;  // nullopt when the table does not know what decides it
  std::vector<std::string> flags;
};

// What a model class needs, apart from its tensors.
struct Needs {
  std::string_view config_class;
  std::vector<NeededTie> ties;
  std::vector<std::string> opaque_modules;  // anything of or below these names is taken
  std::vector<std::string> accepted;        // globs of names that are taken
  std::vector<std::string> ignored;         // globs of names that the loader skips
  bool has_swapped_model = false;           // a nested model is not of the usual type
  bool flag_ties_layers = false;            // tie_word_embeddings also decides whether layers share tensors
};

// Receives the tensors one by one, since a large model has a hundred thousand.
class NeedsVisitor {
 public:
  virtual ~NeedsVisitor() = default;
  virtual void begin(std::string_view base_prefix, bool model_has_prefix) = 0;
  virtual void tensor(const NeededTensor& needed) = 0;
  virtual bool is_stored(Spellings names) = 0;
  // Takes a loop's tensors at once, under their first spelling. If it declines, they follow one by one.
  virtual bool takes_series(const Series& /*series*/) { return false; }
};

// Evaluates a class's entry on a config. Throws Undecidable.
Needs list_needs(Release release, std::string_view class_name, const nlohmann::json& config, NeedsVisitor& visitor);

}  // namespace ckpt_doctor::architecture
