#include "scan/nested_files.hpp"

#include "base/limits.hpp"
#include "read/folder_reader.hpp"

namespace ckpt_doctor {

NestedFiles nested_files(const Source& source, const std::string& folder) {
  NestedFiles found;
  for (Strings waiting{""}; !waiting.empty();) {
    const std::string below = std::move(waiting.back());
    waiting.pop_back();
    const auto defect = defect_while([&] {
      const Listing listing = listing_of(source, path_below(folder, below));
      for (const FolderEntry& entry : *listing) {
        std::string path = join_path(below, entry.name);
        if (source.link_status(join_path(folder, path)).type == FileType::folder) {
          if (entry.name != ".git") waiting.push_back(std::move(path));
        } else if (!below.empty()) {
          found.paths.push_back(std::move(path));
        }
      }
      limits::nested_files.enforce(found.paths.size() + waiting.size());
    });
    if (defect) return {std::move(found.paths), fmt::format("the subfolder {} {}", below, defect->message)};
  }
  return found;
}

}  // namespace ckpt_doctor
