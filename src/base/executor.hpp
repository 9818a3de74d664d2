#pragma once

#include <cstddef>
#include <functional>

#include "ckpt_doctor/options.hpp"

namespace ckpt_doctor {

// Each thread holds a few buffers, so their number is capped to keep the promise about memory.
inline constexpr unsigned most_jobs = 8;
inline constexpr unsigned most_waiters = 63;  // beside the thread that starts them

// Makes a runtime that of this thread, and of the threads that parallel_for starts from it.
class RuntimeScope {
 public:
  explicit RuntimeScope(const Runtime& runtime);
  ~RuntimeScope();
  RuntimeScope(const RuntimeScope&) = delete;
  RuntimeScope& operator=(const RuntimeScope&) = delete;

  static const Runtime& current();

 private:
  const Runtime* outer_;
};

// Calls `work` for 0 to count - 1. If some calls throw, the exception of the lowest index is passed on, so that the
// outcome does not depend on the number of threads. A nested call runs on its caller's thread.
void parallel_for(std::size_t count, const std::function<void(std::size_t)>& work);

// The same for work that mostly waits for a disk or a server, so its threads do not follow the cores. Calls may nest,
// and share one allowance of threads.
void concurrent_for(std::size_t count, const std::function<void(std::size_t)>& work);

// Held while a thread parses something that takes much memory, so that the many threads of concurrent_for do not all
// do so at once. A thread holds at most one.
class ParsingTurn {
 public:
  ParsingTurn();
  ~ParsingTurn();
  ParsingTurn(const ParsingTurn&) = delete;
  ParsingTurn& operator=(const ParsingTurn&) = delete;
};

}  // namespace ckpt_doctor
