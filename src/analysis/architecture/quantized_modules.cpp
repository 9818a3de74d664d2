#include "analysis/architecture/quantized_modules.hpp"

#include "analysis/architecture/quantization.hpp"
#include "model/names.hpp"

namespace ckpt_doctor::architecture {
namespace {

// bitsandbytes and quanto keep their state below the weight, as in q_proj.weight.absmax.
std::string_view module_holding(std::string_view name) {
  const std::size_t below = name.find(".weight.");
  return below == std::string_view::npos ? owner_of(name) : name.substr(0, below);
}

}  // namespace

QuantizedModules::QuantizedModules(const std::vector<const Tensor*>& tensors) {
  for (const Tensor* tensor : tensors) {
    // A packed weight may be stored as floats, and fused experts in float8 are not called `weight`.
    const bool is_narrow_float = info(tensor->dtype).is_float && info(tensor->dtype).bits <= 8;
    if (is_narrow_float || is_quantized(tensor->name, tensor->dtype) ||
        (has(tensor->name, ".weight.") && is_quantizer_state(tensor->name)))
      modules_.insert(module_holding(tensor->name));
  }
  modules_.erase("");  // the model itself is no quantized module
}

std::optional<std::string_view> QuantizedModules::module_of(std::string_view name) const {
  const std::string_view module = module_holding(name);
  return modules_.contains(module) ? std::optional(module) : std::nullopt;
}

}  // namespace ckpt_doctor::architecture
