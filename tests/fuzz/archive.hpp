#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "support/torch_save.hpp"

// Takes torch archives apart and puts them together, so that a changed pickle arrives in a sound archive.
namespace ckpt_doctor::fuzz {

using testing::ZipEntry;

// Without checksums, so that any of its bytes may be changed.
inline std::string unchecked_zip_of(const std::vector<ZipEntry>& entries) {
  return testing::zip_of(entries, {.has_crcs = false});
}

std::string little_endian(std::uint64_t number, std::size_t width);

// With a storage for each of `storages`, under the keys "0", "1" and so on.
std::string torch_archive(const std::string& pickle, const std::vector<std::string>& storages = {});

// Of a sound archive. torch puts the pickle first.
std::vector<ZipEntry> records_of(const std::string& path);

}  // namespace ckpt_doctor::fuzz
