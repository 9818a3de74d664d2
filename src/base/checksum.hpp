#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "ckpt_doctor/source.hpp"

namespace ckpt_doctor {

// The CRC-32 that zip archives use, continued from `so_far`.
std::uint32_t crc32_of(std::string_view bytes, std::uint32_t so_far = 0);

// The CRC-32 of two ranges one after the other, from the CRC of each.
std::uint32_t crc32_joined(std::uint32_t first, std::uint32_t second, std::uint64_t second_size);

std::uint32_t crc32_of(const File& file);
class Sha256 {
 public:
  Sha256();
  void add(std::string_view bytes);
  std::string finish();  // in lower-case hexadecimal

 private:
  std::shared_ptr<void> state_;
};

std::string sha256_of(const File& file);

}  // namespace ckpt_doctor
