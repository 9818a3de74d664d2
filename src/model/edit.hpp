#pragma once

#include <map>
#include <optional>
#include <string>
#include <variant>

#include "base/text.hpp"
#include "model/checkpoint.hpp"
#include "model/dtype.hpp"
#include "model/names.hpp"
#include "model/weight_set.hpp"

// A fix is a list of these. They change the model in memory; the planner later derives the files to write.
namespace ckpt_doctor::edit {

// Moves a whole set, with its index, to the backup folder.
struct RemoveSet {
  int set;
  bool is_only_copy = false;  // its values are in no set that stays, which `clean` points out
};

struct RemoveJson {
  std::string file;
};

// Writes a file again from what was read of it, which cures its recoverable defects.
struct Rewrite {
  std::string file;
};

// Turns a pickle set into safetensors. The next four imply it.
struct Convert {
  int set;
};

// Renames tensors in the shards and the index together.
struct Rename {
  int set;
  NewNames names;
};

struct Drop {
  int set;
  Strings names;
  std::string only_from{};  // one file; empty for all
};

// Stores a tensor under its name, in place of any that has it. It may be a renamed copy, or computed from others.
struct Put {
  int set;
  Tensor tensor;
};

// Gives tensors other values, each in the file that holds it. New names go into the last file.
struct Replace {
  int set;
  std::vector<Tensor> tensors;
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
  Library library;
  bool drops_variant = false;
};

// Makes a new set of numbered files. Pickles are written again as safetensors, and stay where they are.
struct Gather {
  int set;
  Library library;
  std::vector<WeightFile> files;
  bool renames = false;  // safetensors files get the usual names too, and not only an index
};

// Deals a set's tensors out to as many safetensors files as it takes to keep each within a size.
struct Reshard {
  int set;
  std::uint64_t largest_file;
};

// Makes a safetensors header say that its tensors are laid out as in PyTorch.
struct DeclarePytorch {
  std::string file;
};

// Adds a file that the folder does not have.
struct CreateFile {
  std::string file;
  std::string text;
};

// Gives a file that is not JSON, such as a template, this text. It need not exist.
struct WriteText {
  std::string file;
  std::string text;
};

// Copies configs, tokenizer files, templates or code from another folder. This one has none of those names.
struct Borrow {
  std::shared_ptr<const Checkpoint> lender;
  Strings files;
};

// Puts a set in the place of the one with its id, or adds it.
struct PutSet {
  int set;
  Shared<WeightSet> content;
};

// Has files that lie beside a lone weight file copied to the output folder with it.
struct TakeAlong {
  Strings files;
};

// Sets the member at a JSON pointer to the JSON text `value`, or removes it when there is none. An absent file is
// created.
struct SetJson {
  std::string file;
  std::string pointer;
  std::optional<std::string> value;
};

// Gives a key of a self-contained file the value that is written here as JSON. The tensors stay as they are.
struct SetKey {
  std::string file;
  std::string key;
  std::string value;
};

}  // namespace ckpt_doctor::edit

namespace ckpt_doctor {

using Edit = std::variant<edit::RemoveSet, edit::RemoveJson, edit::Rewrite, edit::Convert, edit::Rename, edit::Drop,
                          edit::Put, edit::Replace, edit::CreateFile, edit::RebuildIndex, edit::Consolidate,
                          edit::Adopt, edit::Gather, edit::Reshard, edit::DeclarePytorch, edit::TakeAlong,
                          edit::SetJson, edit::SetKey, edit::Borrow, edit::PutSet, edit::WriteText>;

// The set that an edit changes; nothing for an edit that names a file.
inline std::optional<int> set_named_by(const Edit& edit) {
  const auto set_of = [](const auto& change) -> std::optional<int> {
    if constexpr (requires { change.set; }) return change.set;
    return std::nullopt;
  };
  return std::visit(set_of, edit);
}

}  // namespace ckpt_doctor
