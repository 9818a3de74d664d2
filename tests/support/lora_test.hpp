#pragma once

#include <cmath>

#include "support/folder_test.hpp"
#include "values/cast.hpp"

namespace ckpt_doctor::testing {

inline std::vector<double> numbers_of(const Array& array) {
  std::vector<double> numbers;
  for (std::size_t at = 0; at < array.bytes.size(); at += unit_size(array.dtype))
    numbers.push_back(decode_element(array.dtype, array.bytes.data() + at));
  return numbers;
}

inline Array cast_to(DType dtype, const Array& array) {
  Array cast{dtype, array.shape, std::string(product(array.shape) * unit_size(dtype), '\0')};
  cast_floats(array.dtype, array.bytes, dtype, cast.bytes);
  return cast;
}

// For tests of a LoRA in `model`, whose base is a tiny Llama of two layers.
class LoraTest : public FolderTest {
 protected:
  static constexpr const char* query = "model.layers.1.self_attn.q_proj";

  void SetUp() override {
    put("adapter_config.json", R"({"peft_type": "LORA", "task_type": "CAUSAL_LM", "r": 2, "lora_alpha": 6,
                                   "target_modules": ["q_proj"], "base_model_name_or_path": "owner/name"})");
    for (const char* module : {"model.layers.0.self_attn.q_proj", query}) add_module(module, 8, 8);
  }

  void put_adapter(const StateDict& tensors) {
    adapter = tensors;
    put("adapter_model.safetensors", safetensors_of(prefixed("base_model.model.", adapter)));
  }
  void add_module(const std::string& path, std::uint64_t outputs, std::uint64_t inputs) {
    put_adapter(merged(adapter, {{path + ".lora_A.weight", dice.floats({2, inputs})},
                                 {path + ".lora_B.weight", dice.floats({outputs, 2})}}));
  }
  void set_adapter(const std::string& members) const { set_members("adapter_config.json", members); }
  void set_base_config(const std::string& members) const { set_members("../base/config.json", members); }

  [[nodiscard]] Result merge(Strings flags = {}) const {
    flags.insert(flags.begin(), {"merge", model, "--base", base, "--output", output});
    return run_tool(flags);
  }

  std::string base = workspace.copy("healthy/sharded", "base");
  std::string output = workspace.path("merged");
  Strings with_base{"--base", base};
  StateDict adapter;
  Dice dice{1};
};

}  // namespace ckpt_doctor::testing
