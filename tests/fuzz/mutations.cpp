#include "fuzz/mutations.hpp"

#include <array>

#include "base/cursor.hpp"
#include "formats/safetensors/safetensors.hpp"
#include "support/state_dict.hpp"

namespace ckpt_doctor::fuzz {
namespace {

constexpr auto telling_values = std::to_array<std::string_view>({"0",
                                                                 "1",
                                                                 "2",
                                                                 "3",
                                                                 "-1",
                                                                 "0.5",
                                                                 "16",
                                                                 "100000",
                                                                 "1000000000",
                                                                 "4294967296",
                                                                 "9223372036854775807",
                                                                 "18446744073709551615",
                                                                 "null",
                                                                 "true",
                                                                 "false",
                                                                 "NaN",
                                                                 "[]",
                                                                 "[0]",
                                                                 "[1]",
                                                                 "{}",
                                                                 "\"\"",
                                                                 "\"BF16\"",
                                                                 "\"U8\"",
                                                                 "\"5.0.0\"",
                                                                 "\"4.30.0\"",
                                                                 "\"model.safetensors\"",
                                                                 "\"pytorch_model.bin\"",
                                                                 "\"config.json\""});

constexpr auto telling_keys = std::to_array<std::string_view>(
    {"\"tie_word_embeddings\"", "\"transformers_weights\"", "\"text_config\"", "\"auto_map\"", "\"layer_types\"",
     "\"quantization_config\"", "\"rope_parameters\"", "\"_class_name\"", "\"rank_pattern\"", "\"__metadata__\""});

constexpr auto telling_prefixes = std::to_array<std::string_view>(
    {"module.", "model.", "lm.", "_orig_mod.", "base_model.model.", "FSDP", "./", "../", "/", "sub/", "."});

// The strings, numbers and bare words.
std::vector<std::string_view> tokens_in(std::string_view text) {
  constexpr std::string_view punctuation = "{}[],: \t\r\n";
  std::vector<std::string_view> tokens;
  for (std::size_t at = text.find_first_not_of(punctuation); at < text.size();) {
    const bool is_string = text[at] == '"';
    const std::size_t end = is_string ? text.find('"', at + 1) : text.find_first_of(punctuation, at);
    if (end == std::string_view::npos) break;
    tokens.push_back(text.substr(at, end - at + (is_string ? 1 : 0)));
    at = text.find_first_not_of(punctuation, at + tokens.back().size());
  }
  return tokens;
}

std::string mutate_json(std::string_view text, Random& random) {
  const std::vector<std::string_view> tokens = tokens_in(text);
  std::string changed(text);
  if (tokens.empty()) return changed;
  const std::string_view token = any_in(tokens, random);
  const auto start = static_cast<std::size_t>(token.data() - text.data());
  const bool is_key = text.substr(start + token.size()).starts_with(':');
  switch (random() % 5) {
    case 0:
      return changed.replace(start, token.size(), any_in(tokens, random));
    case 1:
      return token.starts_with('"') ? changed.insert(start + 1, any_in(telling_prefixes, random)) : changed;
    case 2:
      return is_key ? changed.erase(start, text.find(',', start) + 1 - start) : changed;
    case 3:
      if (!is_key) return changed;
      return changed.insert(start, fmt::format("{}:{},", any_in(telling_keys, random), any_in(telling_values, random)));
    default:
      return is_key ? changed : changed.replace(start, token.size(), any_in(telling_values, random));
  }
}

}  // namespace

std::string mutate_members(std::string_view bytes, Random& random) {
  if (!safetensors::looks_like(bytes))
    return trim(bytes).starts_with('{') ? mutate_json(bytes, random) : std::string(bytes);
  Cursor cursor(bytes, "header");
  const auto size = cursor.read<std::uint64_t>();
  const std::string header = mutate_json(cursor.take(std::min<std::uint64_t>(size, cursor.remaining())), random);
  return testing::safetensors_with_header(header, cursor.take(cursor.remaining()));
}

std::string mutate_below_heading(std::string_view input, Random& random) {
  const std::size_t start = input.find('\n') + 1;
  return std::string(input.substr(0, start)) + mutate_members(input.substr(start), random);
}

}  // namespace ckpt_doctor::fuzz
