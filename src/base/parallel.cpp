#include "base/parallel.hpp"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "base/interrupts.hpp"

namespace ckpt_doctor {
namespace {

thread_local const Runtime* thread_runtime = nullptr;
thread_local bool is_working = false;

unsigned job_count() {
  static const unsigned cores = std::thread::hardware_concurrency();
  const unsigned requested = RuntimeScope::current().jobs;
  return std::clamp(requested != 0 ? requested : cores, 1U, most_jobs);
}

}  // namespace

std::string process_variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

RuntimeScope::RuntimeScope(const Runtime& runtime) : outer_(std::exchange(thread_runtime, &runtime)) {}

RuntimeScope::~RuntimeScope() { thread_runtime = outer_; }

const Runtime& RuntimeScope::current() {
  static const Runtime usual;
  return thread_runtime != nullptr ? *thread_runtime : usual;
}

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
  const auto drain = [&, &runtime = RuntimeScope::current()] {
    const RuntimeScope scope(runtime);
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
