#include "analysis/loaders/pre_tokenizer.hpp"

#include <boost/locale/utf.hpp>
#include <nlohmann/json.hpp>

#include "base/regex.hpp"
#include "formats/json/json.hpp"

namespace ckpt_doctor {
namespace {

constexpr std::size_t most_steps = 16;

struct Cut {
  std::string pattern;  // each match becomes a piece
  bool keeps_rest = true;
};

std::optional<Cut> cut_of(const Json& step) {
  const auto type = json::find_string(step, "/type");
  if (type == "ByteLevel") {
    constexpr const char* gpt2 = R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
    return Cut{json::find_flag(step, "/use_regex") == false ? "(?!)" : gpt2};
  }
  if (type == "Digits") return Cut{json::find_flag(step, "/individual_digits") == true ? R"(\p{N})" : R"(\p{N}+)"};
  const auto pattern = json::find_string(step, "/pattern/Regex");
  const auto behavior = json::find_string(step, "/behavior");
  if (type != "Split" || !pattern) return std::nullopt;
  if (behavior == "Removed" && json::find_flag(step, "/invert") == true) return Cut{*pattern, false};
  return behavior == "Isolated" ? std::optional(Cut{*pattern}) : std::nullopt;
}

std::optional<Strings> apply_cut(const Cut& cut, const Strings& pieces) {
  Regex regex(cut.pattern, Regex::Text::unicode);
  Strings finer;
  for (const std::string& piece : pieces) {
    for (std::size_t at = 0; at < piece.size();) {
      const auto match = regex.find(piece, at);
      if (!match) return std::nullopt;
      const std::size_t start = match->empty() ? piece.size() : static_cast<std::size_t>(match->data() - piece.data());
      if (start > at && cut.keeps_rest) finer.push_back(piece.substr(at, start - at));
      if (!match->empty()) finer.emplace_back(*match);
      at = start + match->size();
    }
  }
  return finer;
}

// A byte-level vocabulary spells the bytes that Latin-1 cannot print as the letters from U+0100 on.
void append_byte(unsigned byte, std::string& token) {
  constexpr unsigned soft_hyphen = 0xAD;
  const unsigned point = byte <= ' '                    ? 0x100 + byte
                         : byte >= 0x7F && byte <= 0xA0 ? 0x121 + byte - 0x7F
                         : byte == soft_hyphen          ? 0x143
                                                        : byte;
  boost::locale::utf::utf_traits<char>::encode(point, std::back_inserter(token));
}

}  // namespace

std::vector<const Json*> steps_of(const Json* stage) {
  if (stage == nullptr) return {};
  if (json::find_string(*stage, "/type") != "Sequence") return {stage};
  std::vector<const Json*> steps;
  for (const char* pointer : {"/pretokenizers", "/processors", "/decoders"}) {
    const Json* list = json::find(*stage, pointer);
    if (list == nullptr || !list->is_array()) continue;
    for (const Json& item : *list) std::ranges::copy(steps_of(&item), std::back_inserter(steps));
  }
  return steps;
}

bool has_step(const Json* stage, std::string_view type) {
  return std::ranges::any_of(steps_of(stage),
                             [&](const Json* step) { return json::find_string(*step, "/type") == type; });
}

std::string prepend_scheme_in(const Json& pipeline) {
  if (json::find_string(pipeline, "/normalizer/normalizers/0/type") == "Prepend") return "always";
  for (const Json* step : steps_of(json::find(pipeline, "/pre_tokenizer"))) {
    if (const auto scheme = json::find_string(*step, "/prepend_scheme")) return *scheme;
  }
  return "";
}

std::optional<Strings> pre_tokenize(const Json& pre_tokenizer, const std::string& text) {
  const std::vector<const Json*> steps = steps_of(&pre_tokenizer);
  if (steps.size() > most_steps) return std::nullopt;
  std::optional<Strings> pieces = Strings{text};
  for (const Json* step : steps) {
    const auto cut = cut_of(*step);
    pieces = cut && pieces ? apply_cut(*cut, *pieces) : std::nullopt;
  }
  return pieces;
}

std::set<std::uint64_t> tokens_within(const Strings& pieces, const Vocabulary& vocabulary) {
  std::set<std::uint64_t> ids;
  for (const std::string& piece : pieces) {
    for (std::size_t start = 0; start < piece.size(); ++start) {
      std::string token;
      for (const char byte : piece.substr(start)) {
        append_byte(static_cast<unsigned char>(byte), token);
        if (const auto id = vocabulary.id_of(token)) ids.insert(*id);
      }
    }
  }
  return ids;
}

}  // namespace ckpt_doctor
