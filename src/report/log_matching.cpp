#include "report/log_matching.hpp"

#include <nlohmann/json.hpp>

#include "base/regex.hpp"
#include "engine/rule.hpp"
#include "formats/json/json.hpp"
#include "rules/registry.hpp"

namespace ckpt_doctor {
namespace {

constexpr std::size_t most_read = 1 << 20;
constexpr std::size_t most_failures = 16;

const Json& known_errors() { return json::table("errors.json"); }

// Terminals and issue trackers break lines and indent them, so any run of white space counts as one space.
std::string on_one_line(std::string_view log) {
  std::string line;
  for (const char letter : log) {
    const bool is_blank = letter == ' ' || letter == '\n' || letter == '\r' || letter == '\t';
    if (!is_blank || !line.ends_with(' ')) line += is_blank ? ' ' : letter;
  }
  return line.ends_with(' ') ? line : line + " ";
}

// Empty if there is none.
std::string_view first_match(std::string_view pattern, std::string_view text) {
  return Regex(pattern).find(text, 0).value_or("");
}

// The `form`, with the groups of the pattern's first match in it.
std::string filled_in(const std::string& pattern, std::string_view text, const std::string& form) {
  const std::string_view match = first_match(pattern, text);
  if (match.empty()) return "";
  // The pattern may look past its match.
  const std::string_view rest = text.substr(static_cast<std::size_t>(match.data() - text.data()), match.size() + 100);
  const std::string whole = Regex(pattern).replace_first(rest, form + "\n");
  return whole.substr(0, whole.find('\n'));
}

// A gap spans only a short way, so that two unrelated lines of a long log do not make a match.
bool occurs_in(std::string_view message, std::string_view log) {
  constexpr std::size_t longest_gap = 300;
  const std::string lowered = lower_case(message);
  const auto parts = split(lowered, '*');
  for (std::size_t start = log.find(parts[0]); start != std::string_view::npos; start = log.find(parts[0], start + 1)) {
    std::size_t end = start + parts[0].size();
    const bool has_rest = std::all_of(parts.begin() + 1, parts.end(), [&](std::string_view part) {
      const std::size_t gap = log.substr(end, longest_gap + part.size()).find(part);
      end += gap + part.size();
      return gap != std::string_view::npos;
    });
    if (has_rest) return true;
  }
  return false;
}

Strings rules_by_message(std::string_view log, const std::string& line) {
  const std::string lowered = lower_case(line);
  std::vector<std::pair<std::size_t, const Rule*>> matches;
  for (const Rule& rule : all_rules()) {
    std::size_t longest = rule.recognises != nullptr && rule.recognises(log) ? line.size() : 0;
    for (const std::string_view message : rule.messages) {
      if (occurs_in(message, lowered)) longest = std::max(longest, message.size());
    }
    if (longest > 0) matches.emplace_back(longest, &rule);
  }
  std::ranges::stable_sort(matches, std::greater(), [](const auto& match) { return match.first; });
  return transformed(matches, [](const auto& match) { return std::string(match.second->name); });
}

// Each library has its own words for a tensor of the wrong shape. These are the same for all.
std::string shapes_in(const std::string& line) {
  std::string shapes;
  for (const Json& entry : known_errors().at("shapes")) {
    Regex regex(entry.at(0).get<std::string>());
    std::string_view match = regex.find(line, 0).value_or("");
    for (int count = 0; count < 64 && !match.empty(); ++count) {
      shapes.append("SHAPE ").append(regex.replace_first(match, entry.at(1).get<std::string>())).append(" ");
      match = regex.find(line, static_cast<std::size_t>(match.data() - line.data()) + match.size()).value_or("");
    }
  }
  return shapes;
}

LogReading reading_of(std::string_view log) {
  const std::string line = on_one_line(log);
  const Strings listed = rules_by_message(log, line);
  const std::string text = shapes_in(line) + line;
  for (const Json& known : known_errors().at("causes")) {
    const auto patterns = known.at("when").get<Strings>();
    if (std::ranges::any_of(patterns, [&](const std::string& pattern) { return first_match(pattern, text).empty(); }))
      continue;
    LogReading reading{known.at("rules"), filled_in(patterns[0], text, known.at("cause")),
                       filled_in(patterns[0], text, known.at("cure")), known.value("flags", ""),
                       known.at("rules").size()};
    std::ranges::copy(filtered(listed, [&](const std::string& rule) { return !contains(reading.rules, rule); }),
                      std::back_inserter(reading.rules));
    return reading;
  }
  // A script's own code raises some of the same errors as a loader.
  constexpr const char* loaders =
      "transformers|peft|diffusers|safetensors|tokenizers|vllm|deepspeed|verl|megatron|accelerate|huggingface_hub|"
      "mergekit|gguf|torch|jinja2";
  if (listed.empty() || (has(line, "File \"") && first_match(loaders, line).empty())) return {};
  const Rule& rule = rule_named(listed[0]);
  if (rule.advice.empty()) return {listed, std::string(rule.summary), "--fix repairs that, where the files allow it."};
  return {listed, std::string(rule.summary),
          fmt::format("{}.{}", rule.advice, rule.repair.empty() ? "" : " The check says if --fix can repair it.")};
}

// Empty unless the failure has a cause outside the checkpoint.
std::string unrelated_cause(std::string_view failure) {
  for (const Json& entry : known_errors().at("unrelated")) {
    if (!first_match(entry.at(0).get<std::string>(), failure).empty()) return entry.at(1);
  }
  return "";
}

// A log may hold an error that the job recovered from, and those of other ranks. Chained exceptions stay together.
Strings separate_failures(std::string_view log) {
  Strings failures;
  std::string_view last_line;
  const auto rank_of = [](std::string_view line) {
    return line.starts_with("[rank") ? line.substr(0, line.find(']')) : "";
  };
  for (const std::string_view line : split(log, '\n')) {
    if (trim(line).empty()) continue;
    const bool is_new = has(line, "Traceback (most recent call last)") && !has(last_line, "the above exception") &&
                        !has(last_line, "The above exception");
    if (failures.empty() || ((is_new || rank_of(line) != rank_of(last_line)) && failures.size() < most_failures))
      failures.emplace_back("\n");
    failures.back().append(line) += '\n';
    last_line = line;
  }
  return failures;
}

// The first path that is no code, without the name of a file in it.
std::string checkpoint_path_in(std::string_view log) {
  const std::string_view path = first_match(
      R"((?<=[\s'"`])(?:\.{0,2}/[\w@+=.-]++(?:/[\w@+=.-]++)*+|(?:[\w@+=.-]++/)++[\w.-]+\.(?:json|safetensors|bin|pt|gguf))(?<!\.py|\.so|\.cpp|\.cu|\.h)(?=[\s'"`,]))",
      log);
  // What follows a space may be the rest of the path.
  const bool may_go_on =
      !path.empty() && !first_match(R"(\A [\w.-]+(?:/|\.?['"`]|\.?\n))",
                                    log.substr(static_cast<std::size_t>(path.data() - log.data()) + path.size()))
                            .empty();
  return path.size() > 200 || has(path, "site-packages") || may_go_on
             ? ""
             : Regex(
                   R"((?:/global_step\d+|/latest|/huggingface)?(?:/[^/]+(?:\.(?:json|safetensors|bin|pth?|distcp|model)|-of-\d+\.gguf))?\.?$)")
                   .replace_first(path, "");
}

}  // namespace

LogReading read_log(std::string_view log) {
  const std::string whole = "\n" + std::string(log.substr(log.size() - std::min(log.size(), most_read))) + "\n";
  // Loaders warn of much that is harmless, so only what follows the first sign of an exception counts.
  const std::string_view start =
      first_match(R"(Traceback \(most recent call last\)|\n[\w.]{1,80}(?:Error|Exception): )", whole);
  const bool points_back = start.empty() || has(whole, "the above report");
  const std::string_view failure =
      std::string_view(whole).substr(points_back ? 0 : static_cast<std::size_t>(start.data() - whole.data()));
  LogReading reading{.cause = unrelated_cause(failure)};
  for (const std::string& one : reading.cause.empty() ? Strings() : separate_failures(failure)) {
    if (LogReading own = unrelated_cause(one).empty() ? reading_of(one) : LogReading(); !own.rules.empty()) {
      own.path = checkpoint_path_in(one);
      return own;
    }
  }
  if (reading.cause.empty()) reading = reading_of(failure);
  if (const Strings earlier = reading.rules.empty() && !points_back
                                  ? reading_of(whole.substr(0, whole.size() - failure.size())).rules
                                  : Strings();
      !earlier.empty())
    reading.earlier_rule = earlier[0];
  reading.path = checkpoint_path_in(failure);
  return reading;
}

}  // namespace ckpt_doctor
