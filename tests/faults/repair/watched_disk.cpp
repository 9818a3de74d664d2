#include "faults/repair/watched_disk.hpp"

namespace ckpt_doctor::testing {

class WatchedDisk::WatchedFile final : public OutputFile {
 public:
  WatchedFile(WatchedDisk& disk, std::string path, std::unique_ptr<OutputFile> file)
      : disk_(disk), path_(std::move(path)), file_(std::move(file)) {}

  void write(std::uint64_t offset, std::span<const char> bytes) override {
    disk_.perform({Action::write, path_}, [&] { file_->write(offset, bytes); });
  }

  std::uint64_t copy(std::uint64_t offset, const File& source, std::uint64_t source_offset,
                     std::uint64_t size) override {
    std::uint64_t copied = 0;
    disk_.perform({Action::copy, path_}, [&] { copied = file_->copy(offset, source, source_offset, size); });
    return copied;
  }

  void start_flush(std::uint64_t /*offset*/, std::uint64_t /*size*/) override {}
  void sync_and_close() override {
    disk_.perform({Action::sync_file, path_}, [&] { file_.reset(); });
  }

 private:
  WatchedDisk& disk_;
  std::string path_;
  std::unique_ptr<OutputFile> file_;
};

void WatchedDisk::perform(const Step& step, const std::function<void()>& change) const {
  before(step);
  change();
  after(step);
}

void WatchedDisk::at(Action action, std::string part, std::function<void()> event) {
  before = [action, wanted = std::move(part), pending = std::move(event)](const Step& step) mutable {
    if (pending && step.action == action && has(step.path, wanted)) std::exchange(pending, nullptr)();
  };
}

std::unique_ptr<OutputFile> WatchedDisk::create(const std::string& path, const std::optional<Access>& access) {
  std::unique_ptr<OutputFile> file;
  perform({Action::create, path}, [&] { file = Disk::create(path, access); });
  return std::make_unique<WatchedFile>(*this, path, std::move(file));
}

bool WatchedDisk::make_folder(const std::string& path) {
  if (link_status_of(path).exists()) return false;
  bool is_made = false;
  perform({Action::make_folder, path}, [&] { is_made = Disk::make_folder(path); });
  return is_made;
}

void WatchedDisk::move(const std::string& from, const std::string& to) {
  const bool can_link = abilities_.has_hard_links && link_status_of(from).type != FileType::folder;
  if (abilities_.has_exclusive_rename || can_link) return Disk::move(from, to);
  perform({Action::rename, from, to}, [&] { Disk::move(from, to); });
}

bool WatchedDisk::rename_without_replacing(const std::string& from, const std::string& to) {
  if (!abilities_.has_exclusive_rename) return false;
  perform({Action::rename, from, to}, [&] {
    if (!Disk::rename_without_replacing(from, to)) Disk().move(from, to);
  });
  return true;
}

bool WatchedDisk::hard_link(const std::string& from, const std::string& to) {
  if (!abilities_.has_hard_links || link_status_of(from).type == FileType::folder) return false;
  bool is_linked = false;
  perform({Action::link, from, to}, [&] { is_linked = Disk::hard_link(from, to); });
  return is_linked;
}

void WatchedDisk::remove(const std::string& path) {
  if (link_status_of(path).exists()) perform({Action::remove, path}, [&] { Disk::remove(path); });
}

void WatchedDisk::sync_folder(const std::string& path) {
  perform({Action::sync_folder, path}, [] {});
}

void WatchedDisk::set_modified(const std::string& path, std::int64_t modified_ns) {
  perform({Action::set_modified, path}, [&] { Disk::set_modified(path, modified_ns); });
}

std::optional<std::uint64_t> WatchedDisk::free_space(const std::string& /*path*/) { return abilities_.free_space; }

Disk::Locking WatchedDisk::lock(const std::string& folder, Descriptor& holder) {
  return abilities_.locking ? *abilities_.locking : Disk::lock(folder, holder);
}

}  // namespace ckpt_doctor::testing
