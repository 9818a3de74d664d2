#include "analysis/architecture/quantization.hpp"
#include "analysis/context/audits.hpp"
#include "analysis/context/quantization.hpp"
#include "formats/json/json.hpp"
#include "rules/config/checks.hpp"

namespace ckpt_doctor::rules::config_mismatch {
namespace {

bool looks_quantized(const Tensor& tensor) {
  const bool is_buffer = tensor.dtype == DType::i64 || tensor.dtype == DType::boolean;
  return (!is_plain_float(tensor.dtype) && !is_buffer) || has(last_segment(tensor.name), "_scale") ||
         architecture::is_quantizer_state(tensor.name);
}

}  // namespace

void check_quantization(const Context& context, const WeightSet& model, Findings& findings) {
  const auto stated = quantization_settings(context.checkpoint);
  const Json* settings = json::find(context.checkpoint.config(), "/quantization_config");
  if (!stated || stated->settings.get() != settings) return;
  const std::string& method = stated->method;
  // compressed-tensors may describe sparsity alone.
  if (!architecture::stores_packed_weights(method) ||
      (method == "compressed-tensors" && json::find_string(*settings, "/quantization_status") != "compressed"))
    return;
  const auto& tensors = context.tensors(model).all();
  if (std::ranges::any_of(tensors, [](const Tensor* tensor) { return looks_quantized(*tensor); })) return;
  Finding& finding =
      findings.add(Severity::error, config_name(),
                   "config.json says that the model is quantized with {}, and every weight is a plain float", method);
  finding.blocks_repair = false;
  finding.fix = Fix{"remove quantization_config", {edit::SetJson{config_name(), "/quantization_config", std::nullopt}}};
  if (!is_complete(audit_of(context, model)))
    finding.fix->assume("the weights are whole floats, and not packed into a float type");
}

}  // namespace ckpt_doctor::rules::config_mismatch
