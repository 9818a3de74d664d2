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

// A fast hash under a key that each process draws at random, so that no file can be made to collide. Never store one.
std::uint64_t keyed_hash(std::string_view text, std::uint64_t seed = 0);

class Sha256 {
 public:
  Sha256();
  void add(std::string_view bytes);
  std::string finish();  // in lower-case hexadecimal

 private:
  std::shared_ptr<void> state_;
};

std::string sha256_of(const File& file);

// Whether the text is a SHA-256, or the SHA-1 of a git object.
bool is_hash(std::string_view text);
// The file's hash of the same kind as `known`.
std::string hash_like(std::string_view known, const File& file);
inline constexpr std::size_t sha256_digits = 64;
inline std::string_view name_of_hash(std::string_view hash) {
  return hash.size() == sha256_digits ? "SHA-256" : "SHA-1";
}

}  // namespace ckpt_doctor
