#include "ckpt_doctor/model/names.hpp"

#include <fmt/core.h>

#include <set>
#include <unordered_map>

#include "ckpt_doctor/io/wording.hpp"

namespace ckpt_doctor {
namespace {

using Numbers = std::set<std::uint64_t>;

std::string ranges_text(const Numbers& numbers) {
  if (numbers.size() == 1) return std::to_string(*numbers.begin());
  Strings ranges;
  for (auto first = numbers.begin(); first != numbers.end();) {
    auto last = first;
    while (std::next(last) != numbers.end() && *std::next(last) == *last + 1) ++last;
    ranges.push_back(first == last ? std::to_string(*first) : fmt::format("{}..{}", *first, *last));
    first = std::next(last);
  }
  if (ranges.size() > 6) ranges = {ranges[0], ranges[1], ranges[2], "...", ranges.back()};
  return "{" + join(ranges, ",") + "}";
}

std::string pattern_text(const Strings& names, const std::vector<std::size_t>& members) {
  const auto segments = split(names[members[0]], '.');
  std::vector<Numbers> numbers(segments.size());
  for (const std::size_t member : members) {
    const auto own = split(names[member], '.');
    for (std::size_t i = 0; i < std::min(own.size(), segments.size()); ++i) {
      if (const auto number = parse_number(own[i])) numbers[i].insert(*number);
    }
  }
  Strings parts;
  for (std::size_t i = 0; i < segments.size(); ++i) {
    parts.push_back(numbers[i].size() > 1 ? ranges_text(numbers[i]) : std::string(segments[i]));
  }
  return join(parts, ".");
}

}  // namespace

std::string_view owner_of(std::string_view name) {
  const std::size_t dot = name.rfind('.');
  return name.substr(0, dot == std::string_view::npos ? 0 : dot);
}

bool ends_with_segments(std::string_view name, std::string_view suffix) {
  return name.ends_with(suffix) && (name.size() == suffix.size() || name[name.size() - suffix.size() - 1] == '.');
}

int likelihood_of_model(std::string_view key) {
  std::string words = lower_case(key);
  std::replace_if(
      words.begin(), words.end(), [](char letter) { return letter == '.' || letter == '/'; }, '_');
  int likelihood = 1;
  for (const std::string_view word : split(words, '_')) {
    if (is_one_of(word, {"ema", "swa", "avg", "averaged", "shadow", "ref", "reference", "teacher", "frozen", "base",
                         "target", "old", "init", "initial"}))
      return 0;
    if (is_one_of(word, {"model", "policy", "student"})) likelihood = 2;
  }
  return likelihood;
}

std::vector<NamePattern> fold_names(const Strings& names, const Strings& labels) {
  std::vector<NamePattern> patterns;
  std::unordered_map<std::string, std::size_t> places;
  for (std::size_t i = 0; i < names.size(); ++i) {
    std::string key = labels.empty() ? "" : labels[i];
    for (const std::string_view segment : split(names[i], '.'))
      key.append(".").append(parse_number(segment) ? "#" : segment);
    const auto [place, is_new] = places.try_emplace(std::move(key), patterns.size());
    if (is_new) patterns.emplace_back();
    patterns[place->second].members.push_back(i);
  }
  for (NamePattern& pattern : patterns) pattern.text = pattern_text(names, pattern.members);
  return patterns;
}

std::string summarize_names(const Strings& names, const Strings& labels) {
  const std::vector<NamePattern> patterns = fold_names(names, labels);
  if (patterns.empty()) return "";
  const NamePattern& largest =
      *std::max_element(patterns.begin(), patterns.end(),
                        [](const auto& one, const auto& other) { return one.members.size() < other.members.size(); });
  std::string line = largest.text;
  if (!labels.empty()) line += " " + labels[largest.members[0]];
  if (patterns.size() > 1) line += ", and " + count_of(patterns.size() - 1, "more pattern");
  return line;
}

Strings names_of(const std::vector<const Tensor*>& tensors) {
  Strings names;
  for (const Tensor* tensor : tensors) names.push_back(tensor->name);
  return names;
}

Strings shapes_of(const std::vector<const Tensor*>& tensors) {
  Strings shapes;
  for (const Tensor* tensor : tensors) shapes.push_back(shape_text(tensor->shape));
  return shapes;
}

TensorLookup::TensorLookup(std::vector<const Tensor*> tensors) : tensors_(std::move(tensors)), index_(tensors_.size()) {
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    if (!index_.add(i, name_at())) repeated_.push_back(tensors_[i]->name);
  }
}

const Tensor* TensorLookup::find(std::string_view name) const {
  const auto place = index_.find(name, name_at());
  return place ? tensors_[*place] : nullptr;
}

}  // namespace ckpt_doctor
