#include "base/reading.hpp"

#include <sys/mman.h>

#include <cerrno>
#include <new>

#include "base/error.hpp"

namespace ckpt_doctor {
namespace {

FileStatus unless_failed(const FileStatus& status, const std::string& path) {
  // A loop of links is an answer, like a link to nothing.
  if (status.type == FileType::inaccessible && status.error != ELOOP) fail_to_read(path, status.error);
  return status;
}

// Uninitialised. Faulting in a large one page by page would take as long as filling it.
std::shared_ptr<char> allocate_buffer(std::size_t size) {
  constexpr std::size_t huge_page = 2 << 20;
  const std::align_val_t alignment{size >= huge_page ? huge_page : alignof(std::max_align_t)};
  std::shared_ptr<char> buffer(static_cast<char*>(::operator new(size, alignment)),
                               [alignment](char* start) { ::operator delete(start, alignment); });
#ifdef __linux__
  constexpr int use_huge_pages = 14;  // MADV_HUGEPAGE, which old headers lack
  if (size >= huge_page) ::madvise(buffer.get(), size, use_huge_pages);
#endif
  return buffer;
}

}  // namespace

Bytes::Bytes(std::string text) {
  auto owned = std::make_shared<const std::string>(std::move(text));
  view_ = *owned;
  owner_ = std::move(owned);
}

void File::read(std::uint64_t offset, std::span<char> into) const {
  const ReadRequest request{offset, into};
  read_ranges({&request, 1});
}

std::string File::peek(std::uint64_t offset, std::uint64_t count) const {
  std::string bytes(offset < size() ? std::min(count, size() - offset) : 0, '\0');
  if (!bytes.empty()) read(offset, bytes);
  return bytes;
}

Bytes File::copy(std::uint64_t offset, std::uint64_t count) const {
  if (offset > size() || count > size() - offset) throw ReadError(path_, "it ends before the range that is needed");
  const std::shared_ptr<char> buffer = allocate_buffer(count + Bytes::padding);
  std::fill_n(buffer.get() + count, Bytes::padding, '\0');
  if (count > 0) read(offset, {buffer.get(), count});
  return {buffer, {buffer.get(), count}, true};
}

void parse_in_place(const File& file, const std::function<void()>& parse) {
  try {
    parse();
  } catch (const FormatError&) {
    file.require_mappings_whole();
    throw;
  }
  file.require_mappings_whole();
}

std::vector<FolderEntry> Source::entries(const std::string& folder) const {
  std::vector<FolderEntry> found;
  for (std::string& name : list(folder)) found.push_back({std::move(name)});
  return found;
}

FileStatus known_status(const Source& source, const std::string& path) {
  return unless_failed(source.status(path), path);
}

FileStatus known_link_status(const Source& source, const std::string& path) {
  return unless_failed(source.link_status(path), path);
}

Strings names_of(const std::vector<FolderEntry>& entries) {
  Strings names;
  names.reserve(entries.size());
  for (const FolderEntry& entry : entries) names.push_back(entry.name);
  return names;
}

std::string read_whole_file(const Source& source, const std::string& path) {
  const FilePtr file = source.open(path);
  return file->peek(0, file->size());
}

std::string folder_of(const Source& source, const std::string& path) {
  return source.status(path).type == FileType::folder ? path : parent_of(path);
}

std::uint64_t size_of_tree(const Source& source, const std::string& path) {
  const FileStatus status = source.link_status(path);
  if (status.type != FileType::folder) return status.type == FileType::regular ? status.size : 0;
  std::uint64_t total = 0;
  for (const std::string& name : source.list(path)) total += size_of_tree(source, join_path(path, name));
  return total;
}

std::string obstacle_above(const Source& source, const std::string& root, std::string_view name) {
  for (std::size_t slash = name.find('/'); slash != std::string_view::npos; slash = name.find('/', slash + 1)) {
    std::string path = join_path(root, name.substr(0, slash));
    const FileStatus status = source.link_status(path);
    if (status.exists() && status.type != FileType::folder) return path;
  }
  return "";
}

}  // namespace ckpt_doctor
