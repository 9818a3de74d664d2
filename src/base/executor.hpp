#pragma once

#include <boost/core/noncopyable.hpp>
#include <cstddef>
#include <functional>
#include <memory>

#include "ckpt_doctor/options.hpp"

// All parallel work runs here. A caller always works on its own loop and on no other, and idle threads join it. So
// loops may nest and run under a lock, and they finish even if no thread can be started.
namespace ckpt_doctor {

// What one call of the library may use at once.
struct Budget {
  static const Budget& current();

  // Beside the calling thread.
  std::size_t computing_threads = 0;
  std::size_t waiting_threads = 0;
  // Of the files that are read: those that were opened last, and those that stay open because they are needed again.
  std::size_t recent_descriptors = 0;
  std::size_t held_descriptors = 0;

  // These keep the promise about memory.
  static constexpr unsigned most_jobs = 8;  // threads that compute, each with a few buffers, and threads that parse
  static constexpr std::size_t most_checkpoints = 25;
  static constexpr std::size_t most_pieces = 40'000;  // of tensors, in the checkpoints that are examined together
};

struct Executor;
class Loop;

// Gives this thread a runtime, and an executor whose threads start when they are needed and end with the scope.
// Outside any scope, all work runs on its caller's thread.
class RuntimeScope {
 public:
  explicit RuntimeScope(const Runtime& runtime);
  ~RuntimeScope();

  static const Runtime& current();

 private:
  std::unique_ptr<Executor> own_;
  Executor* outer_;
};

// Computing follows the cores. Waiting for a disk or a server does not.
enum class Work { computing, waiting };

// How many more threads may join the waiting loops that share this. It starts at none.
struct SpareThreads {
  void add(std::size_t more);  // also while those loops run

  std::size_t count = 0;
};

// Calls `work` for 0 to count - 1. If some calls throw, the exception of the lowest index is passed on, so that the
// outcome does not depend on the number of threads.
void parallel_for(Work kind, std::size_t count, const std::function<void(std::size_t)>& work,
                  SpareThreads* spare = nullptr);

// A call's place in a loop whose calls each have a part that must run in order.
struct Turn {
  // Waits until all earlier calls have passed their turns. Returns false if one of them threw.
  [[nodiscard]] bool wait() const;
  void pass() const;  // which the end of the call does too

  Loop& loop;
  std::size_t index;
};

void compute_in_turns(std::size_t count, const std::function<void(Turn)>& work);

// One piece of computing that runs beside its caller if a thread is idle, and otherwise in `finish`.
class Task {
 public:
  explicit Task(std::function<void()> work);
  ~Task();  // waits for work that has begun

  void finish();  // passes on its exception

 private:
  std::unique_ptr<Loop> loop_;
};

// Held while a thread parses something that takes much memory, so that the many waiting threads do not all do so at
// once. A thread holds at most one.
class ParsingPermit : boost::noncopyable {
 public:
  ParsingPermit();
  ~ParsingPermit();
};

}  // namespace ckpt_doctor
