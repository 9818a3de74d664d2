#include "cli/progress_line.hpp"

#include <fmt/format.h>

#include <chrono>
#include <mutex>
#include <ostream>
#include <utility>

#include "base/unicode.hpp"
#include "base/wording.hpp"

namespace ckpt_doctor {

decltype(Runtime::on_progress) progress_line(std::ostream& terminal) {
  using Clock = std::chrono::steady_clock;
  struct Line {
    std::mutex mutex;
    std::optional<Clock::time_point> next_drawing;
    bool is_drawn = false;
  };
  return [&terminal, line = std::make_shared<Line>()](std::string_view step, std::uint64_t done, std::uint64_t total) {
    const std::lock_guard lock(line->mutex);
    const Clock::time_point now = Clock::now();
    if (done == total) {
      if (std::exchange(line->is_drawn, false)) terminal << "\r\x1b[K";
      line->next_drawing.reset();
    } else if (!line->next_drawing) {
      line->next_drawing = now + std::chrono::milliseconds(500);
    } else if (now >= line->next_drawing) {
      line->next_drawing = now + std::chrono::milliseconds(100);
      line->is_drawn = true;
      terminal << fmt::format("\r\x1b[K{}: {} of {} ({:.0f}%)", printable(step), human_size(done), human_size(total),
                              100 * static_cast<double>(done) / static_cast<double>(total));
    }
  };
}

}  // namespace ckpt_doctor
