#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/path.hpp"
#include "base/shared.hpp"
#include "model/folder.hpp"
#include "model/weight_set.hpp"

namespace ckpt_doctor {

// What the rules judge: a folder's weights and settings, as they were scanned or as edits have left them.
struct Checkpoint {
  Shared<Folder> folder;
  std::vector<WeightSet> sets;  // every candidate for its weights
  // Each of these holds its own settings and tokenizer, as a GGUF file does, so none is a rival of another set.
  std::vector<WeightSet> self_contained;
  std::vector<WeightSet> sets_beside;  // of a lone adapter or projector that is such a set: the others of its folder
  std::map<std::string, Lazy<JsonFile>, std::less<>> json_files;

  [[nodiscard]] std::string path() const { return path_below(folder->path, folder->lone_file); }

  [[nodiscard]] std::vector<const WeightSet*> all_sets() const;  // `sets`, and then the self-contained ones
  [[nodiscard]] bool has(Part part) const;
  [[nodiscard]] bool has_ranks() const;  // whether a set comes from a trainer's rank files
  [[nodiscard]] bool has_gguf() const { return !self_contained.empty() || folder->has_gguf_below; }
  [[nodiscard]] bool has_config(Library library) const { return json_files.contains(config_name(library)); }
  // Whether that config is the library's own. Other tools use the same file names.
  [[nodiscard]] bool describes(Library library) const;
  // Whether a config says that weights belong in this folder.
  [[nodiscard]] bool expects_weights() const;
  [[nodiscard]] bool is_of_another_library() const {
    return (folder->owner || has_config(Library::transformers)) && !describes(Library::transformers);
  }

  // These parse a file on first use.
  [[nodiscard]] const JsonFile* json_file(std::string_view name) const;
  [[nodiscard]] const Json& json(std::string_view name) const;  // an empty object when it is absent or broken
  [[nodiscard]] const Json& config() const { return json(config_name()); }
  [[nodiscard]] const Json& adapter_config() const { return json(config_name(Library::peft)); }
  [[nodiscard]] const Json& tokenizer_config() const { return json(tokenizer_config_name); }
  [[nodiscard]] const RawFile* raw_file(std::string_view name) const;

  // A library's sets that compete for the default file names: no variants, and nothing distributed.
  [[nodiscard]] std::vector<const WeightSet*> candidates(Library library) const;
  [[nodiscard]] const WeightSet* find(Library library, Format format, Layout layout) const;
};

}  // namespace ckpt_doctor
