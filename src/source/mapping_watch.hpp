#pragma once

#include <atomic>
#include <boost/core/noncopyable.hpp>
#include <memory>
#include <string_view>

namespace ckpt_doctor {

using FaultFlag = std::shared_ptr<std::atomic<bool>>;

// Replaces the pages that hold this part of a mapping. Returns whether that worked.
bool replace_with_zeros(std::string_view mapped);

// While one lives, a SIGBUS in its range sets the flag, and the whole range reads as zeros from then on. Any other
// SIGBUS goes to the handler that the process had before.
class MappingWatch : boost::noncopyable {
 public:
  MappingWatch(std::string_view mapped, FaultFlag fault);
  ~MappingWatch();

  // False when too many mappings are watched already. This one must then not be read.
  [[nodiscard]] bool is_watched() const { return is_watched_; }

  // For the signal handler. Returns whether the address is in the range, and can now be read.
  [[nodiscard]] bool absorbs_fault_at(const void* address) const;

 private:
  std::string_view mapped_;
  FaultFlag fault_;
  bool is_watched_ = false;
};

}  // namespace ckpt_doctor
