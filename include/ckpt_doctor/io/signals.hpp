#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <string_view>

namespace ckpt_doctor {

// Survives SIGBUS in a watched mapping, and lets a write past the file size limit fail like any other.
void install_signal_handlers();

// While one lives, Ctrl-C and SIGTERM only set a flag, so that work can stop at a point of its own choosing.
class DeferredInterrupts {
 public:
  DeferredInterrupts();
  ~DeferredInterrupts();
  DeferredInterrupts(const DeferredInterrupts&) = delete;
  DeferredInterrupts& operator=(const DeferredInterrupts&) = delete;
};

inline constexpr std::string_view interruption_message = "interrupted; nothing was changed";

// Throws Error once an interrupt has been deferred.
void stop_if_interrupted();

using FaultFlag = std::shared_ptr<std::atomic<bool>>;

// While one lives, a SIGBUS in its range sets the flag, and the whole range reads as zeros from then on.
class MappingWatch {
 public:
  MappingWatch(std::string_view mapped, FaultFlag fault);
  ~MappingWatch();
  MappingWatch(const MappingWatch&) = delete;
  MappingWatch& operator=(const MappingWatch&) = delete;

  // For the signal handler. Returns whether the address is in the range, and can now be read.
  [[nodiscard]] bool absorbs_fault_at(const void* address) const;

 private:
  std::string_view mapped_;
  FaultFlag fault_;
};

}  // namespace ckpt_doctor
