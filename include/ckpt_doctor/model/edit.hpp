#pragma once

#include <map>
#include <optional>
#include <string>
#include <variant>

#include "ckpt_doctor/io/text.hpp"
#include "ckpt_doctor/model/dtype.hpp"
#include "ckpt_doctor/model/weight_set.hpp"

// A fix is a list of these. They change the model in memory; the planner later derives the files to write.
namespace ckpt_doctor::edit {

// Takes a whole set, with its index, out of the folder.
struct SetAside {
  int set;
  bool is_only_copy = false;  // its values are in no set that stays, which `clean` points out
};

struct SetAsideJson {
  std::string file;
};

// Writes a file again from what was read of it, which cures its recoverable defects.
struct Rewrite {
  std::string file;
};

// Turns a pickle set into safetensors. The next three imply it.
struct Convert {
  int set;
};

// Renames tensors in the shards and the index together.
struct Rename {
  int set;
  std::map<std::string, std::string> names;
};

struct Drop {
  int set;
  Strings names;
  std::string only_from{};  // one file; empty for all
};

// Stores a tensor under a second name.
struct Duplicate {
  int set;
  std::string source;
  std::string name;
};

// Makes the index say exactly what the shards hold. A set without one gets it, or takes over that of `stale_set`.
struct RebuildIndex {
  int set;
  std::optional<int> stale_set{};
};

// Makes a distributed set the folder's weights.
struct Consolidate {
  int set;
  std::optional<DType> dtype;
  Strings uncast{};  // these keep the dtype that they are stored in
};

// Gives a set the safetensors file names that a library looks for. An adapter's shards become one file.
struct Adopt {
  int set;
  Family family;
};

// Makes a safetensors header say that its tensors are laid out as in PyTorch.
struct DeclarePytorch {
  std::string file;
};

// Sets the member at a JSON pointer to the JSON text `value`, or removes it when there is none.
struct SetJson {
  std::string file;
  std::string pointer;
  std::optional<std::string> value;
};

}  // namespace ckpt_doctor::edit

namespace ckpt_doctor {

using Edit = std::variant<edit::SetAside, edit::SetAsideJson, edit::Rewrite, edit::Convert, edit::Rename, edit::Drop,
                          edit::Duplicate, edit::RebuildIndex, edit::Consolidate, edit::Adopt, edit::DeclarePytorch,
                          edit::SetJson>;

}  // namespace ckpt_doctor
