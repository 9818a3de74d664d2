#include "ckpt_doctor/store/store.hpp"

namespace ckpt_doctor {
namespace {

// A shard may sit in a subfolder; in the store every file stands at one level.
std::string flattened(std::string_view name) {
  return percent_encoded(name, [](char letter) { return letter == '/' || letter == '%'; });
}

}  // namespace

std::string RepairFolder::original(std::string_view name) const { return join_path(originals(), flattened(name)); }
std::string RepairFolder::new_file(std::string_view name) const { return join_path(new_files(), flattened(name)); }

std::string obstacle_above(const std::string& root, std::string_view name) {
  for (std::size_t slash = name.find('/'); slash != std::string_view::npos; slash = name.find('/', slash + 1)) {
    std::string path = join_path(root, name.substr(0, slash));
    const FileStatus status = link_status_of(path);
    if (status.exists() && status.type != FileType::folder) return path;
  }
  return "";
}

Strings Store::subfolders() const {
  if (link_status_of(path_).type != FileType::folder || !obstacle_above(folder_, store_path).empty()) return {};
  Strings names = list_folder(path_);
  std::erase_if(
      names, [&](const std::string& name) { return link_status_of(join_path(path_, name)).type != FileType::folder; });
  return names;
}

RepairFolder Store::repair_numbered(std::uint64_t number) const {
  return {number, fmt::format("{}/{}", path_, number)};
}

std::vector<RepairFolder> Store::repairs() const {
  std::vector<RepairFolder> found;
  for (const std::string& name : subfolders()) {
    const auto number = parse_number(name);
    if (number && std::to_string(*number) == name) found.push_back(repair_numbered(*number));
  }
  return found;
}

Strings Store::discarded() const {
  Strings paths;
  for (const std::string& name : subfolders()) {
    if (name.starts_with(discarded_prefix)) paths.push_back(join_path(path_, name));
  }
  return paths;
}

StoreSummary Store::summary() const {
  StoreSummary summary;
  try {
    for (const RepairFolder& repair : repairs()) {
      for (const std::string& part : {repair.originals(), repair.new_files()}) {
        if (link_status_of(part).type == FileType::folder) summary.size += size_of_tree(part);
      }
      summary.has_unfinished_repair = !repair.is_done();
      summary.has_begun_moving = !repair.is_done() && repair.has_journal();
    }
    for (const std::string& path : discarded()) summary.size += size_of_tree(path);
  } catch (const ReadError&) {
    // Another user's store does not keep this one from checking the model.
  }
  return summary;
}

}  // namespace ckpt_doctor
