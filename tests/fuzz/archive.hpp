#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

// Takes torch archives apart and puts them together, so that a changed pickle arrives in a sound archive.
namespace ckpt_doctor::fuzz {

struct Record {
  std::string name;
  std::string bytes;
  std::optional<std::uint32_t> inflated_size;  // declares the bytes to be deflated
};

std::string little_endian(std::uint64_t number, std::size_t width);

// Without checksums, as torch can be told to write it.
std::string zip_of(const std::vector<Record>& records);

// With a storage for each of `storages`, under the keys "0", "1" and so on.
std::string torch_archive(const std::string& pickle, const std::vector<std::string>& storages = {});

// Of a sound archive. torch puts the pickle first.
std::vector<Record> records_of(const std::string& path);

}  // namespace ckpt_doctor::fuzz
