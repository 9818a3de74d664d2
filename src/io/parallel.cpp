#include "ckpt_doctor/io/parallel.hpp"

#include <algorithm>
#include <atomic>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "ckpt_doctor/io/signals.hpp"

namespace ckpt_doctor {
namespace {

std::atomic<unsigned> requested_jobs{0};
thread_local bool is_working = false;

unsigned job_count() {
  static const unsigned cores = std::thread::hardware_concurrency();
  return std::clamp(requested_jobs != 0 ? requested_jobs.load() : cores, 1U, most_jobs);
}

}  // namespace

void set_jobs(unsigned count) { requested_jobs = count; }

void parallel_for(std::size_t count, const std::function<void(std::size_t)>& work) {
  if (is_working || count < 2 || job_count() == 1) {
    for (std::size_t index = 0; index < count; ++index) {
      stop_if_interrupted();
      work(index);
    }
    return;
  }
  std::atomic<std::size_t> next{0};
  std::mutex failure_mutex;
  std::exception_ptr failure;
  std::size_t failed_index = count;
  const auto drain = [&] {
    is_working = true;
    for (std::size_t index = next++; index < count; index = next++) {
      try {
        stop_if_interrupted();
        work(index);
      } catch (...) {
        next = count;
        const std::lock_guard lock(failure_mutex);
        if (index < failed_index) {
          failed_index = index;
          failure = std::current_exception();
        }
      }
    }
    is_working = false;
  };
  std::vector<std::thread> threads;
  try {
    while (threads.size() + 1 < std::min<std::size_t>(job_count(), count)) threads.emplace_back(drain);
  } catch (const std::system_error&) {
    // Out of threads: those that did start share the work.
  }
  drain();
  for (std::thread& thread : threads) thread.join();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace ckpt_doctor
