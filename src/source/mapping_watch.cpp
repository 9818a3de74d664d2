#include "source/mapping_watch.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <functional>
#include <mutex>
#include <thread>

namespace ckpt_doctor {
namespace {

// A signal handler can reach only globals, and may take no lock.
std::array<std::atomic<const MappingWatch*>, 256> watched_mappings{};
std::atomic<int> handlers_at_work{0};
const auto page_size = static_cast<std::uintptr_t>(::sysconf(_SC_PAGESIZE));
struct sigaction earlier_bus_action {};

void on_bus_error(int /*signal*/, siginfo_t* info, void* /*context*/) {
  ++handlers_at_work;
  const bool is_absorbed = std::any_of(watched_mappings.begin(), watched_mappings.end(), [&](const auto& slot) {
    const MappingWatch* watch = slot.load();
    return watch != nullptr && watch->absorbs_fault_at(info->si_addr);
  });
  --handlers_at_work;
  if (is_absorbed) return;
  ::sigaction(SIGBUS, &earlier_bus_action, nullptr);
  static_cast<void>(std::raise(SIGBUS));
}

void handle_bus_errors() {
  struct sigaction action {};
  action.sa_sigaction = on_bus_error;
  action.sa_flags = SA_SIGINFO;
  ::sigaction(SIGBUS, &action, &earlier_bus_action);
}

}  // namespace

bool replace_with_zeros(std::string_view mapped) {
  const std::size_t lead = reinterpret_cast<std::uintptr_t>(mapped.data()) % page_size;
  return ::mmap(const_cast<char*>(mapped.data() - lead), lead + mapped.size(), PROT_READ,
                MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED;
}

MappingWatch::MappingWatch(std::string_view mapped, FaultFlag fault) : mapped_(mapped), fault_(std::move(fault)) {
  static std::once_flag once;
  std::call_once(once, handle_bus_errors);
  is_watched_ = std::any_of(watched_mappings.begin(), watched_mappings.end(), [&](auto& slot) {
    const MappingWatch* vacant = nullptr;
    return slot.compare_exchange_strong(vacant, this);
  });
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
  return replace_with_zeros(mapped_);
}

}  // namespace ckpt_doctor
