#pragma once

#include <cstring>
#include <map>
#include <ostream>
#include <random>
#include <string>

#include "base/text.hpp"
#include "model/tensor.hpp"

// Tensors in memory, and safetensors files of them. Nothing here uses the product's readers or writers, so the two
// check each other.
namespace ckpt_doctor::testing {

struct Array {
  DType dtype = DType::f32;
  Shape shape;
  std::string bytes;

  bool operator==(const Array&) const = default;
};
std::ostream& operator<<(std::ostream& out, const Array& array);

using StateDict = std::map<std::string, Array>;

template <typename Number>
std::string raw_bytes(const std::vector<Number>& numbers) {
  std::string bytes(numbers.size() * sizeof(Number), '\0');
  if (!bytes.empty()) std::memcpy(bytes.data(), numbers.data(), bytes.size());
  return bytes;
}

// Draws the same numbers from a seed with every standard library, which std's distributions do not.
class Dice {
 public:
  explicit Dice(unsigned seed) : engine_(seed) {}

  std::uint64_t between(std::uint64_t least, std::uint64_t most) { return least + engine_() % (most - least + 1); }
  bool flip() { return between(0, 1) == 1; }
  std::string bytes(std::uint64_t count);
  Array floats(const Shape& shape);  // float32 from 1 to 2

 private:
  std::mt19937_64 engine_;
};

// Creates the folders on the way, and replaces what was there.
void put_file(const std::string& path, std::string_view bytes);
std::string replaced(std::string text, std::string_view from, std::string_view to);

std::string safetensors_with_header(std::string_view header, std::string_view data);
std::string safetensors_of(const StateDict& tensors, std::string_view metadata = R"({"format":"pt"})");
// An index for these shards, by file name.
std::string index_of(const std::map<std::string, StateDict>& shards);

StateDict load_safetensors(const std::string& path);
std::map<std::string, std::string> load_metadata(const std::string& path);
// STEM.safetensors, or else the shards of its index. Throws if the index is not exact.
Strings saved_files(const std::string& folder, const std::string& stem = "model");
StateDict load_saved(const std::string& folder, const std::string& stem = "model");

}  // namespace ckpt_doctor::testing
