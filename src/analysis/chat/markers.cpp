#include "analysis/chat/markers.hpp"

#include "analysis/loaders/chat_templates.hpp"
#include "analysis/loaders/name_tables.hpp"
#include "analysis/loaders/text_table.hpp"

namespace ckpt_doctor::chat {
namespace {

constexpr std::size_t longest_marker = 48;
constexpr std::size_t most_markers = 256;

std::string_view marker_at(std::string_view rest, const TokenTexts& tokens) {
  for (const auto& [name, text] : tokens) {
    if (!text.empty() && rest.starts_with(text)) return rest.substr(0, text.size());
  }
  if (rest[0] != '<' && rest[0] != '[') return "";
  const std::size_t end = rest.substr(0, longest_marker).find_first_of("<>[] \t\r\n", 1);
  return end != std::string_view::npos && end > 1 && rest[end] == (rest[0] == '<' ? '>' : ']') ? rest.substr(0, end + 1)
                                                                                               : "";
}

}  // namespace

std::vector<std::string_view> markers_in(std::string_view text, const TokenTexts& tokens) {
  std::vector<std::string_view> found;
  while (!text.empty() && found.size() < most_markers) {
    const std::string_view marker = marker_at(text, tokens);
    if (!marker.empty()) found.push_back(marker);
    text.remove_prefix(std::max<std::size_t>(marker.size(), 1));
  }
  return found;
}

Strings all_markers(const Prompts& prompts) {
  Strings markers;
  const auto add_from = [&](std::string_view text) {
    for (const std::string_view marker : markers_in(text)) {
      if (markers.size() < most_markers && !contains(markers, marker)) markers.emplace_back(marker);
    }
  };
  if (const std::string* prompt = prompts.text_of(Conversation::several)) add_from(*prompt);
  for (const jinja::Lexeme& lexeme : prompts.parsed.lexemes) {
    if (lexeme.kind == jinja::Lexeme::Kind::text || lexeme.kind == jinja::Lexeme::Kind::string) add_from(lexeme.value);
  }
  return markers;
}

Strings Endings::of_answer(const Tokenizer& tokenizer) const {
  const SpecialToken* eos = tokenizer.special("eos_token");
  const auto is_end = [&](const std::string& marker) {
    return is_turn_end(marker) || (eos != nullptr && marker == eos->text);
  };
  // Some templates close an answer only once the next turn begins, and some add an EOS only to the whole conversation.
  const auto end = std::ranges::find_if(of_last, is_end);
  const bool is_only_last = end != of_last.end() && !is_turn_end(*end) && !contains(between, *end) &&
                            std::ranges::any_of(between, is_turn_end);
  Strings markers = of_last.empty() || is_only_last ? between : of_last;
  if (const auto first = std::ranges::find_if(markers, is_end); first != markers.end())
    markers.erase(first + 1, markers.end());
  return markers;
}

Endings endings_of(const Model& model) {
  const std::vector<TemplateCopy> copies = model.templates();
  const TemplateCopy* used = default_template(copies);
  if (used == nullptr) return {};
  TokenTexts tokens = tokens_of(model);
  const auto prompts = prompts_of(used->text, tokens);
  // A stop token need not be spelled like a marker.
  for (const std::uint64_t id : model.stops().value_or(Stops()).ids) {
    if (tokens.size() < most_markers) tokens[std::to_string(id)] = model.tokenizer().text_of(id).value_or("");
  }
  const auto last = prompts->between(Conversation::answered, turns[1]);
  if (!last || prompts->quotes_the_chat()) return {};
  const auto markers_of = [&](std::string_view text) {
    return transformed(markers_in(text, tokens), [](std::string_view marker) { return std::string(marker); });
  };
  return {true, markers_of(*last),
          markers_of(prompts->between(Conversation::several, turns[1], turns[2]).value_or(*last))};
}

bool stops_after_answer(const Endings& endings, const Tokenizer& tokenizer, const std::vector<std::uint64_t>& stops) {
  const auto is_stop = [&](const std::string& marker) {
    return contains(stops, tokenizer.id_of(marker).value_or(UINT64_MAX));
  };
  // A model that was trained on every turn writes what follows each of its answers.
  return std::ranges::any_of(endings.of_answer(tokenizer), is_stop) ||
         std::ranges::any_of(endings.between, [&](const std::string& marker) {
           return is_stop(marker) && (contains(endings.of_last, marker) || !turn_end_in(endings, tokenizer));
         });
}

std::optional<std::string> turn_end_in(const Endings& endings, const Tokenizer& tokenizer) {
  const Strings markers = endings.of_answer(tokenizer);
  const bool has_one = !markers.empty() && is_turn_end(markers.back()) && tokenizer.id_of(markers.back());
  return has_one ? std::optional(markers.back()) : std::nullopt;
}

bool is_available(const jinja::Use& use) {
  return use.kind != jinja::Use::Kind::other_template &&
         is_listed(Release::v5_27, use.kind == jinja::Use::Kind::filter ? "filters" : "tests", use.name);
}

bool is_turn_end(std::string_view token) { return name_tables().turn_ends.match(lower_case(token)); }

}  // namespace ckpt_doctor::chat
