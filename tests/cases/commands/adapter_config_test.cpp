#include "support/lora_test.hpp"

namespace ckpt_doctor::testing {
namespace {

using AdapterConfig = LoraTest;
constexpr const char* mismatch = "damaged error[adapter-mismatch]";

TEST_F(AdapterConfig, EachFieldThatPeftObeysIsCompared) {
  EXPECT_EQ(outline(), "healthy");
  const std::string sound = read_whole_file(in_model("adapter_config.json"));
  const std::pair<const char*, const char*> faults[] = {
      {R"({"use_dora": true})", "without the magnitude vector"},
      {R"({"lora_bias": true})", "without the bias"},
      {R"({"layers_to_transform": [0]})", "outside layers_to_transform"},
      {R"({"layers_to_transform": [0, 1], "layers_pattern": "h"})", "outside layers_to_transform"},
      {R"({"exclude_modules": ".*1.*"})", "in exclude_modules"},
      {R"({"modules_to_save": ["lm_head"]})", "names lm_head"},
      {R"({"task_type": "SEQ_CLS"})", "does not hold the head"},
      {R"({"trainable_token_indices": [1]})", "does not hold those rows"},
      {R"({"lora_alpha": null})", "needs a number"},
      {R"({"task_type": "CHAT"})", "which PEFT refuses"},
      {R"({"rank_pattern": {"1.self_attn.q_proj": 4}})", "whose rank"}};
  for (const auto& [members, words] : faults) {
    put("adapter_config.json", sound);
    set_adapter(members);
    EXPECT_EQ(outline(), mismatch) << members;
    EXPECT_THAT(check().out, HasSubstr(words));
  }
}

TEST_F(AdapterConfig, TheFirstPatternInTheFileCounts) {
  const std::string sound = read_whole_file(in_model("adapter_config.json"));
  put("adapter_config.json", replaced(sound, "{", R"({"rank_pattern": {"q_proj": 2, ".*": 4},)"));
  EXPECT_EQ(outline(), "healthy");
  put("adapter_config.json", replaced(sound, "{", R"({"rank_pattern": {".*": 4, "q_proj": 2},)"));
  EXPECT_EQ(outline(), mismatch);
}

TEST_F(AdapterConfig, AnAbsentAlphaIsNotGuessed) {
  put("adapter_config.json", replaced(read_whole_file(in_model("adapter_config.json")), R"("lora_alpha": 6,)", ""));
  EXPECT_EQ(outline(), "healthy warning[adapter-mismatch]");
  expect_refusal();
  EXPECT_THAT(merge().err, HasSubstr("no lora_alpha"));
}

TEST_F(AdapterConfig, AModelsConfigIsNamed) {
  put("adapter_config.json", read_whole_file(base + "/config.json"));
  EXPECT_THAT(check().out, HasSubstr("is a model's config.json"));
  expect_refusal();
}

TEST_F(AdapterConfig, AGapIsAFaultUnlessAHybridModelHasIt) {
  for (const int layer : {3, 4, 6, 7, 9}) add_module(fmt::format("model.layers.{}.self_attn.q_proj", layer), 8, 8);
  EXPECT_EQ(outline(), "healthy");
  add_module("model.layers.5.self_attn.q_proj", 8, 8);
  EXPECT_EQ(outline(), "healthy warning[adapter-mismatch]");
  set_adapter(R"({"layers_to_transform": [0, 1, 3, 4, 5, 6, 7, 9]})");
  EXPECT_EQ(outline(), "healthy");
}

TEST_F(AdapterConfig, AClassifiersHeadMayBeInItsBase) {
  set_adapter(R"({"task_type": null, "auto_mapping": {"base_model_class": "LlamaForSequenceClassification"}})");
  EXPECT_EQ(outline(), "healthy warning[adapter-mismatch]");
  EXPECT_EQ(outline(with_base), "damaged error[base-mismatch]");
  put_file(base + "/model.safetensors", safetensors_of(merged(llama(), {{"score.weight", dice.floats({2, 8})}})));
  EXPECT_EQ(outline(with_base), "healthy");
}

TEST_F(AdapterConfig, WhatVllmRefusesMattersOnlyAsATarget) {
  set_adapter(R"({"modules_to_save": ["lm_head"]})");
  put_adapter(merged(adapter, {{"lm_head.weight", dice.floats({20, 8})}}));
  EXPECT_EQ(outline(), "healthy");
  EXPECT_THAT(check({"--target", "vllm"}).out, HasSubstr("vLLM refuses the adapter: it saves all of lm_head"));
}

}  // namespace

}  // namespace ckpt_doctor::testing
