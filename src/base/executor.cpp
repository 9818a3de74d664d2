#include "base/executor.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <thread>
#include <utility>

#include "base/interrupts.hpp"

namespace ckpt_doctor {
namespace {

thread_local Executor* thread_executor = nullptr;

Budget budget_for(unsigned jobs) {
  static const unsigned cores = std::thread::hardware_concurrency();
  // A low `ulimit -n` must leave room for each thread's own files and for a repair's outputs.
  rlimit files{};
  if (::getrlimit(RLIMIT_NOFILE, &files) != 0) files.rlim_cur = 0;
  return {.computing_threads = std::clamp(jobs != 0 ? jobs : cores, 1U, Budget::most_jobs) - 1,
          .waiting_threads = jobs == 1 ? 0 : std::min<rlim_t>(files.rlim_cur / 16, 63),
          .recent_descriptors = std::clamp<rlim_t>(files.rlim_cur / 8, 1, 128),
          .held_descriptors = std::clamp<rlim_t>(files.rlim_cur / 2, 1, 16384)};
}

}  // namespace

// The threads for one kind of work, and the loops that they may join. A thread keeps its buffers, so only the same few
// may ever compute.
class Crew {
 public:
  Crew(Executor& executor, std::size_t most_threads) : executor_(executor), most_threads_(most_threads) {}
  ~Crew();

  // Wakes or starts a thread if a loop can use one. That thread calls the next, so short loops call few.
  void call_for_help();

  std::mutex mutex;          // for all of a crew and of its loops
  std::vector<Loop*> loops;  // the oldest first

 private:
  [[nodiscard]] Loop* loop_in_need() const;
  void serve();

  Executor& executor_;
  std::size_t most_threads_;
  std::vector<std::thread> threads_;
  std::size_t busy_threads_ = 0;
  std::condition_variable called_;
  bool is_dismissed_ = false;
};

struct Executor {
  const Runtime& runtime;
  Budget budget = budget_for(runtime.jobs);
  // Not a std::counting_semaphore, which in GCC 12's library can sleep on although a permit is free.
  std::size_t parsing_permits = Budget::most_jobs;
  std::mutex permit_mutex{};
  std::condition_variable permit_returned{};
  Crew computing{*this, budget.computing_threads};
  Crew waiting{*this, budget.waiting_threads};

  static Executor& current() {
    static const Runtime usual{.jobs = 1};
    static Executor without_threads{usual};
    return thread_executor != nullptr ? *thread_executor : without_threads;
  }
};

class Loop {
 public:
  Loop(Work kind, std::size_t count, std::function<void(std::size_t)> work, SpareThreads* spare = nullptr)
      : crew_(kind == Work::computing ? Executor::current().computing : Executor::current().waiting),
        count_(count),
        work_(std::move(work)),
        spare_(spare) {}

  std::size_t claim() { return next_++; }

  void run() {
    const std::size_t first = claim();
    open();
    finish(first);
  }

  void open() {
    const std::lock_guard lock(crew_.mutex);
    crew_.loops.push_back(this);
    crew_.call_for_help();
  }

  void finish(std::size_t first) {
    work_from(first);
    close();
    if (failure_) std::rethrow_exception(failure_);
  }

  void close() {
    std::unique_lock lock(crew_.mutex);
    std::erase(crew_.loops, this);
    changed_.wait(lock, [&] { return helpers_ == 0; });
  }

  bool wait_for_turn(std::size_t index) {
    std::unique_lock lock(crew_.mutex);
    changed_.wait(lock, [&] { return turn_ >= index || failed_index_ < index; });
    return failed_index_ > index;
  }

  void pass_turn(std::size_t index) {
    if (!wait_for_turn(index)) return;
    const std::lock_guard lock(crew_.mutex);
    turn_ = std::max(turn_, index + 1);
    changed_.notify_all();
  }

  // These two are for the crew, which holds its lock.
  [[nodiscard]] bool needs_help() const { return next_ < count_ && (spare_ == nullptr || spare_->count > 0); }
  void help(std::unique_lock<std::mutex>& lock) {
    ++helpers_;
    if (spare_ != nullptr) --spare_->count;
    const std::size_t first = claim();
    crew_.call_for_help();
    lock.unlock();
    work_from(first);
    lock.lock();
    if (spare_ != nullptr) ++spare_->count;
    if (--helpers_ == 0) changed_.notify_all();
  }

 private:
  void work_from(std::size_t first) {
    for (std::size_t index = first; index < count_; index = claim()) {
      try {
        stop_if_interrupted();
        work_(index);
      } catch (...) {
        next_ = count_;
        const std::lock_guard lock(crew_.mutex);
        if (index > failed_index_) return;
        failed_index_ = index;
        failure_ = std::current_exception();
        changed_.notify_all();
      }
    }
  }

  Crew& crew_;
  std::size_t count_;
  std::function<void(std::size_t)> work_;
  SpareThreads* spare_;
  std::atomic<std::size_t> next_ = 0;
  std::size_t helpers_ = 0;
  std::size_t turn_ = 0;
  std::size_t failed_index_ = count_;
  std::exception_ptr failure_;
  std::condition_variable changed_;
};

Crew::~Crew() {
  std::unique_lock lock(mutex);
  is_dismissed_ = true;
  lock.unlock();
  called_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

Loop* Crew::loop_in_need() const {
  const auto found = std::ranges::find_if(loops, &Loop::needs_help);
  return found != loops.end() ? *found : nullptr;
}

void Crew::call_for_help() {
  if (loop_in_need() == nullptr) return;
  if (busy_threads_ < threads_.size()) return called_.notify_one();
  try {
    if (threads_.size() < most_threads_) threads_.emplace_back([this] { serve(); });
  } catch (const std::exception&) {
    most_threads_ = threads_.size();  // out of threads: those that did start share the work
  }
}

void Crew::serve() {
  thread_executor = &executor_;
  for (std::unique_lock lock(mutex); !is_dismissed_;) {
    if (Loop* loop = loop_in_need()) {
      ++busy_threads_;
      loop->help(lock);
      --busy_threads_;
    } else {
      called_.wait(lock);
    }
  }
}

std::string process_variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

const Budget& Budget::current() { return Executor::current().budget; }

RuntimeScope::RuntimeScope(const Runtime& runtime)
    : own_(new Executor{runtime}), outer_(std::exchange(thread_executor, own_.get())) {}

RuntimeScope::~RuntimeScope() { thread_executor = outer_; }

const Runtime& RuntimeScope::current() { return Executor::current().runtime; }

void SpareThreads::add(std::size_t more) {
  Crew& crew = Executor::current().waiting;
  const std::lock_guard lock(crew.mutex);
  count += more;
  crew.call_for_help();
}

void parallel_for(Work kind, std::size_t count, const std::function<void(std::size_t)>& work, SpareThreads* spare) {
  const auto call = [&](std::size_t index) { work(index); };
  Loop(kind, count, call, spare).run();
}

bool Turn::wait() const { return loop.wait_for_turn(index); }

void Turn::pass() const { loop.pass_turn(index); }

void compute_in_turns(std::size_t count, const std::function<void(Turn)>& work) {
  Loop loop(Work::computing, count, [&](std::size_t index) {
    work({loop, index});
    loop.pass_turn(index);
  });
  loop.run();
}

Task::Task(std::function<void()> work)
    : loop_(std::make_unique<Loop>(Work::computing, 1, [run = std::move(work)](std::size_t /*index*/) { run(); })) {
  loop_->open();
}

Task::~Task() { loop_->close(); }

void Task::finish() { loop_->finish(loop_->claim()); }

ParsingPermit::ParsingPermit() {
  Executor& executor = Executor::current();
  std::unique_lock lock(executor.permit_mutex);
  executor.permit_returned.wait(lock, [&] { return executor.parsing_permits > 0; });
  --executor.parsing_permits;
}

ParsingPermit::~ParsingPermit() {
  Executor& executor = Executor::current();
  const std::lock_guard lock(executor.permit_mutex);
  ++executor.parsing_permits;
  executor.permit_returned.notify_one();
}

}  // namespace ckpt_doctor
