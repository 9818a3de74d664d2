#include "faults/repair/image.hpp"

#include <filesystem>

#include "support/files.hpp"
#include "write/disk.hpp"

namespace ckpt_doctor::testing {
namespace {

void add_to_image(Image& image, const std::string& folder, const std::string& name) {
  const std::string path = join_path(folder, name);
  const FileStatus status = link_status_of(path);
  image[name] = {status.type == FileType::folder, status.type == FileType::regular ? read_whole_file(path) : "",
                 status.modified_ns, status.inode};
  if (status.type != FileType::folder) return;
  for (const std::string& child : list_folder(path)) add_to_image(image, folder, join_path(name, child));
}

}  // namespace

Image image_of(const std::string& folder) {
  Image image;
  add_to_image(image, folder, "");
  return image;
}

void restore(const Image& image, const std::string& folder) {
  Disk disk;
  disk.remove_tree(folder);
  std::map<std::uint64_t, std::string> written;
  for (const auto& [name, entry] : image) {
    const std::string path = join_path(folder, name);
    if (entry.is_folder) {
      disk.make_folder(path);
    } else if (const auto [first, is_new] = written.try_emplace(entry.identity, path); is_new) {
      disk.create(path, std::nullopt)->write(0, entry.bytes);
    } else {
      std::filesystem::create_hard_link(first->second, path);
    }
  }
  for (const auto& [name, entry] : image) disk.set_modified(join_path(folder, name), entry.modified_ns);
}

std::string outline(const Image& image) {
  std::string text;
  for (const auto& [name, entry] : image) text += name + " " + std::to_string(entry.bytes.size()) + "\n";
  return text;
}

}  // namespace ckpt_doctor::testing
