#include "analysis/architecture/stored_tensors.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

namespace ckpt_doctor::architecture {
namespace {

constexpr std::pair<std::string_view, std::string_view> respelled_endings[] = {
    {"LayerNorm.gamma", "LayerNorm.weight"},
    {"LayerNorm.beta", "LayerNorm.bias"},
    {".weight_g", ".parametrizations.weight.original0"},
    {".weight_v", ".parametrizations.weight.original1"},
    {".parametrizations.weight.original0", ".weight_g"},
    {".parametrizations.weight.original1", ".weight_v"},
};

bool is_weight_or_bias(std::string_view name) { return name.ends_with(".weight") || name.ends_with(".bias"); }

}  // namespace

StoredTensors::StoredTensors(const TensorLookup& lookup) {
  // A lookup finds the last of a repeated name.
  if (lookup.repeated_names().empty()) {
    lookup_ = &lookup;
  } else {
    tensors_ = lookup.all();
  }
  survey_names();
}

StoredTensors::StoredTensors(std::vector<const Tensor*> tensors, std::vector<std::string_view> names)
    : tensors_(std::move(tensors)), names_(std::move(names)) {
  survey_names();
}

void StoredTensors::survey_names() {
  // Backwards, so that of a repeated name the first counts.
  index_ = NameIndex(
      tensors_.size(), [&](std::size_t place) { return name(size() - 1 - place); }, [](std::size_t /*place*/) {});
  Aliases aliases;
  for (std::size_t at = 0; at < size(); ++at) {
    const std::string_view own = name(at);
    if (at == 0) common_start_ = own;
    while (!own.starts_with(common_start_)) common_start_.remove_suffix(1);
    if (is_weight_or_bias(own)) continue;
    has_other_names_ = true;
    for (const auto& [ending, other] : respelled_endings) {
      if (own.ends_with(ending))
        aliases.emplace_back(std::string(own.substr(0, own.size() - ending.size())).append(other), at);
    }
  }
  add_aliases(std::move(aliases));
}

void StoredTensors::add_aliases(Aliases aliases) {
  for (const auto& [alias, tensor] : aliases) has_other_names_ = has_other_names_ || !is_weight_or_bias(alias);
  aliases_.insert(aliases_.begin(), std::move_iterator(aliases.rbegin()), std::move_iterator(aliases.rend()));
  alias_index_ = NameIndex(
      aliases_.size(), [this](std::size_t place) { return std::string_view(aliases_[place].first); },
      [](std::size_t /*place*/) {});
}

std::optional<std::size_t> StoredTensors::find(std::string_view wanted) const {
  // Under a wrapper's prefix, every name that the model needs is absent.
  if (wanted.starts_with(common_start_)) {
    const auto backwards = [&](std::size_t at) { return name(size() - 1 - at); };
    const auto place = lookup_ != nullptr ? lookup_->place_of(wanted, size()) : index_.find(wanted, backwards);
    if (place) return lookup_ != nullptr ? *place : size() - 1 - *place;
  }
  if (aliases_.empty()) return std::nullopt;
  const auto place = alias_index_.find(wanted, [&](std::size_t at) { return std::string_view(aliases_[at].first); });
  return place ? std::optional(aliases_[*place].second) : std::nullopt;
}

const std::vector<std::uint32_t>* StoredTensors::find_series(const Series& series) {
  const auto next = series_.lower_bound(series);
  if (next != series_.end() && !(series < next->first)) return &next->second;
  // Series mostly lie in the same order, some way apart. A guess that goes by that spares a wait for the index.
  std::span<const std::uint32_t> pattern;
  if (lookup_ != nullptr && next != series_.begin()) pattern = std::prev(next)->second;
  const std::size_t start = series.name.find(Series::mark);
  std::string wanted = series.name;
  std::vector<std::uint32_t> places;
  for (std::size_t number = 0, width = Series::mark.size(); number < series.count; ++number) {
    const fmt::format_int digits(number);
    wanted.replace(start, std::exchange(width, digits.size()), digits.data(), digits.size());
    const std::size_t guess =
        number > 0 && number < pattern.size() ? places.back() + pattern[number] - pattern[number - 1] : size();
    const auto place = guess < size() && name(guess) == wanted ? guess : find(wanted);
    if (!place || !(*this)[*place].is_plain_float || (*this)[*place].shape != series.shape) return nullptr;
    places.push_back(static_cast<std::uint32_t>(*place));
  }
  return &(series_[series] = std::move(places));
}

bool StoredTensors::any_starts_with(std::string_view prefix) const {
  for (std::size_t place = 0; place < size(); ++place) {
    if (name(place).starts_with(prefix)) return true;
  }
  return std::ranges::any_of(aliases_, [&](const auto& alias) { return alias.first.starts_with(prefix); });
}

bool StoredTensors::may_end_with(std::string_view ending) const {
  return has_other_names_ || is_weight_or_bias(ending);
}

std::size_t StoredTensors::shared_segments(std::string_view name) const {
  const auto shared_with = [&](std::string_view other) {
    const auto end = std::mismatch(name.begin(), name.end(), other.begin(), other.end()).first;
    return static_cast<std::size_t>(std::count(name.begin(), end, '.'));
  };
  const auto after = std::lower_bound(sorted_.begin(), sorted_.end(), name);
  return std::max(after == sorted_.end() ? 0 : shared_with(*after),
                  after == sorted_.begin() ? 0 : shared_with(*(after - 1)));
}

const std::string& StoredTensors::likeliest(std::span<const std::string> spellings) {
  if (spellings.size() == 1) return spellings.front();
  if (sorted_.empty()) {
    for (std::size_t place = 0; place < size(); ++place) sorted_.push_back(name(place));
    std::sort(sorted_.begin(), sorted_.end());
  }
  // The spelling that leaves the fewest segments unexplained, so that a short name need not share any.
  const auto unexplained = [&](const std::string& name) {
    return static_cast<std::size_t>(std::count(name.begin(), name.end(), '.')) - shared_segments(name);
  };
  return *std::min_element(spellings.begin(), spellings.end(),
                           [&](const std::string& a, const std::string& b) { return unexplained(a) < unexplained(b); });
}

}  // namespace ckpt_doctor::architecture
