#include "model/storage.hpp"

#include <zlib.h>

#include <list>
#include <map>
#include <new>

#include "base/error.hpp"

namespace ckpt_doctor {
namespace {

// A position in a deflate stream that can be resumed from.
class InflateState {
 public:
  InflateState() {
    if (inflateInit2(&stream_, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  }
  InflateState(const InflateState& other) : consumed_(other.consumed_), produced_(other.produced_) {
    if (inflateCopy(&stream_, &other.stream_) != Z_OK) throw std::bad_alloc();
  }
  InflateState& operator=(const InflateState&) = delete;
  ~InflateState() { inflateEnd(&stream_); }

  [[nodiscard]] std::uint64_t produced() const { return produced_; }

  void inflate_into(const Storage& storage, std::span<char> into) {
    while (!into.empty()) {
      const std::uint64_t wanted = std::clamp<std::uint64_t>(into.size(), 512, 65536);
      std::string input(std::min(wanted, *storage.deflated_size - consumed_), '\0');
      const ReadRequest request{storage.offset + consumed_, input};
      storage.file->read_values({&request, 1});
      const auto room = static_cast<uInt>(std::min<std::size_t>(into.size(), 1U << 30U));
      stream_.next_in = reinterpret_cast<Bytef*>(input.data());
      stream_.avail_in = static_cast<uInt>(input.size());
      stream_.next_out = reinterpret_cast<Bytef*>(into.data());
      stream_.avail_out = room;
      const int result = inflate(&stream_, Z_NO_FLUSH);
      consumed_ += input.size() - stream_.avail_in;
      produced_ += room - stream_.avail_out;
      into = into.subspan(room - stream_.avail_out);
      if (result != Z_OK && !(result == Z_STREAM_END && into.empty())) {
        throw DataFault(DataFault::Kind::broken_compression, storage.file->path(),
                        "holds compressed data that does not inflate");
      }
    }
  }

 private:
  mutable z_stream stream_{};  // zlib takes no const pointers
  std::uint64_t consumed_ = 0;
  std::uint64_t produced_ = 0;
};

// Random access to one deflated storage. Saved states keep a backward step from starting over.
class Inflater {
 public:
  explicit Inflater(Storage storage) : storage_(std::move(storage)) { saved_.try_emplace(0); }

  [[nodiscard]] bool reads(const Storage& storage) const {
    return storage_.file == storage.file && storage_.offset == storage.offset &&
           storage_.deflated_size == storage.deflated_size;
  }

  void read(std::uint64_t position, std::span<char> into) {
    const InflateState& closest = std::prev(saved_.upper_bound(position))->second;
    if (!state_ || state_->produced() > position || state_->produced() < closest.produced()) state_.emplace(closest);
    std::string skipped;
    while (state_->produced() < position) {
      skipped.resize(std::min<std::uint64_t>(position - state_->produced(), 262144));
      advance(skipped);
    }
    advance(into);
  }

 private:
  void advance(std::span<char> into) {
    state_->inflate_into(storage_, into);
    const std::uint64_t spacing = std::max<std::uint64_t>(storage_.size / 32, 1U << 20U);
    if (state_->produced() >= saved_.rbegin()->first + spacing) saved_.try_emplace(state_->produced(), *state_);
  }

  Storage storage_;
  std::optional<InflateState> state_;
  std::map<std::uint64_t, InflateState> saved_;
};

Inflater& inflater_for(const Storage& storage) {
  thread_local std::list<Inflater> recent;  // two, for comparing one tensor with another
  const auto found = std::find_if(recent.begin(), recent.end(), [&](const auto& one) { return one.reads(storage); });
  if (found != recent.end()) {
    recent.splice(recent.begin(), recent, found);
  } else {
    recent.emplace_front(storage);
    if (recent.size() > 2) recent.pop_back();
  }
  return recent.front();
}

}  // namespace

void Storage::read(std::uint64_t position, std::span<char> into) const {
  ReadRequest request{position, into};
  read({&request, 1});
}

void Storage::read(std::span<ReadRequest> requests) const {
  for (auto& [position, into] : requests) {
    if (position > size || into.size() > size - position) throw ReadError(file->path(), "a tensor leaves its storage");
    if (deflated_size) inflater_for(*this).read(position, into);
    position += offset;
  }
  if (!deflated_size) file->read_values(requests);
}

}  // namespace ckpt_doctor
