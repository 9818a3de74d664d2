#include "ckpt_doctor/model/file_names.hpp"

#include <array>

#include "ckpt_doctor/io/limits.hpp"

namespace ckpt_doctor {
namespace {

struct Stem {
  Family family;
  Encoding encoding;
  std::string_view stem;
  std::string_view extension;
};

constexpr std::array<Stem, 7> weight_stems{{
    {Family::transformers, Encoding::safetensors, "model", ".safetensors"},
    {Family::transformers, Encoding::pickle, "pytorch_model", ".bin"},
    {Family::adapter, Encoding::safetensors, "adapter_model", ".safetensors"},
    {Family::adapter, Encoding::pickle, "adapter_model", ".bin"},
    {Family::diffusers, Encoding::safetensors, "diffusion_pytorch_model", ".safetensors"},
    {Family::diffusers, Encoding::pickle, "diffusion_pytorch_model", ".bin"},
    {Family::mistral, Encoding::safetensors, "consolidated", ".safetensors"},
}};

bool strip_suffix(std::string_view& text, std::string_view suffix) {
  if (!text.ends_with(suffix)) return false;
  text.remove_suffix(suffix.size());
  return true;
}

// What stands between the stem and the extension: "", ".fp16", "-00001-of-00003" or ".fp16-00001-of-00003".
std::optional<WeightName> parse_middle(std::string_view middle, WeightName name) {
  const auto parts = split(middle, '-');
  if (parts.size() >= 4 && parts[parts.size() - 2] == "of") {
    const auto shard = parse_number(parts[parts.size() - 3]);
    const auto count = parse_number(parts.back());
    if (!shard || !count || *count == 0 || *count > limits::shard_count.most) return std::nullopt;
    name.shard = *shard;
    name.shard_count = *count;
    middle.remove_suffix(parts[parts.size() - 3].size() + parts.back().size() + std::string_view("--of-").size());
  }
  if (middle.empty()) return name;
  if (!middle.starts_with('.') || middle.size() == 1) return std::nullopt;
  name.variant = middle.substr(1);
  return name;
}

// What follows the stem in an index's name. The variant stands after ".index", or in older diffusers before it.
std::optional<WeightName> parse_index(std::string_view rest, std::string_view extension, WeightName name) {
  if (!rest.starts_with(extension)) return std::nullopt;
  rest.remove_prefix(extension.size());
  name.is_index = true;
  if (rest.starts_with(".index")) return parse_middle(rest.substr(std::string_view(".index").size()), name);
  return strip_suffix(rest, ".index") ? parse_middle(rest, name) : std::nullopt;
}

}  // namespace

std::optional<WeightName> parse_weight_name(std::string_view name) {
  for (const Stem& known : weight_stems) {
    if (!name.starts_with(known.stem)) continue;
    std::string_view rest = name.substr(known.stem.size());
    const WeightName parsed{known.family, known.encoding};
    if (strip_suffix(rest, known.extension)) return parse_middle(rest, parsed);
    if (!strip_suffix(rest, ".json")) continue;
    if (auto index = parse_index(rest, known.extension, parsed)) return index;
  }
  return std::nullopt;
}

std::string format_weight_name(const WeightName& name) {
  const auto* known = std::find_if(weight_stems.begin(), weight_stems.end(), [&](const Stem& stem) {
    return stem.family == name.family && stem.encoding == name.encoding;
  });
  const Stem& stem = known != weight_stems.end() ? *known : weight_stems[0];
  const std::string variant = name.variant.empty() ? "" : "." + name.variant;
  if (name.is_index) return fmt::format("{}{}.index{}.json", stem.stem, stem.extension, variant);
  const std::string shard = name.shard_count == 0 ? "" : fmt::format("-{:05}-of-{:05}", name.shard, name.shard_count);
  return fmt::format("{}{}{}{}", stem.stem, variant, shard, stem.extension);
}

}  // namespace ckpt_doctor
