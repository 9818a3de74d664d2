#pragma once

#include <cstddef>
#include <map>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string_view>

#include "analysis/architecture/stored_tensors.hpp"
#include "base/text.hpp"
#include "model/dtype.hpp"

// How quantizers name what they store in place of a weight.
namespace ckpt_doctor::architecture {

// A file in which a quantizer keeps its settings, and which transformers does not read.
struct SideFile {
  std::string name;
  std::string pointer;     // to the settings in it
  std::string needed_key;  // without which it is another tool's
  std::string method;      // unless it states one
  std::string read_by;     // the loaders for which such a model is made; empty if its own is no longer kept up
  std::map<std::string, std::string> renames;
  bool lists_modules = false;  // it has an entry for each quantized module, which its own library reads
};

// From rules/data/quantizers.json. An ending follows a module's name, or the name of a tensor of fused experts.
struct Quantizers {
  Strings packed_endings;
  Strings scale_endings;
  Strings state_endings;
  Strings config_objects;
  Strings packing_methods;
  Strings settings;                                     // the keys that schemes read
  Strings module_lists;                                 // the keys that say which layers are quantized
  Strings not_of_weights;                               // objects that have such keys for something else
  std::map<std::string, std::string> left_unquantized;  // by method, the key that lists such modules
  std::map<std::string, Strings> foreign_endings;  // by method, what shows another scheme where none of its own fits
  std::vector<SideFile> side_files;
};

const Quantizers& quantizers();

bool declares_quantization(const nlohmann::json& config);

// MLX converts names and the layout of convolutions too, in ways that the table does not describe.
bool declares_mlx_quantization(const nlohmann::json& config);

// Whether a `quant_method` stores its weights quantized. Others quantize plain floats as they load them.
bool stores_packed_weights(std::string_view method);

// The tensor that holds the values of a weight under another name, such as GPTQ's qweight.
std::optional<std::size_t> find_packed_form(const StoredTensors& stored, std::string_view weight);

// The weight under its own name, or else in a packed form.
std::optional<std::size_t> find_any_form(const StoredTensors& stored, std::string_view weight);

// Whether scales are stored for a weight that kept its name.
bool has_scales(const StoredTensors& stored, std::string_view weight);

// Whether a tensor holds quantized weights: a `weight` that is no plain float, or integers under a packed name.
bool is_quantized(std::string_view name, DType dtype);

// Whether the name is that of scales, zero points or other bookkeeping of a quantizer.
bool is_quantizer_state(std::string_view name);

}  // namespace ckpt_doctor::architecture
