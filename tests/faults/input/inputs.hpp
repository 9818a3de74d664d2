#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "fuzz/archive.hpp"
#include "model/tensor.hpp"

// Pieces of files that no library would write.
namespace ckpt_doctor::hostile {

// Without optimisation, millions of steps take minutes.
#ifdef NDEBUG
inline constexpr bool is_optimised = true;
#else
inline constexpr bool is_optimised = false;
#endif

inline std::string repeated(std::string_view piece, std::uint64_t count) {
  std::string text(piece);
  while (text.size() < piece.size() * count) text += text;
  text.resize(piece.size() * count);
  return text;
}

inline std::string with_length(const std::string& header) { return testing::safetensors_with_header(header, ""); }

inline std::string pickled(const std::string& text) { return testing::py::text(text); }

inline std::string pickled(const Shape& sizes) {
  std::string tuple = "(";
  for (const std::uint64_t size : sizes) tuple += "I" + std::to_string(size) + "\n";
  return tuple + "t";
}

// The persistent id of a storage of four floats.
inline std::string storage_id(const std::string& key = "0") {
  return "(" + pickled("storage") + "ctorch\nFloatStorage\n" + pickled(key) + pickled("cpu") + "K\x04t";
}

inline std::string pickled_view(const Shape& shape, const Shape& strides, std::uint64_t first = 0) {
  return "ctorch._utils\n_rebuild_tensor_v2\n(" + storage_id() + "QI" + std::to_string(first) + "\n" + pickled(shape) +
         pickled(strides) + "\x89}tR";
}

inline std::string dictionary_with(const std::string& value) { return "}" + pickled("w") + value + "s"; }

inline std::string archive_of(const std::string& opcodes) {
  return fuzz::torch_archive("\x80\x02" + opcodes + ".", {std::string(16, '\x3c')});
}

inline std::string legacy_file_of(const std::string& opcodes, const std::string& keys = "(" + pickled("0") + "l") {
  return "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.I1001\n.}." + opcodes + "." + keys + "." +
         fuzz::little_endian(4, 8) + std::string(16, '\x3c');
}

}  // namespace ckpt_doctor::hostile
