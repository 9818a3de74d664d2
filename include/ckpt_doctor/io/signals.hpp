#pragma once

#include <string>
#include <string_view>

namespace ckpt_doctor {

// Turns SIGBUS into a message and exit status 2, and lets a write past the file size limit fail like any other.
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

// Tells the SIGBUS handler which file a range of memory belongs to.
class MappingWatch {
 public:
  MappingWatch(std::string_view mapped, const std::string& path);
  ~MappingWatch();
  MappingWatch(const MappingWatch&) = delete;
  MappingWatch& operator=(const MappingWatch&) = delete;

  [[nodiscard]] bool covers(const void* address) const;
  [[nodiscard]] const std::string& shown_path() const { return shown_path_; }

 private:
  std::string_view mapped_;
  std::string shown_path_;
};

}  // namespace ckpt_doctor
