#pragma once

#include <atomic>
#include <condition_variable>
#include <exception>
#include <mutex>

namespace ckpt_doctor {

// Has threads take numbered turns. A turn is passed on also when its thread throws.
class Turns {
 public:
  class Turn {
   public:
    explicit Turn(Turns& turns) : turns_(turns), number_(turns.given_++) {}
    ~Turn() {
      wait();
      const std::lock_guard lock(turns_.mutex_);
      turns_.has_failed_ = turns_.has_failed_ || std::uncaught_exceptions() > 0;
      ++turns_.current_;
      turns_.changed_.notify_all();
    }
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;

    [[nodiscard]] std::size_t number() const { return number_; }
    // Returns whether all earlier turns went well.
    bool wait() {
      std::unique_lock lock(turns_.mutex_);
      turns_.changed_.wait(lock, [&] { return turns_.current_ == number_; });
      return !turns_.has_failed_;
    }

   private:
    Turns& turns_;
    std::size_t number_;
  };

 private:
  std::atomic<std::size_t> given_ = 0;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::size_t current_ = 0;
  bool has_failed_ = false;
};

}  // namespace ckpt_doctor
