#include "ckpt_doctor/io/signals.hpp"

#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <functional>

#include "ckpt_doctor/io/error.hpp"
#include "ckpt_doctor/io/text.hpp"
#include "ckpt_doctor/io/unicode.hpp"

namespace ckpt_doctor {
namespace {

using SignalAction = struct sigaction;

constexpr std::array deferred_signals{SIGINT, SIGTERM, SIGHUP};

// A signal handler can reach only globals, and may take no lock.
std::array<std::atomic<const MappingWatch*>, 256> watched_mappings{};
std::array<SignalAction, deferred_signals.size()> earlier_actions{};
std::atomic<bool> interrupt_pending{false};

// An interrupt that comes after the last safe point of one repair stops the next.
std::atomic<bool> interrupt_heeded{false};
bool interrupt_carried_over = false;

void say_from_handler(std::string_view text) {
  [[maybe_unused]] const ssize_t written = ::write(STDERR_FILENO, text.data(), text.size());
}

void on_bus_error(int /*signal*/, siginfo_t* info, void* /*context*/) {
  std::string_view path = "a mapped file";
  for (const auto& slot : watched_mappings) {
    const MappingWatch* watch = slot.load();
    if (watch != nullptr && watch->covers(info->si_addr)) path = watch->shown_path();
  }
  say_from_handler("ckpt-doctor: cannot read ");
  say_from_handler(path);
  say_from_handler(": it shrank or its disk failed while it was being read; is a save in progress?\n");
  ::_exit(2);
}

void on_interrupt(int /*signal*/) { interrupt_pending = true; }

}  // namespace

void install_signal_handlers() {
  SignalAction action{};
  action.sa_sigaction = on_bus_error;
  action.sa_flags = SA_SIGINFO;
  ::sigaction(SIGBUS, &action, nullptr);
  SignalAction ignore{};
  ignore.sa_handler = SIG_IGN;
  ::sigaction(SIGXFSZ, &ignore, nullptr);
}

DeferredInterrupts::DeferredInterrupts() {
  interrupt_pending = interrupt_carried_over;
  interrupt_heeded = false;
  SignalAction action{};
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
  interrupt_carried_over = interrupt_pending.exchange(false) && !interrupt_heeded;
}

void stop_if_interrupted() {
  if (!interrupt_pending) return;
  interrupt_heeded = true;
  fail("{}", interruption_message);
}

MappingWatch::MappingWatch(std::string_view mapped, const std::string& path)
    : mapped_(mapped), shown_path_(printable(path)) {
  for (auto& slot : watched_mappings) {
    const MappingWatch* vacant = nullptr;
    if (slot.compare_exchange_strong(vacant, this)) return;
  }
}

MappingWatch::~MappingWatch() {
  for (auto& slot : watched_mappings) {
    const MappingWatch* own = this;
    if (slot.compare_exchange_strong(own, nullptr)) return;
  }
}

bool MappingWatch::covers(const void* address) const {
  const std::less<const void*> before;
  return !before(address, mapped_.data()) && before(address, mapped_.data() + mapped_.size());
}

}  // namespace ckpt_doctor
