#pragma once

#include <string>

#include "base/cursor.hpp"
#include "base/limits.hpp"
#include "ckpt_doctor/source.hpp"

namespace ckpt_doctor {

// A Cursor over a header whose length is not stated. It reads the file through a window, and never far past the end.
class FileCursor {
 public:
  FileCursor(const File& file, const limits::Limit& limit) : file_(file), limit_(limit) {}

  [[nodiscard]] std::uint64_t position() const { return start_ + cursor_.position(); }

  // Valid until the next call.
  std::string_view take(std::uint64_t count) {
    if (count > cursor_.remaining()) refill(count);
    return cursor_.take(count);
  }

  template <typename Number>
  Number read() {
    return Cursor(take(sizeof(Number)), "header").read<Number>();
  }

  void skip(std::uint64_t count) {
    if (count <= cursor_.remaining()) return static_cast<void>(cursor_.take(count));
    require(count);
    start_ = position() + count;
    window_.clear();
    cursor_ = Cursor(window_, "header");
  }

  // Throws FormatError unless that many more bytes can be part of the header.
  void require(std::uint64_t count) const {
    if (count > file_.size() - position()) truncated("ends in the middle of its header");
    limit_.enforce(position() + count);
  }

 private:
  void refill(std::uint64_t count) {
    constexpr std::uint64_t least_step = 64 << 10;
    constexpr std::uint64_t most_step = 2 << 20;
    require(count);
    start_ = position();
    window_.erase(0, cursor_.position());
    const std::size_t kept = window_.size();
    window_.resize(
        std::min(std::max(count, kept + std::clamp(3 * start_, least_step, most_step)), file_.size() - start_));
    file_.read(start_ + kept, std::span(window_).subspan(kept));
    cursor_ = Cursor(window_, "header");
  }

  const File& file_;
  const limits::Limit& limit_;
  std::string window_;
  std::uint64_t start_ = 0;  // of the window
  Cursor cursor_{window_, "header"};
};

}  // namespace ckpt_doctor
