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

// Of weight files, in the order of files.json and in which loaders prefer them. Those after `pickle` are
// self-contained.
enum class Format { safetensors, pickle, gguf };

// What a file beside the weights is for.
enum class Part { config, quantization, pipeline, tokenizer, chat_template, generation, processor, code, card };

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

inline constexpr const char* scheduler_config_name = "scheduler_config.json";
inline constexpr const char* trainer_state_name = "trainer_state.json";

inline constexpr const char* tokenizer_name = "tokenizer.json";
inline constexpr const char* tokenizer_config_name = "tokenizer_config.json";
inline constexpr const char* token_map_name = "special_tokens_map.json";
inline constexpr const char* template_name = "chat_template.jinja";
inline constexpr const char* template_folder_name = "additional_chat_templates";
inline constexpr const char* generation_config_name = "generation_config.json";
inline constexpr const char* processor_config_name = "processor_config.json";
inline constexpr const char* preprocessor_config_name = "preprocessor_config.json";

// The format that a file's name promises, if any.
std::optional<Format> format_of_name(std::string_view name);
inline bool is_self_contained_name(std::string_view name) { return format_of_name(name) > Format::pickle; }
// The extension by which loaders choose that format's parser.
const std::string& extension_of(Format format);

// macOS leaves a "._" companion beside each file that it copies to another file system.
inline bool is_mac_companion(std::string_view name) { return name.starts_with("._"); }

struct PartFile {
  enum class Reading { parsed, streamed, raw };  // JSON that is too large to keep as a tree is streamed
  Part part;
  Reading reading;
};

std::optional<PartFile> part_of(std::string_view name);
bool is_file_of(Part part, std::string_view name);
// Whether a file belongs to a part and is not JSON that the scan reads, like tokenizer.model.
bool is_raw_part(std::string_view name);
bool is_streamed_part(std::string_view name);

struct WeightName {
  Library library = Library::none;
  Format format = Format::safetensors;
  std::string variant{};
  bool is_index = false;
  std::uint64_t shard = 0;        // from 1
  std::uint64_t shard_count = 0;  // 0 when it is no shard
};

// The parts of a name such as model-00002-of-00003.gguf.
struct SplitName {
  std::string stem;
  std::uint64_t number = 0;  // from 1
  std::uint64_t count = 0;

  [[nodiscard]] std::string name_of(std::uint64_t part) const;
};
std::optional<SplitName> parse_split_name(std::string_view name);

// Nothing for a name that no loader looks for.
std::optional<WeightName> parse_weight_name(std::string_view name);
std::string format_weight_name(const WeightName& name);

}  // namespace ckpt_doctor
