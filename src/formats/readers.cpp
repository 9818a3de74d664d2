#include "formats/readers.hpp"

#include <array>

#include "base/executor.hpp"
#include "formats/gguf/gguf.hpp"
#include "formats/gguf/model.hpp"
#include "formats/identify.hpp"
#include "formats/json/json.hpp"
#include "formats/safetensors/safetensors.hpp"
#include "formats/tokenizer/tokenizer.hpp"
#include "formats/tokenizer/vocabularies.hpp"
#include "formats/torch/state_dict.hpp"

namespace ckpt_doctor {
namespace {

struct WeightReader {
  Format format;
  std::string_view what;
  bool (*recognises)(Content);
  void (*read)(WeightFile&, std::string_view start);
};

void read_safetensors(WeightFile& file, std::string_view start) {
  file.container = Container::safetensors;
  safetensors::read(file, start);
}

void read_pickle(WeightFile& file, std::string_view /*start*/) {
  const ParsingPermit permit;
  read_state_dict(file);
}

constexpr std::array<WeightReader, 2> weight_readers{{
    {Format::safetensors, "a safetensors file", [](Content content) { return content == Content::safetensors; },
     read_safetensors},
    {Format::pickle, "a torch pickle",
     [](Content content) { return content == Content::zip || content == Content::pickle; }, read_pickle},
}};

// Loaders choose the parser by the extension, so the right content under another format's fails to load.
void note_wrong_name(WeightFile& file, const WeightReader& used) {
  const auto is_promised = [&](const WeightReader& other) {
    return &other != &used && file.name.ends_with(extension_of(other.format));
  };
  if (std::none_of(weight_readers.begin(), weight_readers.end(), is_promised)) return;
  const bool is_plain = !file.pickle || (file.pickle->opaque.empty() && file.pickle->nested_under.empty());
  file.defects.push_back({Defect::Kind::malformed, fmt::format("is {} under the wrong name", used.what), {}, is_plain});
}

void read_without_signature(WeightFile& file, std::string_view start) {
  const auto stub = identify_stub(start, file.file->size(), false);
  if (!file.name.ends_with(extension_of(Format::safetensors))) {
    read_pickle(file, start);  // a pickle of protocol 0 is text, and may run code like any other
  } else if (!stub) {
    read_safetensors(file, start);  // for its account of what is wrong
  }
  if (stub && !(file.pickle && file.defects.empty())) file.defects = {*stub};
  if (file.pickle && file.pickle->globals.empty() && !file.defects.empty()) file.pickle.reset();
}

}  // namespace

void read_weight_file(WeightFile& file) {
  const std::string start = file.file->peek(0, identifying_size);
  for (const WeightReader& reader : weight_readers) {
    if (!reader.recognises(identify(start))) continue;
    reader.read(file, start);
    return note_wrong_name(file, reader);
  }
  read_without_signature(file, start);
}

std::span<const SelfContainedFormat> self_contained_formats() {
  static constexpr std::array formats{
      SelfContainedFormat{Format::gguf, gguf::signature, gguf::read, gguf::first_part, gguf::group, gguf::model_of},
  };
  return formats;
}

std::unique_ptr<const Model> model_of(const WeightSet& self_contained) {
  return std::ranges::find(self_contained_formats(), self_contained.format, &SelfContainedFormat::format)
      ->model_of(self_contained);
}

std::optional<Format> format_of_content(const WeightFile& file) {
  if (file.pickle) return Format::pickle;
  return file.container == Container::safetensors ? std::optional(Format::safetensors) : std::nullopt;
}

void parse_json_part(JsonFile& file) { is_streamed_part(file.name) ? parse_tokenizer(file) : json::parse(file); }

void parse_raw_part(std::string_view name, RawFile& file) {
  std::optional<Vocabulary> vocabulary;
  if (name == "vocab.txt") vocabulary = parse_word_list(file.bytes.view());
  if (name.ends_with(".model")) vocabulary = parse_sentencepiece(file.bytes.view());
  if (vocabulary) file.vocabulary = std::make_shared<const Vocabulary>(std::move(*vocabulary));
}

}  // namespace ckpt_doctor
