#include "support/folder_test.hpp"

namespace ckpt_doctor::testing {
namespace {

class ModelConfig : public FolderTest {
 protected:
  void configure(const std::string& type, const std::string& members) const {
    put("model.safetensors", safetensors_of(llama()));
    put("config.json", fmt::format(R"({{"model_type": "{}", "transformers_version": "5.0.0", {}}})", type, members));
  }

  // The members that the repair for a target adds to a config with these RoPE parameters.
  [[nodiscard]] nlohmann::json added_for(const std::string& type, const std::string& parameters,
                                         const std::string& target = "transformers4") const {
    configure(type, R"("rope_parameters": )" + parameters);
    static_cast<void>(check({"--fix", "--select", "config-mismatch", "--target", target}));
    nlohmann::json config = content_of("config.json");
    for (const char* key : {"model_type", "transformers_version", "rope_parameters"}) config.erase(key);
    return config;
  }
};

TEST_F(ModelConfig, TheRopeBaseIsComparedWithTheModelTypesOwnDefault) {
  EXPECT_EQ(added_for("mixtral", R"({"rope_theta": 10000.0})"), R"({"rope_theta": 10000})"_json);
  EXPECT_EQ(added_for("mixtral", R"({"rope_theta": 1e6})"), "{}"_json);
  EXPECT_EQ(added_for("llama", R"({"rope_theta": 1e6})", "transformers4.39"), R"({"rope_theta": 1e6})"_json);
}

TEST_F(ModelConfig, APartialRotationIsCarriedOverUnderTheModelTypesOwnName) {
  const std::string parameters = R"({"rope_theta": 10000.0, "partial_rotary_factor": 0.75})";
  EXPECT_EQ(added_for("phi", parameters), R"({"partial_rotary_factor": 0.75})"_json);
  EXPECT_EQ(added_for("gpt_neox", parameters), R"({"rotary_pct": 0.75})"_json);
}

TEST_F(ModelConfig, EachLayerTypesRopeSettingsAreCarriedOver) {
  EXPECT_EQ(
      added_for("gemma3_text", R"({"full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e6},
                                         "sliding_attention": {"rope_type": "default", "rope_theta": 5e4}})"),
      R"({"rope_scaling": {"rope_type": "linear", "factor": 8}, "rope_theta": 1e6, "rope_local_base_freq": 5e4})"_json);
}

TEST_F(ModelConfig, RopeSettingsThatTheTargetCannotExpressHaveNoFix) {
  EXPECT_EQ(added_for("llama", R"({"rope_type": "linear", "factor": 2.0})", "transformers4.39"),
            R"({"rope_scaling": {"type": "linear", "factor": 2}})"_json);
  EXPECT_EQ(added_for("llama", R"({"rope_type": "yarn", "factor": 2.0})", "transformers4.39"), "{}"_json);
  EXPECT_EQ(outline({"--select", "config-mismatch", "--target", "transformers4.39"}), "damaged error[config-mismatch]");
}

TEST_F(ModelConfig, AFieldThatTheTargetIgnoresForTheTypeIsNoFix) {
  const std::string linear = R"({"rope_type": "linear", "factor": 2.0})";
  EXPECT_EQ(added_for("nemotron", linear), "{}"_json);
  EXPECT_EQ(outline({"--select", "config-mismatch", "--target", "transformers4"}), "damaged error[config-mismatch]");
  set_config(R"({"rope_scaling": )" + linear + "}");
  EXPECT_EQ(outline({"--select", "config-mismatch", "--target", "transformers4"}), "damaged error[config-mismatch]");
  EXPECT_TRUE(added_for("mistral", linear).contains("rope_scaling"));
  EXPECT_EQ(added_for("mistral", linear, "transformers4.39"), "{}"_json);
}

TEST_F(ModelConfig, AScalingOfALaterReleaseIsRespelledOrRefusedFor4_39) {
  const Strings flags{"--select", "config-mismatch", "--target", "transformers4.39"};
  configure("llama", R"("rope_scaling": {"rope_type": "linear", "factor": 2})");
  expect_repair(flags);
  EXPECT_THAT(read_whole_file(in_model("config.json")), HasSubstr(R"({"factor":2.0,"type":"linear"})"));
  set_config(R"({"rope_scaling": {"rope_type": "yarn", "factor": 2.0}})");
  expect_refusal(flags);
}

TEST_F(ModelConfig, ATypeThatTheTargetLacksIsNotRepairedForIt) {
  configure("qwen3", R"("rope_parameters": {"rope_theta": 5.0})");
  EXPECT_EQ(check({"--fix", "--select", "config-mismatch", "--target", "transformers4.39"}).status, 1);
}

TEST_F(ModelConfig, RopeParametersThatVersion4OnlyCarriedAlongProveNothing) {
  start_from("healthy/sharded");
  set_config(R"({"rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 10000.0}})");
  expect_refusal({});
}

TEST_F(ModelConfig, LayerTypesAreCountedWhicheverKindComesFirst) {
  configure("lfm2", R"("num_hidden_layers": 3, "layer_types": ["conv", "full_attention"])");
  EXPECT_EQ(outline({"--select", "config-mismatch"}), "damaged error[config-mismatch]");
  configure("custom_net", R"("num_hidden_layers": 3, "layer_types": ["basic", "bottleneck"])");
  EXPECT_EQ(outline({"--select", "config-mismatch"}), "healthy");
}

TEST_F(ModelConfig, ATokenizerModelThatIsAnLfsPointerIsReported) {
  start_from("healthy/sharded");
  put("tokenizer.model", "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 499723\n");
  EXPECT_EQ(outline(), "damaged error[lfs-pointer]");
  put("tokenizer.json", "{}");
  EXPECT_THAT(outline(), HasSubstr("error[tokenizer-config] warning[lfs-pointer]"));
}

TEST_F(ModelConfig, ScalingAddedByHandHidesTheBaseFromVersion5Too) {
  start_from("healthy/rope-for-its-own-version");
  set_config(R"({"rope_scaling": {"rope_type": "linear", "factor": 2.0}})");
  EXPECT_EQ(outline(), "repairable error[config-mismatch]");
  expect_repair();
  set_config(R"({"rope_theta": 7.0})");
  EXPECT_EQ(outline(), "healthy warning[config-mismatch]");
}

TEST_F(ModelConfig, AnUnknownTypeOverAKnownClassMayBeAnotherLibrarys) {
  start_from("healthy/sharded");
  set_config(R"({"model_type": "toy_llama"})");
  EXPECT_THAT(outline(), HasSubstr("warning[config-mismatch]"));
  expect_refusal({});
}

}  // namespace
}  // namespace ckpt_doctor::testing
