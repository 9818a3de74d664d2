#include "formats/json/json_edit.hpp"

#include <nlohmann/json.hpp>
#include <vector>

#include "formats/json/json.hpp"
#include "formats/json/python_json.hpp"

namespace ckpt_doctor::json {
namespace {

constexpr std::string_view json_blanks = " \t\r\n";

struct MemberSpan {
  std::size_t lead = 0;  // just past the brace or comma before it
  std::size_t key = 0;
  std::size_t key_end = 0;
  std::size_t value = 0;
  std::size_t end = 0;
};

std::size_t end_of_string(std::string_view text, std::size_t at) {
  for (++at; text.at(at) != '"';) at += text[at] == '\\' ? 2U : 1U;
  return at + 1;
}

std::size_t end_of_value(std::string_view text, std::size_t at) {
  if (!has("\"{[", text.substr(at, 1))) return text.find_first_of(",} \t\r\n", at);
  std::size_t depth = 0;
  do {
    const char letter = text.at(at);
    if (letter == '{' || letter == '[') ++depth;
    if (letter == '}' || letter == ']') --depth;
    at = letter == '"' ? end_of_string(text, at) : at + 1;
  } while (depth > 0);
  return at;
}

std::vector<MemberSpan> members_of(std::string_view text) {
  std::vector<MemberSpan> members;
  for (std::size_t separator = text.find('{'); text.at(separator) != '}';) {
    MemberSpan member;
    member.lead = separator + 1;
    member.key = text.find_first_not_of(json_blanks, member.lead);
    if (text.at(member.key) == '}') break;
    member.key_end = end_of_string(text, member.key);
    member.value = text.find_first_not_of(json_blanks, text.find(':', member.key_end) + 1);
    member.end = end_of_value(text, member.value);
    members.push_back(member);
    separator = text.find_first_not_of(json_blanks, member.end);
  }
  return members;
}

std::string key_text(std::string_view text, const MemberSpan& member) {
  const std::string_view literal = text.substr(member.key, member.key_end - member.key);
  if (!has(literal, "\\")) return std::string(literal.substr(1, literal.size() - 2));
  return Json::parse(made_strict(literal).value_or(std::string(literal))).get<std::string>();
}

std::string spliced(std::string_view text, std::size_t begin, std::size_t end, std::string_view replacement) {
  return std::string(text.substr(0, begin)).append(replacement).append(text.substr(end));
}

// Every repeat of the key goes, or an earlier one would come into force.
std::string without_key(std::string_view text, const std::vector<MemberSpan>& members, std::string_view key) {
  if (members.empty()) return std::string(text);
  Strings kept;
  for (const MemberSpan& member : members) {
    if (key_text(text, member) != key) kept.emplace_back(text.substr(member.lead, member.end - member.lead));
  }
  return spliced(text, members.front().lead, members.back().end, join(kept, ","));
}

}  // namespace

std::optional<std::string_view> member_text(std::string_view text, std::string_view key) {
  std::optional<std::string_view> last;
  for (const MemberSpan& span : members_of(text)) {
    if (key_text(text, span) == key) last = text.substr(span.value, span.end - span.value);
  }
  return last;
}

Strings keys_in_order(std::string_view text, std::string_view key) {
  const std::string_view object = trim(text).starts_with('{') ? member_text(text, key).value_or("") : "";
  if (!object.starts_with('{')) return {};
  Strings keys;
  for (const MemberSpan& member : members_of(object)) keys.push_back(key_text(object, member));
  return keys;
}

std::string with_member(std::string_view text, std::string_view pointer, const std::optional<std::string>& value) {
  const std::size_t slash = pointer.find('/', 1);
  const bool is_last = slash == std::string_view::npos;
  const std::string_view key = pointer.substr(1, is_last ? slash : slash - 1);
  const std::vector<MemberSpan> members = members_of(text);
  if (is_last && !value) return without_key(text, members, key);

  const auto found =
      std::find_if(members.rbegin(), members.rend(), [&](const auto& one) { return key_text(text, one) == key; });
  const std::string_view old = found != members.rend() ? text.substr(found->value, found->end - found->value) : "";
  if (!value && !old.starts_with('{')) return std::string(text);
  const std::string fresh =
      is_last ? *value : with_member(old.starts_with('{') ? old : "{}", pointer.substr(slash), value);
  if (found != members.rend()) return spliced(text, found->value, found->end, fresh);

  const std::string member = quote(key) + ": " + fresh;
  if (members.empty()) return spliced(text, text.find('{') + 1, text.find('{') + 1, member);
  const MemberSpan& last = members.back();
  return spliced(text, last.end, last.end, "," + std::string(text.substr(last.lead, last.key - last.lead)) + member);
}

}  // namespace ckpt_doctor::json
