#include "fuzz/archive.hpp"

#include "formats/torch/zip.hpp"

namespace ckpt_doctor::fuzz {

std::string little_endian(std::uint64_t number, std::size_t width) {
  return {reinterpret_cast<const char*>(&number), width};
}

std::string torch_archive(const std::string& pickle, const std::vector<std::string>& storages) {
  std::vector<ZipEntry> records{{"a/data.pkl", pickle}, {"a/version", "3\n"}};
  for (std::size_t i = 0; i < storages.size(); ++i) records.push_back({"a/data/" + std::to_string(i), storages[i]});
  return unchecked_zip_of(records);
}

std::vector<ZipEntry> records_of(const std::string& path) {
  const FilePtr file = local_disk().open(path);
  const zip::Range archive{file, 0, file->size()};
  std::vector<ZipEntry> records;
  for (const zip::Entry& entry : zip::read_directory(archive).value_or(std::vector<zip::Entry>())) {
    records.push_back({entry.name, std::string(entry.size, '\0')});
    zip::locate(archive, entry).read(0, records.back().bytes);
  }
  return records;
}

}  // namespace ckpt_doctor::fuzz
