#include "source/local_file.hpp"

#include <fcntl.h>

#include <algorithm>
#include <boost/interprocess/mapped_region.hpp>
#include <cerrno>
#include <mutex>
#include <vector>

#include "base/error.hpp"
#include "base/executor.hpp"
#include "source/local_disk.hpp"

namespace ckpt_doctor {
namespace {

namespace interprocess = boost::interprocess;

constexpr const char* shrank = "it shrank while it was being read; is a save or a download in progress?";

// Most files are read once, so their descriptors last only until later ones push them out.
struct DescriptorPool {
  std::mutex mutex;
  std::vector<std::shared_ptr<const Descriptor>> recent;
  std::size_t next = 0;
  std::atomic<std::size_t> held = 0;

  void keep(std::shared_ptr<const Descriptor> descriptor) {
    const std::lock_guard lock(mutex);
    recent.resize(Budget::current().recent_descriptors);
    recent.at(next++ % recent.size()).swap(descriptor);  // which is closed after the lock is released
  }
};

DescriptorPool& descriptor_pool() {
  static DescriptorPool pool;
  return pool;
}

std::shared_ptr<const Descriptor> open_for_reading(const std::string& path) {
  // The flags are for a FIFO or a terminal that has taken the file's place.
  const int number = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
  if (number < 0) fail_to_read(path, errno);
  return std::make_shared<const Descriptor>(number);
}

FileStatus status_of_open_file(const Descriptor& descriptor, const std::string& path) {
  const FileStatus status = status_of_descriptor(descriptor.number());
  if (status.error != 0) fail_to_read(path, status.error);
  return status;
}

// Lets Boost map a descriptor that is already open, so the mapping is of the very file that was scanned.
struct MappableDescriptor {
  int number;
  [[nodiscard]] interprocess::mapping_handle_t get_mapping_handle() const {
    return interprocess::ipcdetail::mapping_handle_from_file_handle(number);
  }
};

struct WatchedRegion {
  WatchedRegion(const LocalFile& file, std::uint64_t offset, std::uint64_t count, FaultFlag fault)
      : region(MappableDescriptor{file.descriptor()->number()}, interprocess::read_only,
               static_cast<interprocess::offset_t>(offset), count),
        watch(bytes(), std::move(fault)) {}

  [[nodiscard]] std::string_view bytes() const {
    return {static_cast<const char*>(region.get_address()), region.get_size()};
  }

  interprocess::mapped_region region;
  MappingWatch watch;
};

}  // namespace

FilePtr LocalFile::open(const std::string& path) {
  const auto descriptor = open_for_reading(path);
  auto file = std::make_shared<LocalFile>(path, status_of_open_file(*descriptor, path));
  if (file->status().type != FileType::regular) throw ReadError(path, "it is not a regular file");
  file->pooled_ = descriptor;
  descriptor_pool().keep(descriptor);
  return file;
}

LocalFile::~LocalFile() {
  if (held_) --descriptor_pool().held;
}

std::shared_ptr<const Descriptor> LocalFile::descriptor() const {
  const std::lock_guard lock(mutex_);
  if (auto pooled = pooled_.lock()) return pooled;
  auto reopened = open_for_reading(path());
  if (!status_of_open_file(*reopened, path()).is_same_file(status())) {
    throw ReadError(path(), "it was replaced while it was being read; is a save in progress?");
  }
  pooled_ = reopened;
  // A file that is needed again, as each rank's is for every tensor, stays open.
  if (DescriptorPool& pool = descriptor_pool(); pool.held++ < Budget::current().held_descriptors) {
    held_ = reopened;
  } else {
    --pool.held;
    pool.keep(reopened);
  }
  return reopened;
}

void LocalFile::read_ranges(std::span<const ReadRequest> requests) const {
  const auto source = descriptor();
  for (auto [offset, into] : requests) {
    while (!into.empty()) {
      const ssize_t count = ::pread(source->number(), into.data(), into.size(), static_cast<off_t>(offset));
      if (count < 0 && errno == EINTR) continue;
      if (count <= 0) throw ReadError(path(), count == 0 ? shrank : system_message(errno));
      into = into.subspan(static_cast<std::size_t>(count));
      offset += static_cast<std::uint64_t>(count);
    }
  }
}

void LocalFile::require_mappings_whole() const {
  if (*fault_) throw ReadError(path(), "it shrank or its disk failed while it was being read; is a save in progress?");
}

Bytes LocalFile::map(std::uint64_t offset, std::uint64_t count) const {
  if (offset > size() || count > size() - offset) throw ReadError(path(), shrank);
  // On a network disk each page fault may be a round trip, where a read is one.
  if (count <= 4 << 20) return copy(offset, count);
  try {
    auto mapped = std::make_shared<WatchedRegion>(*this, offset, count, fault_);
    if (!mapped->watch.is_watched()) return copy(offset, count);
    // Without this advice a page fault reads megabytes of tensor data around the header.
    mapped->region.advise(interprocess::mapped_region::advice_random);
    mapped->region.advise(interprocess::mapped_region::advice_willneed);
    return {mapped, mapped->bytes()};
  } catch (const interprocess::interprocess_exception&) {
    return copy(offset, count);  // some network and FUSE file systems cannot map
  }
}

}  // namespace ckpt_doctor
