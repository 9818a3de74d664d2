#pragma once

namespace ckpt_doctor {

// While one lives, Ctrl-C and SIGTERM only set a flag, so that work can stop at a point of its own choosing. A write
// past the file size limit then fails like any other, instead of ending the process.
class DeferredInterrupts {
 public:
  DeferredInterrupts();
  ~DeferredInterrupts();
  DeferredInterrupts(const DeferredInterrupts&) = delete;
  DeferredInterrupts& operator=(const DeferredInterrupts&) = delete;
};

// Throws Interrupted once an interrupt has been deferred.
void stop_if_interrupted();

}  // namespace ckpt_doctor
