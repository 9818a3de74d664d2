#include "analysis/chat/markers.hpp"

#include "analysis/loaders/name_tables.hpp"

namespace ckpt_doctor::rules {
namespace {

constexpr std::size_t longest_marker = 48;
constexpr std::size_t most_markers = 256;

// Each `<...>` and `[...]` without white space.
std::vector<std::string_view> bracketed_in(std::string_view text) {
  std::vector<std::string_view> found;
  for (std::size_t at = text.find_first_of("<["); at != std::string_view::npos; at = text.find_first_of("<[", at + 1)) {
    const std::string_view rest = text.substr(at, longest_marker);
    const std::size_t end = rest.find_first_of("<>[] \t\r\n", 1);
    if (end != std::string_view::npos && end > 1 && rest[end] == (rest[0] == '<' ? '>' : ']'))
      found.push_back(rest.substr(0, end + 1));
  }
  return found;
}

void add_once(Strings& markers, std::string_view marker) {
  if (markers.size() < most_markers && !contains(markers, marker)) markers.emplace_back(marker);
}

// Follows whose message the source is about, by the role that it named last.
class Speaker {
 public:
  void read(const jinja::Lexeme& lexeme) {
    if (lexeme.is("for")) role_ = Role::any;
    if (lexeme.is("else") && follows_tag_start_) role_ = role_ == Role::assistant ? Role::other : Role::any;
    if (lexeme.kind == jinja::Lexeme::Kind::string && is_one_of(lexeme.value, {"assistant", "user", "system"}))
      role_ = (lexeme.value == "assistant") != is_negated_ ? Role::assistant : Role::other;
    if (lexeme.is("endif")) role_ = Role::any;
    is_negated_ = lexeme.is("!=");
    follows_tag_start_ = lexeme.kind == jinja::Lexeme::Kind::tag_start;
  }
  [[nodiscard]] bool may_be_assistant() const { return role_ != Role::other; }

 private:
  enum class Role { any, assistant, other };
  Role role_ = Role::any;
  bool is_negated_ = false;
  bool follows_tag_start_ = false;
};

}  // namespace

Markers markers_in(const jinja::Template& parsed) {
  using Kind = jinja::Lexeme::Kind;
  Markers markers;
  Speaker speaker;
  bool follows_content = false;
  bool follows_answer = false;
  bool is_closing = false;
  for (const jinja::Lexeme& lexeme : parsed.lexemes) {
    speaker.read(lexeme);
    // A variable named `content` is not printed where it is assigned.
    const bool is_assigned = lexeme.is("=") && (&lexeme - 1)->value.ends_with("content");
    if (is_assigned || lexeme.is("elif") || lexeme.is("else") || lexeme.is("for") || lexeme.is("endfor"))
      is_closing = false;
    follows_answer = follows_answer && speaker.may_be_assistant();
    if (lexeme.is("eos_token")) {
      if (is_closing) add_once(markers.closing, lexeme.value);
      markers.ends_with_eos = std::exchange(follows_content, false) || markers.ends_with_eos;
      if (std::exchange(follows_answer, false)) add_once(markers.after_answer, lexeme.value);
    }
    if (lexeme.kind != Kind::text && lexeme.value.ends_with("content")) {
      follows_content = is_closing = true;
      follows_answer = speaker.may_be_assistant();
    }
    if (lexeme.kind != Kind::text && lexeme.kind != Kind::string) continue;
    for (const std::string_view marker : bracketed_in(lexeme.value)) {
      add_once(markers.all, marker);
      if (is_closing) add_once(markers.closing, marker);
      if (std::exchange(follows_content, false)) add_once(markers.after_content, marker);
      // Markers for thoughts and tool calls may come before the end.
      if (follows_answer) add_once(markers.after_answer, marker);
      follows_answer = follows_answer && !is_turn_end(marker);
    }
  }
  return markers;
}

Markers markers_in(std::string_view source) {
  Markers markers;
  defect_while([&] { markers = markers_in(jinja::parse(source)); });
  return markers;
}

std::optional<std::string> turn_end_outside(const std::vector<std::uint64_t>& stops, const Tokenizer& tokenizer,
                                            std::string_view source) {
  const Markers markers = markers_in(source);
  const auto is_stop = [&](const std::optional<std::uint64_t>& id) { return id && contains(stops, *id); };
  const auto stops_there = [&](const std::string& marker) { return is_stop(tokenizer.id_of(marker)); };
  if ((markers.ends_with_eos && is_stop(tokenizer.special_id("eos_token"))) ||
      std::ranges::any_of(markers.after_content, stops_there))
    return std::nullopt;
  std::optional<std::string> first;
  for (const Strings& candidates : {markers.after_content, markers.all}) {
    for (const std::string& marker : candidates) {
      if (!is_turn_end(marker) || !tokenizer.id_of(marker)) continue;
      if (stops_there(marker)) return std::nullopt;
      if (!first) first = marker;
    }
  }
  return first;
}

std::optional<std::string> token_after_content(const std::vector<std::uint64_t>& stops, const Tokenizer& tokenizer,
                                               std::string_view source) {
  const Markers markers = markers_in(source);
  const auto is_stop = [&](const std::string& marker) {
    return contains(stops, tokenizer.id_of(marker).value_or(UINT64_MAX));
  };
  if (markers.after_content.empty() || has(source, "eos_token") ||
      has(source, tokenizer.text_of(stops.at(0)).value_or("")) || std::ranges::any_of(markers.all, is_stop))
    return std::nullopt;
  // The marker that opens the answer would stop it at once.
  const std::string_view prompt = source.substr(std::min(source.rfind("add_generation_prompt"), source.size()));
  const std::string& last = markers.after_content.back();
  return looks_special(last) && !has(prompt, last) && tokenizer.id_of(last) ? std::optional(last) : std::nullopt;
}

std::vector<std::uint64_t> answer_ends(const Tokenizer& tokenizer, std::string_view source) {
  std::vector<std::uint64_t> ids;
  for (const std::string& marker : markers_in(source).after_answer) {
    if (const auto id = marker == "eos_token" ? tokenizer.special_id(marker) : tokenizer.id_of(marker))
      ids.push_back(*id);
  }
  return ids;
}

bool is_available(const jinja::Use& use) {
  return use.kind != jinja::Use::Kind::other_template &&
         is_listed(Release::v5_27, use.kind == jinja::Use::Kind::filter ? "filters" : "tests", use.name);
}

bool is_turn_end(std::string_view token) { return name_tables().turn_ends.match(lower_case(token)); }

}  // namespace ckpt_doctor::rules
