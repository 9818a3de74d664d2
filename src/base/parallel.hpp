#pragma once

#include <cstddef>
#include <functional>

#include "ckpt_doctor/options.hpp"

namespace ckpt_doctor {

// Each thread holds a few buffers, so their number is capped to keep the promise about memory.
inline constexpr unsigned most_jobs = 8;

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

}  // namespace ckpt_doctor
