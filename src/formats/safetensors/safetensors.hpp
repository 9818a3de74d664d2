#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "model/weight_file.hpp"

namespace ckpt_doctor::safetensors {

inline constexpr std::uint64_t largest_header = 100'000'000;  // the reference reader's limit

// A tensor as a header states it. Nothing has checked yet that its size fits its shape.
struct Entry {
  Tensor tensor;
  std::uint64_t size = 0;  // in bytes, from the tensor's base
};

struct Header {
  std::vector<Entry> entries;
  std::optional<Metadata> metadata;
};

// Parses a header's JSON, accepting the spellings that the reference reader does. The tensors will lie in `data`.
// Throws FormatError.
Header parse_header(const Bytes& text, StoragePtr data);

// Whether a file that begins with these bytes is meant to be safetensors.
bool looks_like(std::string_view start);

// Fills in the tensors, in the order of their data, and the defects. `start` is the file's first bytes. Throws
// FormatError and ReadError.
void read(WeightFile& file, std::string_view start);

// Sorts tensors as the reference writer does: widest dtype first, which aligns every one, then by name.
void sort_for_writing(std::vector<Tensor>& tensors);

// The length and the padded header of a file with these tensors in this order.
std::string format_header(const std::vector<Tensor>& tensors, const Metadata& metadata);

}  // namespace ckpt_doctor::safetensors
