#include "base/interrupts.hpp"

#include <array>
#include <atomic>
#include <csignal>

#include "base/error.hpp"
#include "base/text.hpp"

namespace ckpt_doctor {
namespace {

using SignalAction = struct sigaction;

constexpr std::array deferred_signals{SIGINT, SIGTERM, SIGHUP};

// A signal handler can reach only globals, and may take no lock.
std::array<SignalAction, deferred_signals.size()> earlier_actions{};
SignalAction earlier_size_action{};
std::atomic<bool> interrupt_pending{false};

// An interrupt that comes after the last safe point of one repair stops the next.
std::atomic<bool> interrupt_heeded{false};
bool interrupt_carried_over = false;

void on_interrupt(int /*signal*/) { interrupt_pending = true; }

}  // namespace

DeferredInterrupts::DeferredInterrupts() {
  interrupt_pending = interrupt_carried_over;
  interrupt_heeded = false;
  SignalAction action{};
  action.sa_handler = SIG_IGN;
  ::sigaction(SIGXFSZ, &action, &earlier_size_action);
  action.sa_handler = on_interrupt;
  action.sa_flags = SA_RESTART;
  for (std::size_t i = 0; i < deferred_signals.size(); ++i) {
    ::sigaction(deferred_signals.at(i), nullptr, &earlier_actions.at(i));
    // A job under nohup must go on ignoring what it ignored.
    if (earlier_actions.at(i).sa_handler != SIG_IGN) ::sigaction(deferred_signals.at(i), &action, nullptr);
  }
}

DeferredInterrupts::~DeferredInterrupts() {
  for (std::size_t i = 0; i < deferred_signals.size(); ++i) {
    ::sigaction(deferred_signals.at(i), &earlier_actions.at(i), nullptr);
  }
  ::sigaction(SIGXFSZ, &earlier_size_action, nullptr);
  interrupt_carried_over = interrupt_pending.exchange(false) && !interrupt_heeded;
}

void stop_if_interrupted() {
  if (!interrupt_pending) return;
  interrupt_heeded = true;
  throw Interrupted();
}

}  // namespace ckpt_doctor
