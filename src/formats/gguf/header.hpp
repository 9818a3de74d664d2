#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/text.hpp"
#include "model/tensor.hpp"
#include "model/vocabulary.hpp"
#include "model/weight_file.hpp"

namespace ckpt_doctor {

// In the order of their ids in a file.
enum class GgufScalar : std::uint32_t { u8, i8, u16, i16, u32, i32, f32, boolean, string, array, u64, i64, f64 };

std::string_view name_of(GgufScalar type);
std::size_t size_of(GgufScalar type);  // 0 for a string

struct GgufValue {
  GgufScalar type = GgufScalar::u8;  // of the value, or of an array's elements
  bool is_array = false;
  std::uint64_t count = 1;  // of elements, or of a string's bytes
  std::string bytes;        // numbers as they are stored, or a string. Of a long value, only the start.
  Strings first_strings;    // of an array
  ByteRange entry;          // in the file, with the key. Its size is 0 if the value was edited.

  [[nodiscard]] bool is(GgufScalar wanted) const { return type == wanted && !is_array; }
  [[nodiscard]] bool is_array_of(GgufScalar wanted) const { return type == wanted && is_array; }
  [[nodiscard]] std::string type_name() const;  // "u32", or "[string]" for an array
  // Nothing unless that element was kept, and is a whole number that is not negative.
  [[nodiscard]] std::optional<std::uint64_t> number(std::uint64_t index = 0) const;
  [[nodiscard]] std::optional<double> real() const;  // of any number that is no array
  [[nodiscard]] std::string excerpt() const;
};

enum class GgufKind { model, later_part, vocabulary, projector, lora, other };

// What a GGUF file says beyond its Tensors.
struct GgufHeader : FileHeader {
  GgufKind kind = GgufKind::other;
  bool has_known_architecture = false;
  std::map<std::string, GgufValue, std::less<>> keys;
  Strings of_unknown_types;  // the names of those tensors
  std::shared_ptr<const Vocabulary> tokens;
  ByteRange tensor_table;  // which follows the keys
  std::uint64_t alignment = 1;
  bool is_whole = false;  // the header was read to its end

  [[nodiscard]] const GgufValue* find(std::string_view key) const;
  [[nodiscard]] std::optional<std::uint64_t> number(std::string_view key) const;  // of an array, the first
  [[nodiscard]] std::optional<std::string> text(std::string_view key) const;
  [[nodiscard]] std::string architecture() const { return text("general.architecture").value_or(""); }

  [[nodiscard]] std::string_view format_name() const override { return "GGUF"; }
  [[nodiscard]] std::vector<HeaderKey> listed_keys() const override;
  [[nodiscard]] Shape listed(const Shape& shape) const override { return {shape.rbegin(), shape.rend()}; }
  // A whole number is stored as u32, a fraction as f32, and a list of numbers as i32.
  [[nodiscard]] std::shared_ptr<const FileHeader> with(const std::string& key, std::string_view value) const override;
  [[nodiscard]] std::string bytes(const File& original) const override;
};

// An empty one for a file that does not begin with GGUF's signature.
const GgufHeader& gguf_header_of(const WeightFile& file);

}  // namespace ckpt_doctor
