#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ckpt_doctor/io/path.hpp"
#include "ckpt_doctor/model/json_file.hpp"
#include "ckpt_doctor/model/weight_set.hpp"

namespace ckpt_doctor {

// Where repairs keep their journals and the originals, below the checkpoint. huggingface_hub never uploads it.
inline constexpr std::string_view store_path = ".cache/huggingface/ckpt-doctor";

struct StoreSummary {
  bool has_unfinished_repair = false;
  bool has_begun_moving = false;  // that repair has a journal, so the folder may be half changed
  std::uint64_t size = 0;
};

// What git is about to commit, under --staged.
struct StagedFacts {
  Strings removed_weights;
  Strings outside_lfs;
};

struct KnownDigest {
  std::string sha256;
  std::string source;            // "its Git LFS pointer"
  bool may_be_outdated = false;  // the file was written after the digest was taken
};

struct Token {
  std::uint64_t id = 0;
  std::string text;
  std::string file;
};

// A folder as the scan found it, with every candidate weight set in it. Edits change a copy in memory.
struct Checkpoint {
  std::string folder;
  std::string lone_file;                      // set when only this file of the folder was asked for
  std::map<std::string, FileStatus> listing;  // each file that was looked at, to notice a change during a repair
  Strings entries;                            // the names in the folder

  std::vector<WeightSet> sets;
  std::vector<WeightFile> other_pickles;  // training state and the like: judged for safety, never changed
  std::vector<JsonFile> json_files;
  std::vector<Token> highest_tokens;  // the tokenizer's added tokens, and the last of its vocabulary

  Strings training_state;                        // files and folders
  Strings optimizer_state;                       // those of them that a resumed run matches with the weights
  std::map<std::string, std::string> unchecked;  // file or folder, and its format
  Strings components;                            // the subfolders that model_index.json or modules.json names
  Strings absent_components;
  std::map<std::string, KnownDigest> digests;
  std::string latest_tag;
  std::string listing_error;
  std::map<std::string, Defect> other_defects;  // of subfolders, tokenizer models and files of unread formats
  Family lone_family = Family::transformers;    // whose file name a lone file's repair gets under --output
  StoreSummary store;
  std::optional<StagedFacts> staged;

  Strings set_aside;                  // files that an edit took out of the model
  Strings only_copies;                // those of them whose values the model does not hold
  std::vector<WeightFile> taken_out;  // the tensors that edits removed, by the file that held them

  [[nodiscard]] std::string path() const { return path_below(folder, lone_file); }
  [[nodiscard]] const JsonFile* json_file(std::string_view name) const;

  // A JSON file's content; an empty object when it is absent or broken.
  [[nodiscard]] const Json& json(std::string_view name) const;
  [[nodiscard]] const Json& config() const { return json("config.json"); }

  [[nodiscard]] bool describes_transformers_model() const;

  [[nodiscard]] bool describes_diffusers_model() const;
  // MLX and AdapterHub call their own settings adapter_config.json too.
  [[nodiscard]] bool describes_peft_adapter() const;
  // Other libraries use the file names of transformers too, with a config of their own kind.
  [[nodiscard]] bool is_of_another_library() const {
    return json_file("config.json") != nullptr && !describes_transformers_model();
  }

  // Whether a config says that weights belong in this folder.
  [[nodiscard]] bool expects_weights() const;

  // A family's sets that compete for the default file names: no variants, and nothing distributed.
  [[nodiscard]] std::vector<const WeightSet*> candidates(Family family) const;
  [[nodiscard]] const WeightSet* find(Family family, Encoding encoding, Layout layout) const;
};

}  // namespace ckpt_doctor
