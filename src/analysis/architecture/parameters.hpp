#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analysis/architecture/audit.hpp"
#include "analysis/architecture/needs.hpp"
#include "base/text.hpp"

namespace ckpt_doctor::architecture {

// A tensor of a model in memory, and where a checkpoint has it.
struct Parameter {
  Strings names;  // every spelling; the last is the one in memory
  Shape shape;    // empty when it is not known
  bool is_required = false;
  std::optional<std::size_t> stored{};
  std::string name_on_disk{};  // as this class would save it, in the spelling that the checkpoint has
  // Of fused experts that are stored one by one: for each part, in the order of its rows, the parameter of each expert.
  std::vector<std::vector<std::size_t>> parts{};
  bool is_part = false;
};

struct Parameters {
  std::vector<Parameter> all;  // in the order of their modules
  std::vector<NeededTie> ties;
  Strings opaque_modules;  // of which only the stored tensors are listed
};

// Throws Undecidable.
Parameters list_parameters(Release release, std::string_view class_name, const nlohmann::json& config,
                           const StoredTensors& tensors);

}  // namespace ckpt_doctor::architecture
