#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "ckpt_doctor/source.hpp"

namespace ckpt_doctor {

// A range of a file that tensors point into: a safetensors file's data, or one torch storage.
struct Storage {
  FilePtr file;
  std::uint64_t offset = 0;
  std::uint64_t size = 0;                      // once inflated
  std::optional<std::uint64_t> deflated_size;  // set when the range is compressed
  std::optional<std::uint32_t> crc;
  bool is_big_endian = false;

  // Throws ReadError, or DataFault when compressed data is broken.
  void read(std::uint64_t position, std::span<char> into) const;
  void read(std::span<ReadRequest> requests) const;  // changes their offsets
};

using StoragePtr = std::shared_ptr<const Storage>;

}  // namespace ckpt_doctor
