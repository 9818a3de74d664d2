#include "model/names.hpp"

#include <fmt/core.h>

#include <map>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "base/wording.hpp"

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

// As split(name, '.') without the list, which would be made for each of half a million names.
template <typename Visit>
void for_each_segment(std::string_view name, Visit visit) {
  for (std::size_t dot = 0; dot != std::string_view::npos; name.remove_prefix(std::min(dot + 1, name.size()))) {
    dot = name.find('.');
    visit(name.substr(0, dot));
  }
}

void write_pattern(std::string_view name, std::string& pattern) {
  pattern.resize(name.size());
  std::size_t size = 0;
  for (std::size_t at = 0; at < name.size();) {
    std::size_t end = at;
    while ((at == 0 || name[at - 1] == '.') && end < name.size() && name[end] >= '0' && name[end] <= '9') ++end;
    const bool is_number = end > at && (end == name.size() || name[end] == '.');
    pattern[size++] = is_number ? '#' : name[at];
    at = is_number ? end : at + 1;
  }
  pattern.resize(size);
}

// "model.layers.3" for a tensor of that layer; empty for one outside the layers.
std::string_view layer_of(std::string_view name) {
  const auto segments = split(name, '.');
  for (std::size_t i = 1; i + 1 < segments.size(); ++i) {
    if (parse_number(segments[i]) && is_one_of(segments[i - 1], {"layers", "layer", "h", "blocks", "block"}))
      return name.substr(0, static_cast<std::size_t>(segments[i + 1].data() - name.data()) - 1);
  }
  return "";
}

std::string group_text(const Strings& names, const std::vector<std::size_t>& members) {
  const auto segments = split(names[members[0]], '.');
  std::vector<Numbers> numbers(segments.size());
  for (const std::size_t member : members) {
    std::size_t place = 0;
    for_each_segment(names[member], [&](std::string_view segment) {
      if (const auto number = parse_number(segment); number && place < numbers.size()) numbers[place].insert(*number);
      ++place;
    });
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

std::string without_numbers(std::string_view name) {
  std::string pattern;
  for_each_segment(name,
                   [&](std::string_view segment) { pattern.append(parse_number(segment) ? "" : segment) += '.'; });
  pattern.pop_back();
  return pattern;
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

std::vector<NameGroup> fold_names(const Strings& names, const Strings& labels) {
  std::vector<NameGroup> groups;
  std::unordered_map<std::string, std::size_t> places;
  std::string key;
  for (std::size_t i = 0; i < names.size(); ++i) {
    key = labels.empty() ? std::string_view() : labels[i];
    for_each_segment(names[i],
                     [&](std::string_view segment) { (key += '.') += parse_number(segment) ? "#" : segment; });
    const auto [place, is_new] = places.try_emplace(key, groups.size());
    if (is_new) groups.emplace_back();
    groups[place->second].members.push_back(i);
  }
  for (NameGroup& group : groups) group.text = group_text(names, group.members);
  return groups;
}

std::string summarize_names(const Strings& names, const Strings& labels) {
  const std::vector<NameGroup> groups = fold_names(names, labels);
  if (groups.empty()) return "";
  const NameGroup& largest = *std::max_element(groups.begin(), groups.end(), [](const auto& one, const auto& other) {
    return one.members.size() < other.members.size();
  });
  std::string line = largest.text;
  if (!labels.empty()) line += " " + labels[largest.members[0]];
  if (groups.size() == 2) {
    const NameGroup& other = groups[&largest == groups.data() ? 1 : 0];
    line += (labels.empty() ? " and " : "; ") + other.text + (labels.empty() ? "" : " " + labels[other.members[0]]);
  } else if (groups.size() > 2) {
    line += ", and " + count_of(names.size() - largest.members.size(), "other tensor");
  }
  return line;
}

std::string summarize_lost(const Strings& names, const TensorLookup& stored) {
  std::set<std::string_view> started;
  for (const Tensor* tensor : stored.all()) started.insert(layer_of(tensor->name));
  std::map<std::string_view, Numbers> lost_layers;  // by the name of their list
  Strings rest;
  for (const std::string& name : names) {
    const std::string_view layer = layer_of(name);
    if (layer.empty() || started.contains(layer)) {
      rest.push_back(name);
    } else {
      lost_layers[owner_of(layer)].insert(parse_number(last_segment(layer)).value_or(0));
    }
  }
  Strings parts;
  for (const auto& [list, numbers] : lost_layers)
    parts.push_back(
        fmt::format("all of {} {} in {}", numbers.size() == 1 ? "layer" : "layers", ranges_text(numbers), list));
  if (!rest.empty()) parts.push_back(summarize_names(rest));
  return join(parts, "; ");
}

Strings names_of(const std::vector<const Tensor*>& tensors) {
  Strings names;
  names.reserve(tensors.size());
  for (const Tensor* tensor : tensors) names.emplace_back(tensor->name);
  return names;
}

Strings shapes_of(const std::vector<const Tensor*>& tensors) {
  return transformed(tensors, [](const Tensor* tensor) { return shape_text(tensor->shape()); });
}

std::optional<std::string_view> first_repeated(const std::vector<std::string_view>& names) {
  std::optional<std::string_view> repeated;
  const auto note = [&](std::size_t place) { repeated = repeated.value_or(names[place]); };
  const NameIndex index(
      names.size(), [&](std::size_t place) { return names[place]; }, note);
  return repeated;
}

NewNames::NewNames(Pairs old_and_new)
    : pairs_(std::move(old_and_new)), index_(NameIndex(pairs_->size(), name_at(), [](std::size_t /*place*/) {})) {}

const Name* NewNames::find(std::string_view old) const {
  const auto place = index_->find(old, name_at());
  return place ? &(*pairs_)[*place].second : nullptr;
}

std::string name_pattern(std::string_view name) {
  std::string pattern;
  write_pattern(name, pattern);
  return pattern;
}

const Strings& TensorLookup::patterns() const {
  if (!patterns_.empty()) return patterns_;
  std::unordered_set<std::string> known;
  std::string pattern;
  for (const Tensor* tensor : tensors_) {
    write_pattern(tensor->name, pattern);
    if (known.insert(pattern).second) patterns_.push_back(pattern);
  }
  return patterns_;
}

TensorLookup::TensorLookup(std::vector<const Tensor*> tensors) : tensors_(std::move(tensors)) {
  index_ = NameIndex(tensors_.size(), name_at(),
                     [this](std::size_t place) { repeated_.emplace_back(tensors_[place]->name); });
}

std::optional<std::size_t> TensorLookup::place_of(std::string_view name, std::size_t guess) const {
  if (repeated_.empty() && guess < tensors_.size() && tensors_[guess]->name == name) return guess;
  return index_.find(name, name_at());
}

const Tensor* TensorLookup::find(std::string_view name) const {
  const auto place = index_.find(name, name_at());
  return place ? tensors_[*place] : nullptr;
}

}  // namespace ckpt_doctor
