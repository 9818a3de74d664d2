#include "analysis/weights/casting.hpp"

#include <fmt/format.h>

#include <cmath>
#include <cstring>
#include <nlohmann/json.hpp>

#include "analysis/architecture/quantization.hpp"
#include "analysis/architecture/quantized_modules.hpp"
#include "analysis/context/audits.hpp"
#include "formats/json/json.hpp"
#include "values/cast.hpp"
#include "values/reader.hpp"

namespace ckpt_doctor::rules {
namespace {

// As in torch, a float64 reaches a narrower dtype by way of float32.
Tensor through_float32(const Tensor& wide) {
  const auto compute = [](const std::vector<Tensor>& inputs, std::uint64_t offset, std::span<char> into) {
    std::vector<char> stored(2 * into.size());
    read_values(inputs[0], 2 * offset, stored);
    for (std::size_t at = 0; at < into.size(); at += sizeof(float)) {
      const double value = decode_element(DType::f64, &stored[2 * at]);
      const auto narrow = static_cast<float>(value);
      if (std::isinf(narrow) && !std::isinf(value)) refuse_overflow(inputs[0], DType::f32);
      std::memcpy(&into[at], &narrow, sizeof narrow);
    }
  };
  Tensor narrow = make_tensor(wide.name, DType::f32, wide.shape());
  narrow.form.edit().formula = std::make_shared<const Formula>(Formula{{wide}, compute});
  return narrow;
}

// For each tensor, whether it is one that the class computes with in float32.
std::vector<bool> float32_tensors(const Context& context, const WeightSet& set, DType dtype) {
  const std::vector<const Tensor*>& tensors = context.tensors(set).all();
  const Audit& audit = nearest_audit(context, set);
  const std::string name = audit.class_name.empty() ? class_named_in(context.checkpoint.config()) : audit.class_name;
  std::vector<bool> is_kept = architecture::kept_in_float32(name, names_of(tensors), dtype == DType::f16);
  // Of an unknown class, only the weights tell: what is wider than most of them was kept so for a reason.
  const bool is_unknown = !is_decided(audit_of(context, set)) && set.library != Library::peft;
  if (!is_unknown || main_dtype_of(tensors) == DType::f32) return is_kept;
  for (std::size_t at = 0; at < tensors.size(); ++at) is_kept[at] = is_kept[at] || tensors[at]->dtype == DType::f32;
  return is_kept;
}

void declare_within(const Json& part, const std::string& pointer, std::string_view name, std::vector<Edit>& edits) {
  for (const auto& [key, value] : part.items()) {
    if (key.find_first_of("/~") != std::string::npos || has(key, "quant") || has(key, "compress")) continue;
    const std::string member = fmt::format("{}/{}", pointer, key);
    if (value.is_object()) declare_within(value, member, name, edits);
    if (!is_one_of(key, {"dtype", "torch_dtype"}) || !value.is_string() || value.get<std::string>() == name) continue;
    const auto stated = dtype_of_torch_name(last_segment(value.get_ref<const std::string&>()));
    if (pointer.empty() || (stated && is_plain_float(*stated)))
      edits.emplace_back(edit::SetJson{config_name(), member, json::quote(name)});
  }
}

}  // namespace

Cast cast_of(const Context& context, const WeightSet& set, DType dtype) {
  const std::vector<const Tensor*>& tensors = context.tensors(set).all();
  const architecture::QuantizedModules quantized(tensors);
  const std::vector<bool> is_kept =
      dtype == DType::f32 ? std::vector<bool>(tensors.size()) : float32_tensors(context, set, dtype);
  Cast cast;
  for (std::size_t at = 0; at < tensors.size(); ++at) {
    const Tensor& tensor = *tensors[at];
    DType wanted = dtype;
    const bool is_state = !quantized.empty() && architecture::is_quantizer_state(tensor.name);
    if (is_state || (quantized.module_of(tensor.name) && !tensor.name.ends_with("bias"))) {
      cast.quantized.emplace_back(tensor.name);
      wanted = tensor.stored_dtype;
    } else if (!is_plain_float(tensor.dtype)) {
      continue;
    } else if (is_kept[at]) {
      cast.in_float32.emplace_back(tensor.name);
      wanted = DType::f32;
    } else {
      ++cast.fitting;
    }
    if (wanted != tensor.dtype)
      cast.changed.emplace_back(tensor.dtype == DType::f64 ? through_float32(tensor) : tensor).dtype = wanted;
  }
  return cast;
}

std::vector<Edit> declaring_dtype(const Json& config, DType dtype, bool adds) {
  const std::string_view name = info(dtype).torch_name;
  std::vector<Edit> edits;
  declare_within(config, "", name, edits);
  // Every release reads the older spelling.
  if (adds && !json::find_string(config, "/dtype") && !json::find_string(config, "/torch_dtype"))
    edits.emplace_back(
        edit::SetJson{config_name(), config.contains("dtype") ? "/dtype" : "/torch_dtype", json::quote(name)});
  return edits;
}

}  // namespace ckpt_doctor::rules
