#include "ckpt_doctor/io/progress.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <cstdio>

#include "ckpt_doctor/io/text.hpp"
#include "ckpt_doctor/io/unicode.hpp"
#include "ckpt_doctor/io/wording.hpp"

namespace ckpt_doctor {
namespace {

void redraw_line(const std::string& text) { static_cast<void>(std::fputs(("\r\x1b[K" + text).c_str(), stderr)); }

}  // namespace

Progress::Progress(std::string label, std::uint64_t total_bytes)
    : label_(std::move(label)),
      total_(total_bytes),
      next_drawing_(std::chrono::steady_clock::now() + std::chrono::milliseconds(500)) {}

Progress::~Progress() {
  if (is_drawn_) redraw_line("");
}

void Progress::advance(std::uint64_t bytes) {
  static const bool is_terminal = ::isatty(STDERR_FILENO) != 0;
  if (!is_terminal || total_ == 0) return;
  const std::uint64_t done = std::min(done_ += bytes, total_);
  const std::unique_lock lock(mutex_, std::try_to_lock);
  const auto now = std::chrono::steady_clock::now();
  if (!lock || now < next_drawing_) return;
  next_drawing_ = now + std::chrono::milliseconds(100);
  is_drawn_ = true;
  redraw_line(fmt::format("{}: {} of {} ({:.0f}%)", printable(label_), human_size(done), human_size(total_),
                          100 * static_cast<double>(done) / static_cast<double>(total_)));
}

}  // namespace ckpt_doctor
