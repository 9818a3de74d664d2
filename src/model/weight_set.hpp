#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "model/file_names.hpp"
#include "model/json_file.hpp"
#include "model/weight_file.hpp"

namespace ckpt_doctor {

enum class Layout {
  single,
  indexed,
  loose_shards,  // named -0000i-of-0000N, and in no index
  distributed    // assembled from the files of several ranks
};

struct IndexEntry {
  Name tensor;
  std::uint32_t shard = 0;  // into Index::shards
};

using IndexEntries = std::vector<IndexEntry>;

struct Index {
  JsonFile json;
  Strings shards;
  // An index that agrees with its shards says nothing new, and its digest shows that. So its entries are read only for
  // a finding or a repair, which can throw ReadError.
  Lazy<IndexEntries> entries{IndexEntries()};
  std::optional<std::uint64_t> digest;  // of the entries, as WeightSet::digest gives it
  bool has_metadata = false;
  bool has_dtype_metadata = false;
  std::optional<std::uint64_t> total_size;
  std::string shape_error;  // valid JSON that is no index
};

// Values that a save holds twice, under the name of their tensor. Only the first is consolidated.
using Replica = std::pair<Tensor, Tensor>;

// Of a PEFT run. They belong to the adapter if they were resized, which the base shows.
struct FrozenEmbeddings {
  std::uint64_t rows = 0;  // 0 when there is nothing to decide
  std::vector<Tensor> tensors;
  Strings absent;
  bool has_peft_left_them_out = false;  // of the adapter's file that the run saved
};

// How a trainer's names and layouts differ from those that transformers saves.
struct Dialect {
  std::string name;                       // in rules/data/name_maps.json; empty if no map is needed
  std::shared_ptr<const Json> arguments;  // the trainer's own settings; null if it saved none
  std::string arguments_file;
};

// What a distributed set was assembled from, or why it could not be.
struct Distribution {
  std::string kind;                // "DeepSpeed ZeRO-3"
  std::string folder;              // relative to the checkpoint; empty for the checkpoint itself
  std::string tag;                 // the trainer's name for the step
  std::string tracker = "latest";  // the file that names it
  Strings other_tags;
  std::uint64_t rank_count = 0;
  bool is_deepspeed = false;
  bool is_verls = false;             // which keeps the config that it trained with in huggingface/
  bool is_tag_guessed = false;       // there are several, and no `latest`
  bool are_shapes_inferred = false;  // from the parts, so a lost last rank would not show
  bool is_folder_absent = false;     // the one that `latest` names
  Strings missing_files;
  Strings absent_tensors;      // named by the model, and stored by no rank
  std::string refusal;         // why the ranks cannot be merged
  std::string broken_file;     // when that is the reason
  std::string advice;          // what to do instead
  Strings left_behind;         // stored, and no part of the model: a frozen base, an average, another adapter
  Strings guesses;             // what the choice of tensors takes for granted
  Strings kept_in_float32;     // by a run whose other weights are narrower
  bool lacks_masters = false;  // the float32 weights went with the optimizer's files
  std::optional<DType> training_dtype;
  std::vector<Replica> replicas;
  std::vector<Tensor> distinct_parts;  // of one matrix, by tensor-parallel rank: two that are equal show a copied file
  FrozenEmbeddings frozen_embeddings;
  Dialect dialect;
  std::string adapter_config;  // the text of one that the trainer does not write
  std::string exported_to;     // a subfolder in which the trainer has also put weights that load
  std::string own_library;     // which loads `own_files` as they are
  Strings own_files;
};

// The header entry in which a consolidation records the DeepSpeed tag that it was made from.
inline constexpr std::string_view tag_metadata_key = "ckpt_doctor.tag";

// The files that together could be loaded as one model.
struct WeightSet {
  int id = 0;  // edits name a set by it
  Library library = Library::none;
  Format format = Format::safetensors;
  Layout layout = Layout::single;
  std::string variant;             // "fp16"
  bool is_configured = false;      // config.json names it in `transformers_weights`
  bool is_self_contained = false;  // its files hold its settings and tokenizer too
  bool holds_weights = true;       // and not statistics, which may be zero or not finite
  std::optional<Index> index;
  std::vector<WeightFile> files;  // with an entry for each absent shard
  std::optional<Distribution> distribution;
  bool is_converted = false;  // an edit turned this pickle or distributed set into safetensors, under new names

  // What loaders will find after the repair. Rivals are still paired by `format`, as they lie in the folder.
  [[nodiscard]] Format final_format() const { return is_converted ? Format::safetensors : format; }

  // The file that stands for the set in messages: its index, or else its first.
  [[nodiscard]] const std::string& name() const;
  [[nodiscard]] bool is_pickle() const;  // by content, whatever the names say
  [[nodiscard]] bool is_intact() const;
  [[nodiscard]] std::vector<const Tensor*> tensors() const;
  // A shape in the order in which the tools of the set's format print it.
  [[nodiscard]] Shape listed(const Shape& shape) const {
    return files.at(0).header ? files[0].header->listed(shape) : shape;
  }
  [[nodiscard]] std::uint64_t byte_size() const;
  // The sum of keyed_hash(tensor's name, keyed_hash(file's name)), which no order changes.
  [[nodiscard]] std::uint64_t digest() const;
  // Whether the index lists each tensor in its file, and nothing else. False is not proof of the opposite.
  [[nodiscard]] bool is_listed_by(const Index& listing) const { return listing.digest == digest(); }
  [[nodiscard]] Strings absent_files() const;
  [[nodiscard]] Strings present_files() const;  // the index included

  // Whether a name in the checkpoint, or a path that ends in one, is of a file of this set.
  [[nodiscard]] bool holds_file(std::string_view path) const;

  // The file to name in a finding about some of the set's tensors: the one that holds them all, else name().
  [[nodiscard]] const std::string& home_of(const Strings& tensor_names) const;
};

}  // namespace ckpt_doctor
