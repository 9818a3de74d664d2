#include "analysis/architecture/stored_tensors.hpp"

#include <algorithm>
#include <functional>
#include <utility>

#include "base/name_index.hpp"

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

}  // namespace

StoredTensors::StoredTensors(std::span<const StoredTensor> tensors) : tensors_(tensors) {
  // Backwards, so that of a repeated name the first counts.
  index_ = NameIndex(
      tensors.size(), [&](std::size_t place) { return tensors[tensors.size() - 1 - place].name; },
      [](std::size_t /*place*/) {});
  std::vector<std::pair<std::string, std::size_t>> aliases;
  for (std::size_t at = 0; at < tensors.size(); ++at) {
    const std::string_view name = tensors[at].name;
    if (at == 0) common_start_ = name;
    while (!name.starts_with(common_start_)) common_start_.remove_suffix(1);
    if (is_weight_or_bias(name)) continue;
    has_other_names_ = true;
    for (const auto& [ending, other] : respelled_endings) {
      if (name.ends_with(ending))
        aliases.emplace_back(std::string(name.substr(0, name.size() - ending.size())).append(other), at);
    }
  }
  add_aliases(std::move(aliases));
}

void StoredTensors::add_aliases(std::vector<std::pair<std::string, std::size_t>>&& aliases) {
  for (const auto& [name, tensor] : aliases) has_other_names_ = has_other_names_ || !is_weight_or_bias(name);
  std::vector<Entry> earlier = std::exchange(aliases_, {});
  for (auto alias = aliases.rbegin(); alias != aliases.rend(); ++alias)
    aliases_.push_back({respelled_.emplace_back(std::move(alias->first)), alias->second});
  aliases_.insert(aliases_.end(), earlier.begin(), earlier.end());
  alias_index_ = NameIndex(
      aliases_.size(), [this](std::size_t place) { return aliases_[place].name; }, [](std::size_t /*place*/) {});
  sorted_.clear();
}

std::optional<std::size_t> StoredTensors::find(std::string_view name) const {
  const std::size_t last = tensors_.size() - 1;
  // Under a wrapper's prefix, every name that the model needs is absent.
  if (name.starts_with(common_start_)) {
    if (const auto place = index_.find(name, [&](std::size_t at) { return tensors_[last - at].name; }))
      return last - *place;
  }
  if (aliases_.empty()) return std::nullopt;
  const auto place = alias_index_.find(name, [&](std::size_t at) { return aliases_[at].name; });
  return place ? std::optional(aliases_[*place].tensor) : std::nullopt;
}

bool StoredTensors::any_starts_with(std::string_view prefix) const {
  const auto has_prefix = [&](const auto& one) { return one.name.starts_with(prefix); };
  return std::ranges::any_of(tensors_, has_prefix) || std::ranges::any_of(aliases_, has_prefix);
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
    for (const StoredTensor& tensor : tensors_) sorted_.emplace_back(tensor.name);
    for (const Entry& alias : aliases_) sorted_.push_back(alias.name);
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
