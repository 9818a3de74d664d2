#pragma once

#include <nlohmann/json.hpp>

#include "support/gguf_file.hpp"

// A Llama that is large enough for statistics, and what a converter makes of it. Of the product it uses only casts.
namespace ckpt_doctor::testing {

struct Numbers {
  Shape shape;
  std::vector<float> values;
};

Numbers normal_numbers(const Shape& shape, float deviation, Dice& dice);

struct TrainedModel {
  explicit TrainedModel(Dice& dice);

  // Each tensor whose name has that fragment gets `share` of its change from this model to the other.
  [[nodiscard]] TrainedModel towards(const TrainedModel& other, float share, std::string_view fragment = "") const;
  // Every matrix changes by that share of its size.
  [[nodiscard]] TrainedModel tuned(float size, Dice& dice) const;

  void round_to_bfloat16();
  void save(const std::string& folder, DType dtype = DType::f32) const;
  // With matrices of 32, 8 or 4 bits.
  [[nodiscard]] GgufFile converted(int bits, bool permutes = true) const;

  nlohmann::json config;
  std::map<std::string, Numbers> tensors;
  std::string chat_template = template_with();
  Strings tokens{"a", "b", "ab", "Ġ", "<|im_start|>", "<|im_end|>"};
  Strings merges{"a b"};
};

}  // namespace ckpt_doctor::testing
