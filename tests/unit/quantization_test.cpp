#include <gtest/gtest.h>

#include "examples.hpp"

namespace ckpt_doctor::architecture::examples {
namespace {

struct Scheme {
  const char* name;
  const char* values;  // what replaces ".weight"
  Names state;
};

const Scheme schemes[] = {
    {"bitsandbytes", ".weight", {".weight.absmax", ".weight.quant_map", ".weight.quant_state.bitsandbytes__nf4"}},
    {"bitsandbytes", ".weight", {".SCB", ".weight_format"}},
    {"gptq", ".qweight", {".qzeros", ".scales", ".g_idx", ".bias"}},
    {"awq", ".qweight", {".qzeros", ".scales"}},
    {"fp8", ".weight", {".weight_scale_inv"}},
    {"compressed-tensors", ".weight_packed", {".weight_scale", ".weight_shape"}},
    {"mxfp4", "_blocks", {"_scales"}},
    {"mlx", ".weight", {".scales", ".biases"}},
};

Model quantized(Model model, const Scheme& scheme) {
  model.config[std::string_view(scheme.name) == "mlx" ? "quantization" : "quantization_config"] = {
      {"quant_method", scheme.name}};
  for (const auto& [name, shape] : std::map(model.shapes)) {
    if (!name.starts_with("model.layers") || shape.size() != 2) continue;
    const std::string module = name.substr(0, name.rfind('.'));
    model.shapes.erase(name);
    model.shapes[module + scheme.values] = {shape[0] * shape[1] / 2, 1};
    model.packed.insert(module + scheme.values);
    for (const std::string& ending : scheme.state) model.shapes[module + ending] = {1};
  }
  return model;
}

TEST(QuantizedAudit, PackedWeightsSatisfyTheirParametersButALostLayerIsMissing) {
  for (const Version version : both_versions) {
    for (const Scheme& scheme : schemes) {
      for (const Model& plain : {llama(), mixtral()}) {
        Model model = quantized(plain, scheme);
        EXPECT_EQ(model.faults(version), Names{}) << scheme.name;
        EXPECT_TRUE(model.audit(version).has_packed_weights) << scheme.name;
        model.erase("layers.1.");
        EXPECT_EQ(model.audit(version).missing.size(), (plain.shapes.size() - 3) / 2) << scheme.name;
      }
    }
  }
}

TEST(QuantizedAudit, PlainFloatsAreAuditedAsPlainWhateverTheConfigSays) {
  Model model = llama();
  model.config["quantization_config"] = {{"quant_method", "bitsandbytes"}};
  model.shapes["model.layers.0.mlp.up_proj.weight"] = {192, 1};
  EXPECT_EQ(model.faults(Version::transformers5), Names{"misshapen model.layers.0.mlp.up_proj.weight"});
  EXPECT_FALSE(model.audit(Version::transformers5).has_packed_weights);
}

TEST(QuantizedAudit, BitsandbytesMayStorePackedValuesAsFloats) {
  Model model = quantized(llama(), schemes[0]);
  model.packed.clear();
  EXPECT_EQ(model.faults(Version::transformers4), Names{});
}

TEST(QuantizedAudit, FusedProjectionsAreExcusedButMisnumberedExpertsAreNot) {
  Model fused = quantized(llama(), schemes[2]);
  fused.erase("gate_proj");
  fused.rename("up_proj", "gate_up_proj");
  fused.packed.insert({"model.layers.0.mlp.gate_up_proj.qweight", "model.layers.1.mlp.gate_up_proj.qweight"});
  EXPECT_EQ(fused.faults(Version::transformers4), Names{});

  Model misnumbered = mixtral();
  misnumbered.rename("experts.2", "experts.7");
  EXPECT_EQ(quantized(misnumbered, schemes[2]).audit(Version::transformers4).missing.size(), 6U);
}

}  // namespace
}  // namespace ckpt_doctor::architecture::examples
