#pragma once

#include <cstddef>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string_view>

#include "architecture/stored_names.hpp"
#include "model/dtype.hpp"

// How quantizers name what they store in place of a weight.
namespace ckpt_doctor::architecture {

bool declares_quantization(const nlohmann::json& config);

// MLX converts names and the layout of convolutions too, in ways that the table does not describe.
bool declares_mlx_quantization(const nlohmann::json& config);

// Whether a `quant_method` stores its weights quantized. Others quantize plain floats as they load them.
bool stores_packed_weights(std::string_view method);

// The tensor that holds the values of a weight under another name, such as GPTQ's qweight.
std::optional<std::size_t> find_packed_form(const StoredNames& stored, std::string_view weight);

// Whether scales are stored for a weight that kept its name.
bool has_scales(const StoredNames& stored, std::string_view weight);

// Whether a tensor holds quantized weights: a `weight` that is no plain float, or integers under a packed name.
bool is_quantized(std::string_view name, DType dtype);

// Whether the name is that of scales, zero points or other bookkeeping of a quantizer.
bool is_quantizer_state(std::string_view name);

}  // namespace ckpt_doctor::architecture
