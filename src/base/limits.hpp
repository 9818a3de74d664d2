#pragma once

#include <cstdint>
#include <string_view>

// Bounds on what a file can make the tool do. docs/reference/limits.md lists them for users.
namespace ckpt_doctor::limits {

struct Limit {
  std::uint64_t most;
  std::string_view what;

  // Throws a FormatError that names the limit.
  void enforce(std::uint64_t amount) const {
    if (amount > most) refuse();
  }
  [[noreturn]] void refuse() const;
  [[nodiscard]] std::string complaint() const;  // "exceeds the limit of ..."
};

inline constexpr std::uint64_t mebibyte = std::uint64_t{1} << 20U;

inline constexpr Limit config_size{8 * mebibyte, "bytes in a config file"};
inline constexpr Limit settings_size{32'768, "bytes in .ckpt-doctor.toml"};
inline constexpr Limit json_size{100'000'000, "bytes in an index or tokenizer file"};
inline constexpr Limit json_depth{127, "levels of JSON nesting"};
inline constexpr Limit json_string{32 * mebibyte, "bytes in a JSON string"};
inline constexpr Limit json_stretch{4 * mebibyte, "bytes of JSON without a string"};
inline constexpr Limit json_values{6'000'000, "JSON values"};
inline constexpr Limit vocabulary_size{2'000'000, "tokens in a vocabulary"};
inline constexpr Limit added_tokens{500'000, "added tokens"};
inline constexpr Limit tokenizer_settings{200'000, "values in a tokenizer's settings"};
inline constexpr Limit template_size{mebibyte, "bytes in a chat template"};
inline constexpr Limit template_arguments{256, "named arguments in one call of a chat template"};
inline constexpr Limit template_steps{1'000'000, "steps in rendering a chat template"};
inline constexpr Limit template_calls{400, "levels of calls and values in rendering a chat template"};
inline constexpr Limit template_memory{32 * mebibyte, "bytes of memory in rendering a chat template"};
inline constexpr Limit template_output{mebibyte, "bytes in a rendered prompt"};
inline constexpr Limit template_depth{100, "levels of nesting in a chat template"};
inline constexpr Limit front_matter_size{mebibyte, "bytes of front matter"};
inline constexpr Limit quantization_variants{64, "different settings in a quantization config"};
inline constexpr Limit packed_forms{1000, "different dtypes and shapes of quantized modules"};
inline constexpr Limit exclusion_matches{200'000, "pairs of a float module and an entry that might list it"};
inline constexpr Limit adapter_patterns{4096, "entries in a list of patterns of an adapter's config"};
inline constexpr Limit metadata_entries{100'000, "metadata entries"};
inline constexpr Limit tensor_count{600'000, "tensors in one file or index"};
inline constexpr Limit described_tensors{2'000'000, "tensors in the model that it describes"};
inline constexpr Limit tensor_rank{16, "dimensions in a tensor"};
inline constexpr Limit dimension_count{3'000'000, "dimensions in all the tensors of a pickle"};
inline constexpr Limit name_size{4096, "bytes in a tensor's name"};
inline constexpr Limit shard_count{100'000, "shards in an index"};
inline constexpr Limit gguf_header{256 * mebibyte, "bytes in a GGUF header"};
inline constexpr Limit gguf_layers{10'000, "layers"};
inline constexpr Limit zip_entries{610'000, "entries in a zip archive"};
inline constexpr Limit zip_directory_size{100'000'000, "bytes in a zip directory"};
inline constexpr Limit zip_pickles{1000, "pickles in a zip archive"};
inline constexpr Limit pickle_stack{2'000'000, "values on a pickle's stack"};
inline constexpr Limit pickle_size{128 * mebibyte, "bytes in a pickle, not counting tensor data"};
inline constexpr Limit pickle_operations{30'000'000, "pickle operations"};
inline constexpr Limit pickle_memory{384 * mebibyte, "bytes for a pickle and the objects built by it"};
inline constexpr Limit pickle_globals{4096, "distinct globals in a pickle"};
inline constexpr Limit pickle_depth{32, "levels of wrapping around a pickled tensor"};
inline constexpr Limit inflation{200, "times its own size for an archive once inflated, beyond 256 MiB"};
inline constexpr Limit expansion{64, "times a file's data for its tensors written out in full, beyond 256 MiB"};
inline constexpr std::uint64_t free_growth = 256 * mebibyte;  // the allowance of the two limits above
inline constexpr Limit rank_count{100'000, "ranks"};
inline constexpr Limit aliased_pieces{2'000'000, "pieces of tied tensors in a ZeRO checkpoint"};
inline constexpr Limit chunk_pairs{20'000'000, "pairs of a tensor's chunks that share rows"};
inline constexpr Limit tensor_pieces{20'000'000, "pieces of tensors in the rank files of one save"};
inline constexpr Limit trainer_settings{100'000, "values in a trainer's saved arguments"};
inline constexpr Limit nested_files{200'000, "files in the subfolders that are searched for vLLM"};
inline constexpr Limit folder_depth{64, "levels of folders"};
inline constexpr Limit unrelated_files{2000, "unrelated files in a folder"};
inline constexpr Limit unrelated_files_alike{200, "unrelated files with one extension"};
inline constexpr Limit run_text{mebibyte, "bytes in the text for a run"};
inline constexpr Limit probe_line{4 * mebibyte, "bytes in a line of the probe's output"};
inline constexpr Limit probe_output{64 * mebibyte, "bytes of the probe's output"};
inline constexpr Limit probe_items{10'000, "entries in a list of the probe's"};
inline constexpr Limit probe_string{4096, "bytes in a string of the probe's"};
inline constexpr Limit hub_redirects{20, "redirects"};
inline constexpr Limit hub_pages{1000, "pages in a repository's listing"};
inline constexpr Limit hub_entries{200'000, "entries in a repository's listing"};
inline constexpr Limit hub_answer{32 * mebibyte, "bytes in an answer of the Hub's API"};
inline constexpr Limit hub_reads{50'000, "reads of a repository's headers and small files"};
inline constexpr Limit hub_bytes{2048 * mebibyte, "bytes of a repository's headers and small files"};
inline constexpr Limit hub_value_reads{2048, "reads of a repository's values"};
inline constexpr Limit hub_value_bytes{32 * mebibyte, "bytes of a repository's values"};

}  // namespace ckpt_doctor::limits
