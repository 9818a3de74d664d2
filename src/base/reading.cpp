#include "base/reading.hpp"

#include <cerrno>

#include "base/error.hpp"

namespace ckpt_doctor {
namespace {

FileStatus unless_failed(const FileStatus& status, const std::string& path) {
  // A loop of links is an answer, like a link to nothing.
  if (status.type == FileType::inaccessible && status.error != ELOOP) fail_to_read(path, status.error);
  return status;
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

Bytes File::map(std::uint64_t offset, std::uint64_t count) const {
  if (offset > size() || count > size() - offset) throw ReadError(path_, "it ends before the range that is needed");
  return Bytes(peek(offset, count));
}

FileStatus known_status(const Source& source, const std::string& path) {
  return unless_failed(source.status(path), path);
}

FileStatus known_link_status(const Source& source, const std::string& path) {
  return unless_failed(source.link_status(path), path);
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
