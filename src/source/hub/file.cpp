#include "source/hub/file.hpp"

#include "base/error.hpp"
#include "base/executor.hpp"
#include "base/limits.hpp"

namespace ckpt_doctor {
namespace {

constexpr std::uint64_t small_file_size = 256 << 10;
constexpr std::uint64_t file_head_size = 128 << 10;  // holds the header of a shard with a thousand tensors
constexpr std::uint64_t file_tail_size = 64 << 10;   // holds the directory of a zip archive with as many
constexpr std::uint64_t least_fetch_size = 2 << 10;

// One request is quicker than two that lie this close.
std::vector<ByteRange> joined_when_close(std::vector<ByteRange> ranges) {
  constexpr std::uint64_t close_gap = 16 << 10;
  std::ranges::sort(ranges, {}, &ByteRange::offset);
  std::vector<ByteRange> joined;
  for (const ByteRange& range : ranges) {
    if (joined.empty() || range.offset > joined.back().offset + joined.back().size + close_gap) joined.push_back(range);
    joined.back().size = std::max(joined.back().size, range.offset + range.size - joined.back().offset);
  }
  return joined;
}

}  // namespace

bool HubBlob::is_small() const { return size_ <= small_file_size; }

std::string_view HubBlob::kept_from(std::uint64_t offset) const {
  const std::lock_guard lock(mutex_);
  const auto after = kept_.upper_bound(offset);
  if (after == kept_.begin()) return {};
  const auto& [start, bytes] = *std::prev(after);
  return offset - start < bytes.size() ? std::string_view(bytes).substr(offset - start) : std::string_view();
}

ByteRange HubBlob::lacking_part(ByteRange range) const {
  const std::uint64_t end = std::min(range.offset + range.size, size_);
  while (range.offset < end && !kept_from(range.offset).empty()) range.offset += kept_from(range.offset).size();
  return {range.offset, end - std::min(range.offset, end)};
}

// Parsers read on from the start of a file, and back from the end of an archive.
ByteRange HubBlob::widened(ByteRange range, Purpose purpose) const {
  if (is_small()) return {0, size_};
  if (purpose == Purpose::values) return range;
  if (range.offset >= size_ - file_tail_size) return {size_ - file_tail_size, file_tail_size};
  const std::uint64_t least = range.offset == 0 ? file_head_size : least_fetch_size;
  return {range.offset, std::min(std::max(range.size, least), size_ - range.offset)};
}

void HubBlob::charge(const std::vector<ByteRange>& ranges, Purpose purpose) {
  std::uint64_t size = 0;
  for (const ByteRange& range : ranges) size += range.size;
  const bool is_values = purpose == Purpose::values && !is_small();
  HubConnection::Traffic& traffic = is_values ? connection_->values : connection_->structure;
  const limits::Limit& most_reads = is_values ? limits::hub_value_reads : limits::hub_reads;
  const limits::Limit& most_bytes = is_values ? limits::hub_value_bytes : limits::hub_bytes;
  const bool is_too_often = (traffic.reads += ranges.size()) > most_reads.most;
  if ((traffic.bytes += size) <= most_bytes.most && !is_too_often) return;
  traffic.reads -= ranges.size();
  traffic.bytes -= size;
  if (is_values) throw OverBudget();
  const HubClient& client = connection_->client;
  client.give_up(fmt::format("checking it {}; name a folder in it, or download it: {}",
                             (is_too_often ? most_reads : most_bytes).complaint(),
                             client.address().download_command()));
}

std::string HubBlob::fetch(ByteRange range) {
  HubClient& client = connection_->client;
  const bool is_whole = range.size == size_;
  std::unique_lock lock(mutex_);
  const HubClient::Link shortcut = shortcut_;
  lock.unlock();
  auto [answer, from] = client.get(link_, is_whole ? std::nullopt : std::optional(range), range.size, shortcut);
  if (!is_whole && answer.status != 206) {
    client.give_up(fmt::format("the server sends all of {} when asked for a part; download the model: {}", name_,
                               client.address().download_command()));
  }
  const std::string wanted = fmt::format("bytes {}-{}/{}", range.offset, range.offset + range.size - 1, size_);
  if (answer.failure != HttpAnswer::Failure::none || answer.body.size() != range.size ||
      (!is_whole && answer.header("content-range") != wanted))
    client.give_up(fmt::format("what the server sends of {} does not fit the size in the listing", name_));
  lock.lock();
  shortcut_ = std::move(from);
  return std::move(answer.body);
}

void HubBlob::prefetch(std::span<const ByteRange> ranges, Purpose purpose) {
  std::vector<ByteRange> lacking;
  for (const ByteRange& range : ranges) {
    if (const ByteRange part = lacking_part(range); part.size > 0) lacking.push_back(widened(part, purpose));
  }
  if (lacking.empty()) return;
  lacking = joined_when_close(std::move(lacking));
  charge(lacking, purpose);
  parallel_for(Work::waiting, lacking.size(), [&](std::size_t place) {
    const std::string bytes = fetch(lacking[place]);
    const std::uint64_t start = lacking[place].offset;
    const std::uint64_t end = start + bytes.size();
    // Only the gaps between the kept ranges are filled, so that a view of one stays valid.
    const std::lock_guard lock(mutex_);
    for (std::uint64_t at = start; at < end;) {
      const auto after = kept_.upper_bound(at);
      if (after != kept_.begin()) at = std::max(at, std::prev(after)->first + std::prev(after)->second.size());
      const std::uint64_t stop = after == kept_.end() ? end : std::min(end, after->first);
      if (at < stop) kept_.emplace(at, bytes.substr(at - start, stop - at));
      at = std::max(at, stop);
    }
  });
}

void HubBlob::read(const std::string& path, std::span<const ReadRequest> requests, Purpose purpose) {
  std::vector<ByteRange> ranges;
  for (const auto& [offset, into] : requests) {
    if (offset > size_ || into.size() > size_ - offset)
      throw ReadError(path, "it ends before the range that is needed");
    ranges.push_back({offset, into.size()});
  }
  prefetch(ranges, purpose);
  for (auto [offset, into] : requests) {
    while (!into.empty()) {
      const std::size_t count = kept_from(offset).copy(into.data(), into.size());
      offset += count;
      into = into.subspan(count);
    }
  }
}

}  // namespace ckpt_doctor
