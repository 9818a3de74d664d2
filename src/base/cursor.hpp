#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <string_view>

#include "base/error.hpp"

namespace ckpt_doctor {

static_assert(std::endian::native == std::endian::little, "tensor data is handled in the files' byte order");

// Reads little-endian binary data. Running past the end throws a FormatError.
class Cursor {
 public:
  Cursor(std::string_view bytes, std::string_view what) : bytes_(bytes), what_(what) {}

  [[nodiscard]] std::size_t position() const { return position_; }
  [[nodiscard]] std::size_t remaining() const { return bytes_.size() - position_; }

  std::string_view take(std::uint64_t count) {
    if (count > remaining()) ends_early();
    const std::string_view taken(bytes_.data() + position_, count);
    position_ += count;
    return taken;
  }

  template <typename Number>
  Number read() {
    Number number{};
    std::memcpy(&number, take(sizeof number).data(), sizeof number);
    return number;
  }

  // The bytes before the next newline, which is consumed too.
  std::string_view line() {
    const std::size_t end = bytes_.find('\n', position_);
    if (end == std::string_view::npos) ends_early();
    const std::string_view text = take(end - position_);
    ++position_;
    return text;
  }

 private:
  [[noreturn]] void ends_early() const { truncated("ends in the middle of its {}", what_); }

  std::string_view bytes_;
  std::string_view what_;
  std::size_t position_ = 0;
};

// Sizes that come from a file are combined only through these.
inline std::uint64_t checked_sum(std::uint64_t left, std::uint64_t right) {
  std::uint64_t sum = 0;
  if (__builtin_add_overflow(left, right, &sum)) malformed("holds a size or offset that overflows 64 bits");
  return sum;
}

inline std::uint64_t checked_product(std::uint64_t left, std::uint64_t right) {
  std::uint64_t product = 0;
  if (__builtin_mul_overflow(left, right, &product)) malformed("holds a shape or stride that overflows 64 bits");
  return product;
}

}  // namespace ckpt_doctor
