#include "base/executor.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <exception>
#include <mutex>
#include <semaphore>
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

std::counting_semaphore<most_jobs>& free_turns() {
  static std::counting_semaphore<most_jobs> turns(most_jobs);
  return turns;
}

// Takes as many of the spare waiting threads as it can get.
class Waiters {
 public:
  explicit Waiters(std::size_t wanted) {
    // Each holds descriptors, so a low `ulimit -n` allows fewer.
    rlimit files{};
    const std::size_t most = wanted > 0 && ::getrlimit(RLIMIT_NOFILE, &files) == 0
                                 ? std::min<std::size_t>(files.rlim_cur / 16, most_waiters)
                                 : 0;
    for (std::size_t used = in_use; used < most;) {
      if (!in_use.compare_exchange_weak(used, std::min(used + wanted, most))) continue;
      count_ = std::min(wanted, most - used);
      break;
    }
  }
  ~Waiters() { in_use -= count_; }
  Waiters(const Waiters&) = delete;
  Waiters& operator=(const Waiters&) = delete;

  [[nodiscard]] std::size_t count() const { return count_; }

 private:
  static inline std::atomic<std::size_t> in_use = 0;
  std::size_t count_ = 0;
};

void share_work(std::size_t count, std::size_t helpers, const std::function<void(std::size_t)>& work) {
  std::atomic<std::size_t> next{0};
  std::mutex failure_mutex;
  std::exception_ptr failure;
  std::size_t failed_index = count;
  const auto drain = [&, &runtime = RuntimeScope::current()] {
    const RuntimeScope scope(runtime);
    const bool was_working = std::exchange(is_working, is_working || helpers > 0);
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
    is_working = was_working;
  };
  std::vector<std::thread> threads;
  try {
    while (threads.size() < helpers && next < count) threads.emplace_back(drain);
  } catch (const std::system_error&) {
    // Out of threads: those that did start share the work.
  }
  drain();
  for (std::thread& thread : threads) thread.join();
  if (failure) std::rethrow_exception(failure);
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
  share_work(count, is_working || count < 2 ? 0 : std::min<std::size_t>(job_count(), count) - 1, work);
}

ParsingTurn::ParsingTurn() { free_turns().acquire(); }

ParsingTurn::~ParsingTurn() { free_turns().release(); }

void concurrent_for(std::size_t count, const std::function<void(std::size_t)>& work) {
  const Waiters waiters(count < 2 || RuntimeScope::current().jobs == 1 ? 0 : count - 1);
  share_work(count, waiters.count(), work);
}

}  // namespace ckpt_doctor
