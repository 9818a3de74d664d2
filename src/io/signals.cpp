#include "ckpt_doctor/io/signals.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <functional>
#include <thread>

#include "ckpt_doctor/io/error.hpp"
#include "ckpt_doctor/io/text.hpp"

namespace ckpt_doctor {
namespace {

using SignalAction = struct sigaction;

constexpr std::array deferred_signals{SIGINT, SIGTERM, SIGHUP};

// A signal handler can reach only globals, and may take no lock.
std::array<std::atomic<const MappingWatch*>, 256> watched_mappings{};
std::atomic<int> handlers_at_work{0};
const auto page_size = static_cast<std::uintptr_t>(::sysconf(_SC_PAGESIZE));
std::array<SignalAction, deferred_signals.size()> earlier_actions{};
std::atomic<bool> interrupt_pending{false};

// An interrupt that comes after the last safe point of one repair stops the next.
std::atomic<bool> interrupt_heeded{false};
bool interrupt_carried_over = false;

void on_bus_error(int /*signal*/, siginfo_t* info, void* /*context*/) {
  ++handlers_at_work;
  const bool is_absorbed = std::any_of(watched_mappings.begin(), watched_mappings.end(), [&](const auto& slot) {
    const MappingWatch* watch = slot.load();
    return watch != nullptr && watch->absorbs_fault_at(info->si_addr);
  });
  --handlers_at_work;
  if (is_absorbed) return;
  constexpr std::string_view message = "ckpt-doctor: a mapped file shrank or its disk failed while it was being read\n";
  [[maybe_unused]] const ssize_t written = ::write(STDERR_FILENO, message.data(), message.size());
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

MappingWatch::MappingWatch(std::string_view mapped, FaultFlag fault) : mapped_(mapped), fault_(std::move(fault)) {
  for (auto& slot : watched_mappings) {
    const MappingWatch* vacant = nullptr;
    if (slot.compare_exchange_strong(vacant, this)) return;
  }
}

MappingWatch::~MappingWatch() {
  for (auto& slot : watched_mappings) {
    const MappingWatch* own = this;
    if (slot.compare_exchange_strong(own, nullptr)) break;
  }
  // A handler on another thread may still be looking at this watch.
  while (handlers_at_work > 0) std::this_thread::yield();
}

bool MappingWatch::absorbs_fault_at(const void* address) const {
  const std::less<const void*> before;
  if (before(address, mapped_.data()) || !before(address, mapped_.data() + mapped_.size())) return false;
  *fault_ = true;
  const std::size_t lead = reinterpret_cast<std::uintptr_t>(mapped_.data()) % page_size;
  return ::mmap(const_cast<char*>(mapped_.data() - lead), lead + mapped_.size(), PROT_READ,
                MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED;
}

}  // namespace ckpt_doctor
