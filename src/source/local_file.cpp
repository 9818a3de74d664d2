#include "source/local_file.hpp"

#include <fcntl.h>
#ifdef __linux__
#include <sys/vfs.h>
#else
#include <sys/mount.h>
#endif

#include <algorithm>
#include <boost/interprocess/mapped_region.hpp>
#include <cerrno>
#include <map>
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

bool is_local_file_system(int descriptor) {
  struct statfs system {};
  if (::fstatfs(descriptor, &system) != 0) return false;
#ifdef __linux__
  // ext4, XFS, Btrfs, F2FS, ZFS, bcachefs, tmpfs and overlayfs.
  constexpr std::array<std::uint32_t, 8> local_types{0xEF53,     0x58465342, 0x9123683E, 0xF2F52010,
                                                     0x2FC12FC1, 0xCA451A4E, 0x01021994, 0x794C7630};
  return contains(local_types, static_cast<std::uint32_t>(system.f_type));
#else
  return (system.f_flags & MNT_LOCAL) != 0;
#endif
}

// On a network or FUSE file system each page fault may be a round trip, where a whole read is one. So may this
// question, which is therefore asked once for each device.
bool has_cheap_page_faults(const LocalFile& file) {
  static std::mutex mutex;
  static std::map<std::uint64_t, bool> by_device;
  const std::uint64_t device = file.status().device;
  const std::lock_guard lock(mutex);
  if (!by_device.contains(device)) by_device[device] = is_local_file_system(file.descriptor()->number());
  return by_device[device];
}

// Lets Boost map a descriptor that is already open, so the mapping is of the very file that was scanned.
struct MappableDescriptor {
  int number;
  [[nodiscard]] interprocess::mapping_handle_t get_mapping_handle() const {
    return interprocess::ipcdetail::mapping_handle_from_file_handle(number);
  }
};

// It has one more page than was asked for, to be filled with zeros: they pad it, and stop any search for a delimiter.
struct WatchedRegion {
  WatchedRegion(const LocalFile& file, std::uint64_t offset, std::uint64_t count, FaultFlag fault)
      : region(MappableDescriptor{file.descriptor()->number()}, interprocess::read_only,
               static_cast<interprocess::offset_t>(offset), count + interprocess::mapped_region::get_page_size()),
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
  // A cut within a page, or a new save over the old one, raises no signal.
  if (has_unchecked_mapping_.exchange(fault_.use_count() > 1) && !*fault_) {
    const FileStatus now = status_of_open_file(*descriptor(), path());
    if (now.size < size()) throw ReadError(path(), shrank);
    if (now.modified_ns != status().modified_ns)
      throw ReadError(path(), "it changed while it was being read; is a save in progress?");
  }
  if (*fault_) throw ReadError(path(), "it shrank or its disk failed while it was being read; is a save in progress?");
}

Bytes LocalFile::map(std::uint64_t offset, std::uint64_t count) const {
  // Below this size, a read costs less than making and removing a mapping.
  return count >= 64 << 10 && has_cheap_page_faults(*this) ? map_or_copy(offset, count, false) : copy(offset, count);
}

// A large copy would take memory for all that is skipped, so this maps on any file system.
Bytes LocalFile::map_to_skim(std::uint64_t offset, std::uint64_t count) const {
  return count > 4 << 20 ? map_or_copy(offset, count, true) : map(offset, count);
}

Bytes LocalFile::map_or_copy(std::uint64_t offset, std::uint64_t count, bool is_skimmed) const {
  if (offset > size() || count > size() - offset) throw ReadError(path(), shrank);
  try {
    auto mapped = std::make_shared<WatchedRegion>(*this, offset, count, fault_);
    const std::string_view bytes = mapped->bytes();
    if (!mapped->watch.is_watched() || !replace_with_zeros(bytes.substr(bytes.size() - 1))) return copy(offset, count);
    // Without this advice a page fault reads megabytes of tensor data around the pickle.
    if (is_skimmed) mapped->region.advise(interprocess::mapped_region::advice_random);
    mapped->region.advise(interprocess::mapped_region::advice_willneed);
    has_unchecked_mapping_ = true;
    return {mapped, bytes.substr(0, count), true};
  } catch (const interprocess::interprocess_exception&) {
    return copy(offset, count);  // some network and FUSE file systems cannot map
  }
}

}  // namespace ckpt_doctor
