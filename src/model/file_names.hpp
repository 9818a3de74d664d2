#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/text.hpp"

namespace ckpt_doctor {

// The names under which the libraries save a model, from rules/data/files.json.

// Whose names a weight set bears. `none` is any other name, which no loader finds by itself.
enum class Library { transformers, peft, diffusers, mistral, none };
inline constexpr std::array all_libraries{Library::transformers, Library::peft, Library::diffusers, Library::mistral,
                                          Library::none};

// Of weight files, in the order in which loaders prefer them.
enum class Format { safetensors, pickle };

// What a file beside the weights is for.
enum class Part { config, pipeline, tokenizer, chat_template, generation, processor };

struct LibraryInfo {
  std::string id;  // in the tables
  std::string name;
  std::string config;   // the file that describes the model
  Strings config_keys;  // any of which shows that the file is this library's
  Strings stems;        // of its weight files, by Format; empty for a format that it does not use
};

const LibraryInfo& info(Library library);  // not for Library::none
inline const std::string& config_name(Library library = Library::transformers) { return info(library).config; }

inline constexpr std::string_view pipeline_index_name = "model_index.json";  // of diffusers
inline constexpr std::string_view module_list_name = "modules.json";         // of sentence-transformers

// The format that a file's name promises, if any.
std::optional<Format> format_of_name(std::string_view name);
// The extension by which loaders choose that format's parser.
const std::string& extension_of(Format format);

struct PartFile {
  enum class Reading { parsed, streamed, unread };  // JSON that is too large to keep as a tree is streamed
  Part part;
  Reading reading;
};

std::optional<PartFile> part_of(std::string_view name);
// Whether a file belongs to a part and is not JSON that the scan reads, like tokenizer.model.
bool is_unread_part(std::string_view name);

struct WeightName {
  Library library = Library::none;
  Format format = Format::safetensors;
  std::string variant{};
  bool is_index = false;
  std::uint64_t shard = 0;        // from 1
  std::uint64_t shard_count = 0;  // 0 when it is no shard
};

// Nothing for a name that no loader looks for.
std::optional<WeightName> parse_weight_name(std::string_view name);
std::string format_weight_name(const WeightName& name);

}  // namespace ckpt_doctor
