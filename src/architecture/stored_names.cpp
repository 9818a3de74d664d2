#include "architecture/stored_names.hpp"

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

StoredNames::StoredNames(std::span<const StoredTensor> tensors) {
  entries_.reserve(tensors.size());
  for (std::size_t at = 0; at < tensors.size(); ++at) entries_.push_back({tensors[at].name, at});
  for (std::size_t at = 0; at < tensors.size(); ++at) {
    const std::string_view name = tensors[at].name;
    if (name.ends_with(".weight")) continue;
    for (const auto& [ending, other] : respelled_endings) {
      if (!name.ends_with(ending)) continue;
      entries_.push_back({respelled_.emplace_back(name.substr(0, name.size() - ending.size())).append(other), at});
    }
  }
  build_index();
}

void StoredNames::add_aliases(std::vector<std::pair<std::string, std::size_t>>&& aliases) {
  for (auto& [name, tensor] : aliases) entries_.push_back({respelled_.emplace_back(std::move(name)), tensor});
  sorted_.clear();
  build_index();
}

void StoredNames::build_index() {
  index_ = NameIndex(entries_.size());
  // Backwards, so that a name as it is stored wins over a respelled one.
  for (std::size_t place = entries_.size(); place > 0; --place) index_.add(place - 1, name_at());
}

std::optional<std::size_t> StoredNames::find(std::string_view name) const {
  const auto place = index_.find(name, name_at());
  return place ? std::optional(entries_[*place].tensor) : std::nullopt;
}

bool StoredNames::any_starts_with(std::string_view prefix) const {
  return std::any_of(entries_.begin(), entries_.end(),
                     [&](const Entry& entry) { return entry.name.starts_with(prefix); });
}

std::size_t StoredNames::shared_segments(std::string_view name) const {
  const auto shared_with = [&](std::string_view other) {
    const auto end = std::mismatch(name.begin(), name.end(), other.begin(), other.end()).first;
    return static_cast<std::size_t>(std::count(name.begin(), end, '.'));
  };
  const auto after = std::lower_bound(sorted_.begin(), sorted_.end(), name);
  return std::max(after == sorted_.end() ? 0 : shared_with(*after),
                  after == sorted_.begin() ? 0 : shared_with(*(after - 1)));
}

const std::string& StoredNames::likeliest(std::span<const std::string> spellings) {
  if (spellings.size() == 1) return spellings.front();
  if (sorted_.empty()) {
    for (const Entry& entry : entries_) sorted_.push_back(entry.name);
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
