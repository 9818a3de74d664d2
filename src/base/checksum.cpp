#include "base/checksum.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <libdeflate.h>
#include <zlib.h>

// The older interface links a few kilobytes of OpenSSL; EVP would link all of it and read its config at start-up.
#define OPENSSL_SUPPRESS_DEPRECATED
#include <openssl/sha.h>

#include <array>
#include <bit>
#include <cstring>
#include <functional>
#include <random>

namespace ckpt_doctor {
namespace {

void for_each_block(const File& file, const std::function<void(std::string_view)>& take) {
  std::string block;
  for (std::uint64_t offset = 0; offset < file.size(); offset += block.size()) {
    block.resize(std::min<std::uint64_t>(file.size() - offset, 262144));
    file.read(offset, block);
    take(block);
  }
}

}  // namespace

std::uint32_t crc32_of(std::string_view bytes, std::uint32_t so_far) {
  return bytes.empty() ? so_far : libdeflate_crc32(so_far, bytes.data(), bytes.size());
}

std::uint32_t crc32_joined(std::uint32_t first, std::uint32_t second, std::uint64_t second_size) {
  return static_cast<std::uint32_t>(crc32_combine(first, second, static_cast<z_off_t>(second_size)));
}

std::uint32_t crc32_of(const File& file) {
  std::uint32_t crc = 0;
  for_each_block(file, [&](std::string_view block) { crc = crc32_of(block, crc); });
  return crc;
}

std::uint64_t keyed_hash(std::string_view text, std::uint64_t seed) {
  static const std::array<std::uint64_t, 3> key = [] {
    std::random_device device;
    std::uniform_int_distribution<std::uint64_t> draw;
    return std::array{draw(device), draw(device), draw(device)};
  }();
  const auto mix = [](std::uint64_t left, std::uint64_t right) {
    const __uint128_t product = static_cast<__uint128_t>(left ^ key[0]) * (right ^ key[1]);
    return static_cast<std::uint64_t>(product) ^ static_cast<std::uint64_t>(product >> 64U);
  };
  std::uint64_t state = mix(seed, text.size());
  std::array<std::uint64_t, 2> words{};
  for (; text.size() > sizeof words; text.remove_prefix(sizeof words)) {
    std::memcpy(words.data(), text.data(), sizeof words);
    state = mix(words[0], words[1] ^ state);
  }
  std::array<char, sizeof words> rest{};
  text.copy(rest.data(), rest.size());
  words = std::bit_cast<decltype(words)>(rest);
  return mix(mix(words[0], words[1] ^ state), key[2]);
}

Sha256::Sha256() : state_(std::make_shared<SHA256_CTX>()) { SHA256_Init(static_cast<SHA256_CTX*>(state_.get())); }

void Sha256::add(std::string_view bytes) {
  SHA256_Update(static_cast<SHA256_CTX*>(state_.get()), bytes.data(), bytes.size());
}

std::string Sha256::finish() {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  SHA256_Final(digest.data(), static_cast<SHA256_CTX*>(state_.get()));
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

std::string sha256_of(const File& file) {
  Sha256 hash;
  for_each_block(file, [&](std::string_view block) { hash.add(block); });
  return hash.finish();
}

bool is_hash(std::string_view text) {
  return (text.size() == sha256_digits || text.size() == std::size_t{2} * SHA_DIGEST_LENGTH) &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

std::string hash_like(std::string_view known, const File& file) {
  if (known.size() == sha256_digits) return sha256_of(file);
  SHA_CTX state;
  SHA1_Init(&state);
  const auto add = [&](std::string_view bytes) { SHA1_Update(&state, bytes.data(), bytes.size()); };
  add(fmt::format("blob {}", file.size()) + '\0');
  for_each_block(file, add);
  std::array<unsigned char, SHA_DIGEST_LENGTH> digest{};
  SHA1_Final(digest.data(), &state);
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

}  // namespace ckpt_doctor
