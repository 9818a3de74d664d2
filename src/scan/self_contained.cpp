#include "scan/self_contained.hpp"

#include "analysis/loaders/name_tables.hpp"
#include "base/executor.hpp"
#include "formats/readers.hpp"

namespace ckpt_doctor {
namespace {

std::vector<WeightSet> read_sets_of(const SelfContainedFormat& format, const Strings& names, FolderReader& reader) {
  std::map<std::string, WeightFile> files;
  for (const std::string& name : names) files[name] = {};
  parallel_for(Work::waiting, names.size(), [&](std::size_t i) {
    WeightFile& file = files.at(names[i]) = reader.open(names[i]);
    if (const auto defect = file.file ? defect_while([&] { format.read(file); }) : std::nullopt)
      file = {.name = file.name, .file = file.file, .defects = {*defect}};
  });
  return format.group(std::move(files));
}

// Ollama keeps its files under their digests.
bool is_of_format(const SelfContainedFormat& format, FolderReader& reader, const std::string& name) {
  if (format_of_name(name) || name_tables().unread_format(name)) return format_of_name(name) == format.format;
  return first_bytes_of(reader.open(name), format.signature.size()) == format.signature;
}

}  // namespace

std::vector<WeightSet> read_self_contained(const Strings& names, FolderReader& reader) {
  std::vector<WeightSet> sets;
  for (const SelfContainedFormat& format : self_contained_formats()) {
    const Strings own = filtered(names, [&](const std::string& name) { return format_of_name(name) == format.format; });
    std::ranges::move(read_sets_of(format, own, reader), std::back_inserter(sets));
  }
  return sets;
}

bool read_lone_self_contained(FolderReader& reader, Checkpoint& checkpoint) {
  const std::string& lone = checkpoint.folder->lone_file;
  for (const SelfContainedFormat& format : self_contained_formats()) {
    if (!is_of_format(format, reader, lone)) continue;
    Strings parts{lone};
    Strings others;
    for (const std::string& name : checkpoint.folder->entries) {
      if (name != lone && !is_mac_companion(name))
        (format.first_part(name) == format.first_part(lone) ? parts : others).push_back(name);
    }
    checkpoint.self_contained = read_sets_of(format, parts, reader);
    if (model_of(checkpoint.self_contained.at(0))->is_companion)
      checkpoint.sets_beside = read_self_contained(others, reader);
    return true;
  }
  return false;
}

}  // namespace ckpt_doctor
