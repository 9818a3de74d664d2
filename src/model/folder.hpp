#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/lazy.hpp"
#include "model/file_names.hpp"
#include "model/json_file.hpp"
#include "model/raw_file.hpp"

namespace ckpt_doctor {

// Where repairs keep their journals and the originals, below the checkpoint. huggingface_hub never uploads it.
inline constexpr std::string_view backup_path = ".cache/huggingface/ckpt-doctor";

struct BackupSummary {
  bool has_unfinished_repair = false;
  bool has_begun_moving = false;  // that repair has a journal, so the folder may be half changed
  std::uint64_t size = 0;
};

// What the end of trainer_state.json shows.
struct TrainerLog {
  bool is_cut = false;
  std::string divergence;  // "a loss of NaN", if the last logged step shows one
  std::optional<std::uint64_t> step;
};

struct TrainingState {
  Strings names;            // of files and folders
  Strings optimizer_names;  // those of them that a resumed run matches with the weights
  std::string latest_tag;   // DeepSpeed's
  std::optional<TrainerLog> log;
};

// A subfolder that a pipeline names.
struct ComponentFolder {
  Strings entries;
  std::optional<Lazy<JsonFile>> config;  // of a model or a scheduler

  [[nodiscard]] bool has_weights() const { return std::any_of(entries.begin(), entries.end(), parse_weight_name); }
};

// A library that saved the folder's weights, and loads them by rules of its own.
struct OtherLibrary {
  std::string name;
  Strings files;
  std::string help;                 // how to get a model for transformers
  bool builds_from_config = false;  // it has transformers build the class in config.json, and fills that
  bool is_for_component = false;    // the folder is one part of a model
};

// The files in a folder's subfolders, at any depth.
struct NestedFiles {
  Strings paths;
  std::string failure;  // a clause, if they are not all
};

struct Checkpoint;

// Numbered files under names that no library looks for, each with other tensors.
struct ShardSeries {
  std::vector<WeightFile> files;
  bool has_gap = false;

  [[nodiscard]] bool holds_file(std::string_view path) const {
    return std::ranges::count(files, path.substr(path.rfind('/') + 1), &WeightFile::name) > 0;
  }
};

// What the scan found in a folder, besides the parts that edits can change.
struct Folder {
  std::string path;
  std::string resolved_path;
  Strings entries;
  std::string listing_error;
  std::map<std::string, FileStatus> listing;  // each file that was looked at, to notice a change during a repair
  std::map<std::string, KnownDigest> digests;
  std::map<std::string, std::string> unread_files;  // or folders, each with its format
  std::map<std::string, Defect> other_defects;      // of subfolders, and of files that are not parsed
  std::uint64_t unopened_count = 0;                 // of unrelated files
  std::optional<StagedFacts> staged;
  BackupSummary backups;

  std::string lone_file;                         // set when only this file of the folder was asked for
  Library lone_library = Library::transformers;  // whose file name that file's repair gets under --output
  std::optional<Lazy<JsonFile>> config_beside;   // that library's, which need not describe that file
  std::string shard_beside;  // a file that is numbered like that one, and seems to hold another part of its model

  std::map<std::string, Lazy<RawFile>, std::less<>> raw_files;
  TrainingState training;
  std::vector<ShardSeries> shard_series;
  std::vector<WeightFile> other_pickles;  // training state and the like: judged for safety, never changed
  Lazy<NestedFiles> nested{NestedFiles()};
  bool has_gguf_below = false;  // in a subfolder, which is a checkpoint of its own
  Strings components;           // the subfolders that a pipeline names
  Strings absent_components;
  std::map<std::string, ComponentFolder> component_folders;  // of those that are there and can be listed
  bool is_component = false;  // of a pipeline in the folder above, which holds its tokenizer and processor
  std::optional<OtherLibrary> owner;
  // The config and tokenizer that belong to the rank files, where the trainer keeps them in another folder.
  std::shared_ptr<const Checkpoint> companion;
  bool is_part_of_save = false;          // in the folder above: one of Megatron's ranks, or verl's settings
  bool is_unwritten_step = false;        // the last of Trainer's numbered folders, with nothing of a checkpoint in it
  std::optional<Lazy<JsonFile>> params;  // Meta's and Mistral's params.json
};

}  // namespace ckpt_doctor
