#include "fuzz/archive.hpp"

#include "ckpt_doctor/formats/zip.hpp"

namespace ckpt_doctor::fuzz {

std::string little_endian(std::uint64_t number, std::size_t width) {
  return {reinterpret_cast<const char*>(&number), width};
}

std::string zip_of(const std::vector<Record>& records) {
  std::string body;
  std::string directory;
  for (const Record& record : records) {
    const std::string fields = little_endian(20, 4) + little_endian(record.inflated_size ? 8 : 0, 2) +
                               little_endian(0, 8) + little_endian(record.bytes.size(), 4) +
                               little_endian(record.inflated_size.value_or(record.bytes.size()), 4) +
                               little_endian(record.name.size(), 4);
    directory.append("PK\x01\x02").append(2, '\0').append(fields).append(10, '\0');
    directory.append(little_endian(body.size(), 4)).append(record.name);
    body.append(zip::entry_signature).append(fields).append(record.name).append(record.bytes);
  }
  const std::string count = little_endian(records.size(), 2);
  return body + directory + "PK\x05\x06" + little_endian(0, 4) + count + count + little_endian(directory.size(), 4) +
         little_endian(body.size(), 6);
}

std::string torch_archive(const std::string& pickle, const std::vector<std::string>& storages) {
  std::vector<Record> records{{"a/data.pkl", pickle}, {"a/version", "3\n"}};
  for (std::size_t i = 0; i < storages.size(); ++i) records.push_back({"a/data/" + std::to_string(i), storages[i]});
  return zip_of(records);
}

std::vector<Record> records_of(const std::string& path) {
  const FilePtr file = File::open(path);
  const zip::Range archive{file, 0, file->size()};
  std::vector<Record> records;
  for (const zip::Entry& entry : zip::read_directory(archive).value_or(std::vector<zip::Entry>())) {
    records.push_back({entry.name, std::string(entry.size, '\0')});
    zip::locate(archive, entry).read(0, records.back().bytes);
  }
  return records;
}

}  // namespace ckpt_doctor::fuzz
