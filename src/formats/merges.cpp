#include "formats/merges.hpp"

#include <fmt/core.h>

#include <array>

#include "base/text.hpp"
#include "formats/json.hpp"

namespace ckpt_doctor {
namespace {

constexpr std::size_t merges_in_batch = 64;

}  // namespace

void MergeCheck::add_line(std::string_view line) {
  if (line.starts_with("#version")) return;
  if (const std::size_t space = line.find(' '); space != std::string_view::npos) {
    add_part(line.substr(0, space));
    return add_part(line.substr(space + 1));
  }
  check_batch();
  if (fault_.empty())
    fault_ = fmt::format("has the merge {}, which is no pair of tokens", json::quote(line.substr(0, 40)));
}

void MergeCheck::add_part(std::string_view part) {
  bounds_.push_back(parts_.append(part).size());
  if (bounds_.size() > 2 * merges_in_batch) check_batch();
}

void MergeCheck::check_batch() {
  std::array<std::string_view, 3 * merges_in_batch> tokens;
  std::array<std::uint64_t, 3 * merges_in_batch> hashes{};
  std::size_t count = 0;
  const auto want = [&](std::size_t from, std::size_t to) {
    tokens[count] = {parts_.data() + bounds_[from], bounds_[to] - bounds_[from]};
    hashes[count] = NameIndex::hash_of(tokens[count]);
    vocabulary_.index().prefetch(hashes[count++]);
  };
  for (std::size_t part = 0; fault_.empty() && part + 2 < bounds_.size(); part += 2) {
    want(part, part + 1);
    want(part + 1, part + 2);
    if (joins_plainly_) want(part, part + 2);
  }
  for (std::size_t i = 0; i < count && fault_.empty(); ++i) {
    if (!vocabulary_.index().has_hash(hashes[i]))
      fault_ = fmt::format("has a merge that needs {}, which is not in the vocabulary",
                           json::quote(tokens[i].substr(0, 40)));
  }
  parts_.clear();
  bounds_.resize(1);
}

std::string MergeCheck::finish() {
  check_batch();
  return fault_;
}

std::string fault_in_merges(std::string_view lines, const Vocabulary& vocabulary) {
  MergeCheck merges(vocabulary, true);
  while (!lines.empty()) {
    if (const std::string_view line = take_line(lines); !line.empty()) merges.add_line(line);
  }
  return merges.finish();
}

}  // namespace ckpt_doctor
