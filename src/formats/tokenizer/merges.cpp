#include "formats/tokenizer/merges.hpp"

#include <fmt/core.h>

#include <array>
#include <utility>

#include "base/text.hpp"
#include "formats/json/json.hpp"

namespace ckpt_doctor {
namespace {

constexpr std::size_t merges_in_batch = 16384;
constexpr std::size_t merges_prefetched = 32;

}  // namespace

void MergeCheck::add_line(std::string_view line) {
  if (line.starts_with("#version")) return;
  if (const std::size_t space = line.find(' '); space != std::string_view::npos) {
    add_part(line.substr(0, space));
    return add_part(line.substr(space + 1));
  }
  if (finish().empty())
    fault_ = fmt::format("has the merge {}, which is no pair of tokens", json::quote(line.substr(0, 40)));
}

void MergeCheck::add_part(std::string_view part) {
  batch_.parts.insert(batch_.parts.end(), part.begin(), part.end());
  batch_.bounds.push_back(static_cast<std::uint32_t>(batch_.parts.size()));
  if (batch_.bounds.size() > 2 * merges_in_batch) hand_over();
}

void MergeCheck::hand_over() {
  if (checking_) checking_->finish();
  Batch full = std::exchange(batch_, {});
  batch_.parts.reserve(full.parts.capacity());
  batch_.bounds.reserve(full.bounds.size());
  if (fault_.empty()) checking_.emplace([this, full = std::move(full)] { fault_ = fault_in(full); });
}

std::string MergeCheck::fault_in(const Batch& batch) {
  std::array<std::string_view, 3 * merges_prefetched> tokens;
  std::array<std::uint64_t, 3 * merges_prefetched> hashes{};
  for (std::size_t part = 0; part + 2 < batch.bounds.size();) {
    std::size_t count = 0;
    const auto want = [&](std::size_t from, std::size_t to) {
      tokens[count] = {batch.parts.data() + batch.bounds[from], batch.bounds[to] - batch.bounds[from]};
      hashes[count] = NameIndex::hash_of(tokens[count]);
      vocabulary_.index().prefetch(hashes[count++]);
    };
    for (; count + 3 <= tokens.size() && part + 2 < batch.bounds.size(); part += 2) {
      want(part, part + 1);
      want(part + 1, part + 2);
      digest_.add(hashes[count - 2]);
      digest_.add(hashes[count - 1]);
      if (joins_plainly_) want(part, part + 2);
    }
    for (std::size_t i = 0; i < count; ++i) {
      if (!vocabulary_.index().has_hash(hashes[i]))
        return fmt::format("has a merge that needs {}, which is not in the vocabulary",
                           json::quote(tokens[i].substr(0, 40)));
    }
  }
  return "";
}

const std::string& MergeCheck::finish() {
  if (checking_) checking_->finish();
  const Batch rest = std::exchange(batch_, {});
  if (fault_.empty()) fault_ = fault_in(rest);
  return fault_;
}

std::string fault_in_merges(std::string_view lines, const Vocabulary& vocabulary, MergeDigest* digest) {
  MergeCheck merges(vocabulary, true);
  while (!lines.empty()) {
    if (const std::string_view line = take_line(lines); !line.empty()) merges.add_line(line);
  }
  std::string fault = merges.finish();
  if (digest != nullptr) *digest = merges.digest();
  return fault;
}

}  // namespace ckpt_doctor
