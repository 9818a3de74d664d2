#pragma once

#include <cstddef>
#include <functional>

namespace ckpt_doctor {

// Each thread holds a few buffers, so their number is capped to keep the promise about memory.
inline constexpr unsigned most_jobs = 8;

// Sets how many threads parallel_for uses; 0 means one for each core.
void set_jobs(unsigned count);

// Calls `work` for 0 to count - 1. If some calls throw, the exception of the lowest index is passed on, so that the
// outcome does not depend on the number of threads. A nested call runs on its caller's thread.
void parallel_for(std::size_t count, const std::function<void(std::size_t)>& work);

}  // namespace ckpt_doctor
