#include "support/chat_test.hpp"
#include "support/gguf_file.hpp"
#include "support/lora_test.hpp"

namespace ckpt_doctor::testing {
namespace {

std::string target_coverage(const Result& result) { return result.coverage_of("targets"); }

const Strings for_vllm{"--target", "vllm"};
const Strings for_converter{"--target", "llama.cpp"};
constexpr const char* unsupported = "damaged error[unsupported-by-target]";

class Serving : public ChatTest {
 protected:
  void add_tensors(const StateDict& more) const {
    put("model.safetensors", safetensors_of(merged(load_saved(model), more)));
  }
};

TEST_F(Serving, TheReportNamesTheVersionsThatItSpeaksFor) {
  EXPECT_EQ(target_coverage(check()), "absent");
  EXPECT_EQ(target_coverage(check(for_vllm)), "checked");
  EXPECT_THAT(text(for_vllm), HasSubstr("0.36.0"));
  EXPECT_EQ(check(for_vllm).json().at("checkpoints").at(0).at("targets"),
            nlohmann::json({{"transformers4", "4.57.6"}, {"transformers5", "5.27.1"}, {"vllm", "0.36.0"}}));
  EXPECT_THAT(target_coverage(check(for_converter)), HasSubstr("only --run"));
  EXPECT_THAT(target_coverage(check({"--target", "vllm", "--ignore", "unexpected-tensor"})), HasSubstr("turned off"));
}

TEST_F(Serving, AClassIsAbsentOnlyIfTheTableSaysSo) {
  set_config(R"({"architectures": ["MptForCausalLM"]})");
  EXPECT_THAT(text({"--target", "vllm", "--select", "unsupported-by-target"}), HasSubstr("use vLLM 0.28.0"));
  set_config(R"({"architectures": ["Llama9ForCausalLM"]})");
  EXPECT_THAT(outline(for_vllm), is_free_of_errors());
  EXPECT_THAT(target_coverage(check(for_vllm)), HasSubstr("Llama9ForCausalLM is not in the table"));
}

TEST_F(Serving, BothNeedATokenizer) {
  for (const char* name : {"tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja"})
    remove(name);
  EXPECT_EQ(outline(for_vllm), unsupported);
  EXPECT_EQ(outline(for_converter), unsupported);
}

TEST_F(Serving, ASchemeIsRefusedOrLeftUnchecked) {
  restart_from("quantized/gptq");
  put_tokenizer();
  EXPECT_THAT(outline(for_converter), is_free_of_errors());
  EXPECT_THAT(target_coverage(check(for_converter)), HasSubstr("knows gptq"));
  restart_from("quantized/awq");
  put_tokenizer();
  EXPECT_THAT(outline(for_vllm), is_free_of_errors());
  EXPECT_THAT(text(for_converter), HasSubstr("quantized with awq"));
}

TEST_F(Serving, OnlyALeftoverThatWasSeenToFailIsAnError) {
  add_tensors({{"model.layers.0.self_attn.rotary_emb.inv_freq", Dice(0).floats({2})}});
  EXPECT_EQ(outline(for_vllm), "healthy note[unexpected-tensor]");
  add_tensors({{"model.position_ids", Dice(0).floats({2})}});
  EXPECT_EQ(outline(for_vllm), "healthy note[unexpected-tensor]");
  EXPECT_THAT(target_coverage(check(for_vllm)), HasSubstr("model.position_ids"));
  add_tensors({{"mtp.fc.weight", Dice(0).floats({2, 2})}});
  EXPECT_THAT(outline(for_vllm), HasSubstr("error[unexpected-tensor]"));
}

TEST_F(Serving, AHeadThatRepeatsTheEmbeddingIsTiedAgain) {
  restart_from("targets/untied-gemma2");
  const StateDict tied = without("lm_head", load_saved(model));
  add_tensors({{"lm_head.weight", tied.at("model.embed_tokens.weight")}});
  expect_repair(for_vllm);
  EXPECT_EQ(load_saved(model), tied);
  EXPECT_EQ(content_of("config.json").at("tie_word_embeddings"), true);
}

TEST_F(Serving, PredictionLayersComeFromTheBase) {
  restart_from("targets/prediction-layer-lost");
  const std::string base = workspace.copy("targets/prediction-layer-lost", "base");
  const StateDict layer{{"model.layers.1.eh_proj.weight", Dice(0).floats({8, 16})}};
  const StateDict trained = load_saved(model);
  put_file(base + "/model.safetensors", safetensors_of(merged(retrained(trained), layer)));
  expect_repair({"--target", "llama.cpp", "--base", base, "--ignore", "source-mismatch"});
  EXPECT_EQ(load_saved(model), merged(trained, layer));
  EXPECT_EQ(content_of("config.json").at("num_nextn_predict_layers"), 1);
}

TEST_F(Serving, VllmLooksAtFilesThatTransformersPassesOver) {
  put("a/b/consolidated.00.safetensors", safetensors_of(llama()));
  EXPECT_THAT(text(for_vllm), HasSubstr("a/b/consolidated.00.safetensors makes vLLM"));
  std::filesystem::remove_all(in_model("a"));
  put("._model.safetensors", "macOS");
  EXPECT_EQ(outline(for_vllm), "healthy");
  patch("config.json", R"({"dtype": null})");
  EXPECT_EQ(outline(for_vllm), unsupported);
}

TEST_F(Serving, SamplingDefaultsMustBeInVllmsRanges) {
  patch("generation_config.json", R"({"do_sample": true, "temperature": 2.0, "top_p": 1.0})");
  EXPECT_EQ(outline(for_vllm), "healthy");
  patch("generation_config.json", R"({"top_p": 0.0})");
  EXPECT_EQ(outline(for_vllm), unsupported);
}

TEST_F(Serving, AVersionOfTransformersMayLackTheClassOrComputeOtherOutputs) {
  const Strings alone{"--target", "transformers4", "--select", "unsupported-by-target"};
  set_config(R"({"transformers_version": "5.27.1", "architectures": ["Qwen3_5ForCausalLM"]})");
  EXPECT_THAT(text(alone), HasSubstr("4.57.6 does not have the class"));
  set_config(R"({"architectures": ["DogeForCausalLM"], "model_type": "doge"})");
  EXPECT_THAT(text(alone), HasSubstr("4.57 computes other outputs for a DogeForCausalLM"));
}

TEST_F(Serving, WhatANewerReleaseWroteIsNotCalledChecked) {
  set_config(R"({"transformers_version": "5.100.0"})");
  EXPECT_THAT(check().json().at("checkpoints").at(0).at("checked"), Not(Contains("architecture")));
  patch("tokenizer.json", R"({"version": "2.0"})");
  EXPECT_EQ(outline(), "damaged error[tokenizer-config]");
}

TEST_F(Serving, TokenTypesFailOnlyInVersion4) {
  patch("tokenizer_config.json", R"({"model_input_names": null})");
  EXPECT_EQ(outline(), "healthy note[tokenizer-config]");
  expect_repair({"--target", "transformers4"});
  EXPECT_EQ(content_of("tokenizer_config.json").at("model_input_names").size(), 2);
}

TEST_F(Serving, ANegativePadIdBecomesTheStopToken) {
  patch("generation_config.json", R"({"pad_token_id": -1})");
  expect_repair();
  EXPECT_EQ(content_of("generation_config.json").at("pad_token_id"), 4);
}

TEST_F(Serving, APostProcessorGetsTheVocabularysIds) {
  const auto add_bos_as = [&](int id) {
    patch("tokenizer.json", fmt::format(R"({{"post_processor": {{"type": "Sequence", "processors": [
        {{"type": "TemplateProcessing", "special_tokens": {{"<s>": {{"id": "<s>", "ids": [{}], "tokens": ["<s>"]}}}}}}]}}}})",
                                        id));
  };
  add_bos_as(7);
  expect_refusal({});
  add_bos_as(1000);
  expect_repair();
  EXPECT_EQ(content_of("tokenizer.json").at("/post_processor/processors/0/special_tokens/<s>/ids/0"_json_pointer), 1);
}

TEST_F(Serving, LayerTypesLoseOnlyTheEntriesOfPredictionLayers) {
  set_config(R"({"layer_types": ["full_attention", "sliding_attention"]})");
  expect_refusal();
  set_config(R"({"num_nextn_predict_layers": 1})");
  expect_repair();
  EXPECT_EQ(content_of("config.json").at("layer_types"), nlohmann::json({"full_attention"}));
}

TEST_F(Serving, AProcessorNeedsItsOwnCopyOfTheTemplate) {
  restart_from("text/image-processor-removed");
  patch("preprocessor_config.json", R"({"image_processor_type": "CLIPImageProcessor"})");
  remove("chat_template.jinja");
  const std::string source = read_whole_file(fixture_path("text/chat-model-saved-by-4/model/chat_template.jinja"));
  patch("tokenizer_config.json", nlohmann::json({{"chat_template", source}}).dump());
  expect_repair();
  EXPECT_EQ(read_whole_file(in_model("chat_template.jinja")), source);
}

TEST_F(Serving, AGgufFileMustHoldThePredictionLayerThatItCounts) {
  std::filesystem::remove_all(model);
  GgufFile file = gguf_llama("granite");
  file.set("granite.nextn_predict_layers", 1);
  file.drop("blk.2.");
  put("model.gguf", file.bytes());
  EXPECT_THAT(text(), AllOf(HasSubstr("error[missing-tensor]"), HasSubstr("--no-mtp")));
}

TEST_F(Serving, AModuleOfSentenceTransformersNeedsItsCode) {
  restart_from("families/sentence-model");
  nlohmann::json modules = content_of("modules.json");
  modules[0]["type"] = "custom_st.Transformer";
  put("modules.json", modules.dump());
  EXPECT_THAT(text(), HasSubstr("custom_st.py is absent"));
  put("custom_st.py", "");
  EXPECT_THAT(outline(), is_free_of_errors());
}

class ServedAdapter : public LoraTest {
 protected:
  Strings served{"--target", "vllm", "--base", base};
};

TEST_F(ServedAdapter, WhatIsAppliedDependsOnTheBase) {
  EXPECT_THAT(target_coverage(check(for_vllm)), HasSubstr("--base"));
  EXPECT_EQ(target_coverage(check(served)), "checked");
  EXPECT_THAT(check(for_converter).out, HasSubstr("convert_lora_to_gguf.py"));
}

TEST_F(ServedAdapter, OnlyInitialisationsThatAlterTheBaseAreRefused) {
  set_adapter(R"({"init_lora_weights": "lora_ga"})");
  EXPECT_THAT(outline(served), is_free_of_errors());
  set_adapter(R"({"init_lora_weights": "nora"})");
  EXPECT_THAT(outline(served), HasSubstr("error[unsupported-by-target]"));
}

TEST_F(ServedAdapter, AHeadNeedsAFlagAndItsTrainedWeightsAreLost) {
  set_adapter(R"({"target_modules": ["q_proj", "lm_head"]})");
  add_module("lm_head", 20, 8);
  EXPECT_THAT(check(served).out, HasSubstr("--enable-lora-embedding-modules"));
  put_adapter(merged(adapter, {{"lm_head.base_layer.weight", llama().at("lm_head.weight")}}));
  EXPECT_THAT(outline(served), is_free_of_errors());
  put_adapter(merged(adapter, {{"lm_head.base_layer.weight", retrained(llama()).at("lm_head.weight")}}));
  EXPECT_THAT(check(served).out, HasSubstr("silently uses that of the base"));
}

TEST_F(ServedAdapter, NamesFromBeforeTheLanguageModelMovedAreBroughtUpToDate) {
  expect_repair({"--base", fixture_path("targets/qwen2-vl/model")});
  EXPECT_THAT(
      load_saved(model, "adapter_model"),
      Contains(::testing::Key("base_model.model.model.language_model.layers.1.self_attn.q_proj.lora_A.weight")));
}

}  // namespace
}  // namespace ckpt_doctor::testing
