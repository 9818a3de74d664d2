#include <nlohmann/json.hpp>

#include "ckpt_doctor/engine/rule.hpp"
#include "ckpt_doctor/formats/json.hpp"
#include "ckpt_doctor/io/limits.hpp"
#include "ckpt_doctor/loaders/name_tables.hpp"
#include "model/rope.hpp"
#include "model/versions.hpp"
#include "soundness.hpp"

namespace ckpt_doctor::rules::config_mismatch {
namespace {

void check_class_name(const Context& context, const WeightSet& model, Findings& findings) {
  const Json& config = context.checkpoint.config();
  if (!class_behind_wrapper(config)) return;
  const Audit& audit = context.audit(model);
  const Audience audience = context.refusing(model, "unknown-class-name");
  Finding& finding = findings.add(audience.severity(), "config.json", "config.json names the wrapper class {}",
                                  json::find_string(config, "/architectures/0").value_or(""));
  finding.blocks_repair = false;
  if (!audience.empty()) finding.details.push_back("Refused by " + audience.text() + ".");
  if (!is_complete(audit)) return;
  finding.fix = Fix{"name " + audit.class_name + " instead",
                    {edit::SetJson{"config.json", "/architectures", "[" + json::quote(audit.class_name) + "]"}}};
}

bool looks_quantized(const Tensor& tensor) {
  const std::string_view last = last_segment(tensor.name);
  const bool is_buffer = tensor.dtype == DType::i64 || tensor.dtype == DType::boolean;
  return (!is_plain_float(tensor.dtype) && !is_buffer) || has(last, "_scale") ||
         is_one_of(last, {"scales", "absmax", "SCB"});
}

void check_quantization(const Context& context, const WeightSet& model, Findings& findings) {
  const Json* settings = json::find(context.checkpoint.config(), "/quantization_config");
  if (settings == nullptr) return;
  const bool is_old_bitsandbytes =
      json::find_flag(*settings, "/load_in_4bit") == true || json::find_flag(*settings, "/load_in_8bit") == true;
  const std::string method =
      json::find_string(*settings, "/quant_method").value_or(is_old_bitsandbytes ? "bitsandbytes" : "");
  // Other methods quantize plain floats as they load them, and compressed-tensors may describe sparsity alone.
  if (!contains(name_tables().packing_quantizers, method) ||
      (method == "compressed-tensors" && json::find_string(*settings, "/quantization_status") != "compressed"))
    return;
  const auto& tensors = context.tensors(model).all();
  if (std::any_of(tensors.begin(), tensors.end(), [](const Tensor* tensor) { return looks_quantized(*tensor); }))
    return;
  Finding& finding =
      findings.add(Severity::error, "config.json",
                   "config.json says that the model is quantized with {}, and every weight is a plain float", method);
  finding.blocks_repair = false;
  finding.fix = Fix{"remove quantization_config", {edit::SetJson{"config.json", "/quantization_config", std::nullopt}}};
  if (!is_complete(context.audit(model)))
    finding.fix->assume("the weights are whole floats, and not packed into a float type");
}

void check_layer_types(const Context& context, const std::string& level, Findings& findings) {
  const Json* types = json::find(context.checkpoint.config(), level + "/layer_types");
  const auto layers = json::find_unsigned(context.checkpoint.config(), level + "/num_hidden_layers");
  if (types == nullptr || !types->is_array() || !layers || types->size() == *layers) return;
  // Only the kinds that transformers validates come one to a layer; other models give the field other uses.
  const Strings kinds = json::find_strings(context.checkpoint.config(), level + "/layer_types");
  const auto is_known = [](const std::string& kind) {
    return kind.ends_with("_attention") || contains(name_tables().layer_kinds, kind);
  };
  if (kinds.empty() || !std::all_of(kinds.begin(), kinds.end(), is_known)) return;
  const bool is_own_code = context.checkpoint.config().contains("auto_map");
  Finding& finding =
      findings.add(is_own_code ? Severity::warning : Severity::error, "config.json",
                   "config.json lists {} in layer_types, and has {}", count_of(types->size(), "layer"), *layers);
  finding.blocks_repair = false;
  finding.help =
      "give layer_types one entry for each layer; after a merge or pruning, those of the layers that were kept";
}

void check_size(const Context& context, const WeightSet& model, Findings& findings) {
  if (!context.audit(model).is_oversized) return;
  findings.add(Severity::error, "config.json", "config.json {}", limits::described_tensors.complaint()).help =
      fmt::format("only {} stored; correct the number of layers or experts",
                  count_is(context.tensors(model).all().size(), "tensor"));
}

void check(const Context& context, Findings& findings) {
  const WeightSet* model = context.model();
  if (model == nullptr) return;
  check_size(context, *model, findings);
  check_class_name(context, *model, findings);
  check_quantization(context, *model, findings);
  for (const char* level : {"", "/text_config"}) check_layer_types(context, level, findings);
  check_rope(context, findings);
}

}  // namespace

Rule rule() {
  return {
      .name = "config-mismatch",
      .stage = Stage::model,
      .summary = "config.json says something that is not true of the weights, or that a loader misreads.",
      .explanation =
          "It names a wrapper's class, which vLLM, llama.cpp and mergekit refuse; or it has a "
          "`quantization_config` over plain float weights; or its `layer_types` has another length than there are "
          "layers; or it describes millions of tensors; or it keeps its RoPE settings only in `rope_parameters`, which "
          "transformers 4 silently "
          "ignores.",
      .cause =
          "The config was saved from a wrapped model, or kept from the quantized base after a merge, or edited "
          "for another layer count, or written by transformers 5 for use with transformers 4.",
      .repair =
          "The class name is corrected, the stale `quantization_config` removed, and the RoPE settings repeated "
          "under their older names. The rest of the file stays as it was.",
      .messages = {"Model architectures*are not supported", "must be equal to the number of layer types",
                   "Supplied state dict for*does not contain `bitsandbytes__"},
      .check = check,
  };
}

}  // namespace ckpt_doctor::rules::config_mismatch
