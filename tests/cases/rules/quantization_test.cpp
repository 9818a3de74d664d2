#include "support/folder_test.hpp"

namespace ckpt_doctor::testing {
namespace {

class Quantized : public FolderTest {
 protected:
  void start(const std::string& name) {
    model = workspace.copy("quantized/" + name, fmt::format("{}-{}", name, ++copies_));
    tensors = load_saved(model);
  }
  void save(const StateDict& changed) const { put("model.safetensors", safetensors_of(changed)); }
  void set_settings(const std::string& members) const {
    set_members("config.json", R"({"quantization_config": )" + members + "}", true);
  }
  [[nodiscard]] std::string text() const { return run_tool({model}).out; }
  [[nodiscard]] std::string own_findings() const {
    Strings words;
    const nlohmann::json report = check().json();
    for (const nlohmann::json& finding : report.at("findings")) {
      if (finding.at("rule") == "quantization-mismatch") words.push_back(finding.at("severity"));
    }
    return join(words, " ");
  }

  StateDict tensors;
  std::string down = "model.layers.0.mlp.down_proj";

 private:
  int copies_ = 0;
};

TEST_F(Quantized, EachSchemeNeedsItsScalesInTheirShape) {
  const std::pair<const char*, std::string> scales[] = {{"gptq", ".scales"},
                                                        {"awq", ".scales"},
                                                        {"nf4", ".weight.absmax"},
                                                        {"fp4-in-bfloat16", ".weight.absmax"},
                                                        {"int8", ".SCB"},
                                                        {"fp8", ".weight_scale_inv"},
                                                        {"compressed-int4", ".weight_scale"},
                                                        {"compressed-fp8", ".weight_scale"},
                                                        {"compressed-mxfp4", ".weight_scale"},
                                                        {"nvfp4", ".weight_scale"},
                                                        {"mlx", ".scales"},
                                                        {"mxfp4", "down_proj_scales"}};
  for (const auto& [scheme, ending] : scales) {
    SCOPED_TRACE(scheme);
    start(scheme);
    const std::string name = ending[0] == '.' ? down + ending : "model.layers.0.mlp.experts." + ending;
    Array doubled = tensors.at(name);
    doubled.shape.at(0) *= 2;
    doubled.bytes += doubled.bytes;
    save(merged(tensors, {{name, doubled}}));
    EXPECT_THAT(text(), AllOf(HasSubstr("error[quantization-mismatch]: 1 tensor does not fit"), HasSubstr(name)));
    tensors.erase(name);
    save(tensors);
    EXPECT_THAT(text(), AllOf(HasSubstr("weights need is not stored"), HasSubstr(name)));
  }
}

TEST_F(Quantized, WhichCompanionsAreNeededFollowsTheSettings) {
  start("gptq");
  save(without(".g_idx", tensors));
  EXPECT_EQ(own_findings(), "error");
  set_settings(R"({"quant_method": "auto-round"})");
  EXPECT_EQ(own_findings(), "");
  start("compressed-int4");
  save(without("zero_point", tensors));
  EXPECT_EQ(own_findings(), "error");
  start("fp4-in-bfloat16");
  save(without("nested_absmax", tensors));
  EXPECT_EQ(own_findings(), "error");
}

TEST_F(Quantized, SettingsOfAnotherSchemeAreAnError) {
  for (const auto& [scheme, settings] : {std::pair("int8", R"({"load_in_4bit": true, "load_in_8bit": false})"),
                                         std::pair("nf4", R"({"load_in_4bit": false, "load_in_8bit": true})"),
                                         std::pair("fp8", R"({"quant_method": "gptq"})")}) {
    start(scheme);
    set_settings(settings);
    EXPECT_THAT(text(), HasSubstr("are not those of the stored weights")) << scheme;
  }
}

TEST_F(Quantized, AnOverrideForSomeModulesIsEnough) {
  start("gptq");
  set_settings(R"({"bits": 8})");
  EXPECT_EQ(own_findings(), "error");
  set_settings(R"({"dynamic": {"+:.*proj": {"bits": 4}}})");
  EXPECT_EQ(own_findings(), "");
}

TEST_F(Quantized, PackedSizesAreComparedWithTheArchitecture) {
  for (const char* scheme : {"gptq", "awq", "nf4", "int8", "compressed-int4", "nvfp4", "mlx", "mxfp4"}) {
    start(scheme);
    set_config(R"({"intermediate_size": 96})");
    EXPECT_THAT(text(), HasSubstr("unpacks to")) << scheme;
  }
}

TEST_F(Quantized, WhatIsNotKnownIsUncheckedAndNoFault) {
  for (const char* settings : {R"({"quant_method": "toy"})", R"({"version": "gemv"})"}) {
    start("awq");
    save(without(".scales", tensors));
    set_settings(settings);
    EXPECT_EQ(own_findings(), "");
    EXPECT_THAT(text(), HasSubstr(", quantization ("));
  }
  start("fp8");
  tensors[down + ".scale_weight"] = tensors.at(down + ".weight_scale_inv");
  save(without(down + ".weight_scale_inv", tensors));
  EXPECT_EQ(own_findings(), "");
}

TEST_F(Quantized, WithoutSettingsAPlainCastIsOnlyAWarning) {
  start("fp8");
  put("config.json", replaced(read_whole_file(in_model("config.json")), "quantization_config", "other"));
  EXPECT_EQ(own_findings(), "error");
  save(without("_scale", tensors));
  EXPECT_EQ(own_findings(), "warning");
  set_config(R"({"auto_map": {"AutoModel": "own.Model"}})");
  EXPECT_EQ(own_findings(), "");
  start("fp4-in-bfloat16");
  put("config.json", replaced(read_whole_file(in_model("config.json")), "quantization_config", "other"));
  EXPECT_EQ(own_findings(), "error");
}

TEST_F(Quantized, ASideFileIsCopiedOnlyIfTheTensorsFitIt) {
  start("awq");
  put("config.json", replaced(read_whole_file(in_model("config.json")), "quantization_config", "other"));
  put("quant_config.json", R"({"w_bit": 4, "q_group_size": 16, "zero_point": true, "version": "GEMM"})");
  expect_refusal();
  set_members("quant_config.json", R"({"q_group_size": 32})");
  expect_repair();
  EXPECT_EQ(content_of("config.json").at("quantization_config"),
            R"({"quant_method": "awq", "bits": 4, "group_size": 32, "zero_point": true, "version": "GEMM"})"_json);

  start("settings-in-side-file");
  save(merged(without(down, tensors), {{down + ".weight", Dice(0).floats({32, 64})}}));
  expect_refusal();

  start("nvfp4");
  put("config.json", replaced(read_whole_file(in_model("config.json")), "quantization_config", "other"));
  EXPECT_EQ(own_findings(), "warning") << "it is made for loaders that read hf_quant_config.json";
}

TEST_F(Quantized, ABrokenSideFileDoesNotStopTransformers) {
  start("gptq");
  put("quantize_config.json", "{");
  EXPECT_EQ(outline(), "healthy warning[invalid-json]");
}

TEST_F(Quantized, TheListOfFloatModulesMustMatchThoseStored) {
  start("nf4");
  set_settings(fmt::format(R"({{"llm_int8_skip_modules": ["lm_head", "{}"]}})", down));
  EXPECT_THAT(text(), HasSubstr("1 module is quantized, though `llm_int8_skip_modules`"));

  StateDict second = respelled(without("down_proj", tensors), "layers.0", "layers.1");
  second["model.layers.1.mlp.down_proj.weight"] = Dice(0).floats({32, 64});
  save(merged(tensors, second));
  set_config(R"({"num_hidden_layers": 2})");
  for (const char* entry : {"model.layers.1.mlp", "language_model.layers.1.mlp.down_proj", ".*layers.1.*down_proj"}) {
    set_settings(fmt::format(R"({{"llm_int8_skip_modules": ["{}"]}})", entry));
    EXPECT_EQ(own_findings(), "") << entry;
  }
  set_settings(R"({"llm_int8_skip_modules": ["lm_head", "model.layers.1.self_attn.rotary"]})");
  EXPECT_THAT(text(), HasSubstr("1 module is not quantized, and not listed"));
}

TEST_F(Quantized, OverridesThatDifferAreNotCalledChecked) {
  start("gptq");
  EXPECT_THAT(text(), Not(HasSubstr("the settings differ between modules")));
  set_settings(R"({"dynamic": {"+:.*down_proj": {"bits": 8}}})");
  EXPECT_THAT(text(), HasSubstr("quantization (the settings differ between modules"));
}

}  // namespace
}  // namespace ckpt_doctor::testing
