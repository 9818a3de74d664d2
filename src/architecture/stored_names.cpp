#include "ckpt_doctor/architecture/stored_names.hpp"

#include <algorithm>
#include <bit>
#include <functional>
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

constexpr std::uint64_t entry_bits = 0xffff'ffff;

}  // namespace

bool matches_glob(std::string_view glob, std::string_view name) {
  std::size_t in_glob = 0;
  std::size_t in_name = 0;
  std::optional<std::pair<std::size_t, std::size_t>> after_star;
  while (in_name < name.size()) {
    if (in_glob < glob.size() && glob[in_glob] == '*') {
      after_star = {++in_glob, in_name};
    } else if (in_glob < glob.size() && (glob[in_glob] == '?' || glob[in_glob] == name[in_name])) {
      ++in_glob;
      ++in_name;
    } else if (after_star) {
      in_glob = after_star->first;
      in_name = ++after_star->second;
    } else {
      return false;
    }
  }
  return glob.find_first_not_of('*', in_glob) == std::string_view::npos;
}

std::string_view owner_of(std::string_view name) {
  const std::size_t dot = name.rfind('.');
  return name.substr(0, dot == std::string_view::npos ? 0 : dot);
}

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
  slots_.resize(std::bit_ceil(2 * entries_.size() + 1));
  for (std::size_t at = 0; at < entries_.size(); ++at) {
    const std::size_t hash = std::hash<std::string_view>()(entries_[at].name);
    std::uint64_t& slot = slots_[slot_of(entries_[at].name, hash)];
    if (slot == 0) slot = (hash & ~entry_bits) | (at + 1);
  }
}

std::size_t StoredNames::slot_of(std::string_view name, std::size_t hash) const {
  const std::size_t mask = slots_.size() - 1;
  for (std::size_t at = hash & mask;; at = (at + 1) & mask) {
    const std::uint64_t slot = slots_[at];
    if (slot == 0 || ((slot ^ hash) <= entry_bits && entries_[(slot & entry_bits) - 1].name == name)) return at;
  }
}

std::optional<std::size_t> StoredNames::find(std::string_view name) const {
  const std::uint64_t slot = slots_[slot_of(name, std::hash<std::string_view>()(name))];
  return slot == 0 ? std::nullopt : std::optional(entries_[(slot & entry_bits) - 1].tensor);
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
