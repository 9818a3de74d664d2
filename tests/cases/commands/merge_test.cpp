#include "support/lora_test.hpp"

namespace ckpt_doctor::testing {
namespace {

class Merging : public LoraTest {
 protected:
  void expect_refused(int status, const std::string& words, const Strings& flags = {}) const {
    const Result result = merge(flags);
    EXPECT_EQ(result.status, status);
    EXPECT_THAT(result.out + result.err, AllOf(HasSubstr(words), HasSubstr("Nothing was written")));
    EXPECT_FALSE(status_of(output).exists());
  }

  void put_base(const StateDict& tensors) const {
    for (const std::string& name : list_folder(base)) {
      if (has(name, "safetensors")) std::filesystem::remove(join_path(base, name));
    }
    put_file(base + "/model.safetensors", safetensors_of(tensors));
  }

  [[nodiscard]] nlohmann::json merged_config() const {
    return nlohmann::json::parse(read_whole_file(output + "/config.json"));
  }
};

TEST_F(Merging, AddsTheScaledProductAndLeavesTheRest) {
  const auto before = snapshot(base);
  const Result result = merge({"--dtype", "float32"});
  ASSERT_EQ(result.status, 0) << result.out << result.err;
  const std::string name = std::string(query) + ".weight";
  const std::vector<double> a = numbers_of(adapter.at(std::string(query) + ".lora_A.weight"));
  const std::vector<double> b = numbers_of(adapter.at(std::string(query) + ".lora_B.weight"));
  std::vector<double> wanted = numbers_of(llama().at(name));
  for (std::size_t i = 0; i < wanted.size(); ++i)
    wanted[i] += 3 * (b[i / 8 * 2] * a[i % 8] + b[i / 8 * 2 + 1] * a[8 + i % 8]);
  const StateDict found = load_saved(output);
  EXPECT_THAT(numbers_of(found.at(name)), ::testing::Pointwise(::testing::DoubleNear(1e-5), wanted));
  EXPECT_EQ(found.at("lm_head.weight"), cast_to(DType::f32, llama().at("lm_head.weight")));
  EXPECT_EQ(merged_config().at("dtype"), "float32");
  EXPECT_EQ(list_folder(output), list_folder(base));
  EXPECT_TRUE(snapshot(base) == before);
}

TEST_F(Merging, TakesTheAdaptersTemplateAndNoStaleFileOfTheBase) {
  for (const char* name :
       {"README.md", "LICENSE", "model.onnx", "chat_template.jinja", "original/params.json", "train.py", "data.jsonl"})
    put_file(join_path(base, name), "of the base");
  std::filesystem::copy(base + "/model-00001-of-00003.safetensors", base + "/old.safetensors");
  put("chat_template.jinja", "of the adapter");
  put("trainer_state.json", "{}");
  output = in_model("merged");
  const Result result = merge();
  ASSERT_EQ(result.status, 0) << result.out << result.err;
  EXPECT_THAT(list_folder(output),
              ElementsAre("LICENSE", "chat_template.jinja", "config.json", "generation_config.json",
                          "model-00001-of-00003.safetensors", "model-00002-of-00003.safetensors",
                          "model-00003-of-00003.safetensors", "model.safetensors.index.json"));
  EXPECT_EQ(read_whole_file(output + "/chat_template.jinja"), "of the adapter");
  EXPECT_THAT(result.out, AllOf(HasSubstr("base/data.jsonl"), HasSubstr("model/trainer_state.json")));
}

TEST_F(Merging, ConvertsAPickledBase) {
  base = workspace.copy("pickle/sharded", "pickled");
  ASSERT_EQ(merge().status, 0);
  EXPECT_THAT(list_folder(output), Not(Contains(HasSubstr(".bin"))));
  EXPECT_EQ(without("q_proj", load_saved(output)), without("q_proj", load_saved(fixture_path("pickle/sharded/want"))));
}

TEST_F(Merging, UntiesWhatTheAdapterChangesOnOneSide) {
  put_base(without("lm_head", llama()));
  set_base_config(R"({"tie_word_embeddings": true})");
  ASSERT_EQ(merge().status, 0);
  EXPECT_FALSE(load_saved(output).contains("lm_head.weight"));
  output += "-untied";
  set_adapter(R"({"target_modules": ["q_proj", "lm_head"]})");
  add_module("lm_head", 20, 8);
  ASSERT_EQ(merge().status, 0);
  EXPECT_EQ(merged_config().at("tie_word_embeddings"), false);
  EXPECT_EQ(load_saved(output).at("model.embed_tokens.weight"), llama().at("model.embed_tokens.weight"));
  EXPECT_NE(load_saved(output).at("lm_head.weight"), llama().at("model.embed_tokens.weight"));
}

TEST_F(Merging, RefusesWhatItCannotDoExactly) {
  const std::string sound = read_whole_file(in_model("adapter_config.json"));
  for (const auto& [members, words] :
       {std::pair(R"({"init_lora_weights": "pissa"})", "alters the base"),
        std::pair(R"({"peft_type": "IA3"})", "only LORA"), std::pair(R"({"use_qalora": true})", "sets use_qalora"),
        std::pair(R"({"new_trick": 3})", "sets new_trick"),
        std::pair(R"({"alpha_pattern": {"(": 3}})", "cannot be evaluated")}) {
    put("adapter_config.json", sound);
    set_adapter(members);
    expect_refused(2, words);
  }
  put("adapter_config.json", sound);
  base = workspace.copy("quantized/int8", "quantized");
  const Result quantized = merge({"--ignore", "base-mismatch"});
  EXPECT_THAT(quantized.err, HasSubstr("the base is quantized")) << quantized.out;
  EXPECT_EQ(quantized.status, 2);
  EXPECT_FALSE(status_of(output).exists());
}

TEST_F(Merging, RefusesAPairWithAFault) {
  const StateDict sound = adapter;
  add_module(query, 8, 16);
  expect_refused(1, "error[base-mismatch]");
  expect_refused(2, "does not fit", {"--ignore", "base-mismatch"});
  StateDict diverged = sound;
  diverged.begin()->second.bytes.replace(0, 4, raw_bytes<float>({NAN}));
  put_adapter(diverged);
  expect_refused(1, "error[non-finite-values]");
  put_adapter(sound);
  put_base(without("model.norm", llama()));
  expect_refused(1, "error[missing-tensor]");
}

TEST_F(Merging, RefusesASumThatOverflows) {
  set_adapter(R"({"lora_alpha": 100000})");
  expect_refused(2, "that the adapter makes too large for float16", {"--dtype", "float16"});
  const Array huge{DType::f32, {2, 8}, std::string(64, '\x7E')};
  put_adapter(merged(adapter, {{std::string(query) + ".lora_A.weight", huge}}));
  expect_refused(2, "that the adapter makes too large for float32");
}

TEST_F(Merging, SaysWhenRoundingLosesTheUpdate) {
  EXPECT_GT(merge({"--format", "json"}).json().at("merge").at("surviving_share"), 0.99);
  set_adapter(R"({"lora_alpha": 0.0005})");
  output += "-faint";
  expect_refused(1, "survives rounding to bfloat16\n  help: merge with --dtype float32");
  EXPECT_THAT(merge({"--dtype", "float32"}).out, HasSubstr("100.0% of the update survives"));
  output += "-anyway";
  EXPECT_EQ(merge({"--ignore", "same-as-base"}).status, 0);
}

TEST_F(Merging, GivesTheSameBytesOnAnyNumberOfThreads) {
  constexpr std::uint64_t width = 100'003;  // so that rows straddle blocks
  StateDict tensors = llama();
  for (auto& [name, array] : tensors) {
    if (has(name, "mlp")) array = dice.floats(has(name, "down") ? Shape{8, width} : Shape{width, 8});
  }
  put_base(tensors);
  set_base_config(fmt::format(R"({{"intermediate_size": {}}})", width));
  set_adapter(R"({"target_modules": ["q_proj", "down_proj"]})");
  for (const char* layer : {"0", "1"}) add_module(fmt::format("model.layers.{}.mlp.down_proj", layer), 8, width);
  ASSERT_EQ(merge({"--jobs", "1"}).status, 0);
  const auto first = snapshot(std::exchange(output, output + "-again"));
  ASSERT_EQ(merge({"--jobs", "5"}).status, 0);
  EXPECT_TRUE(snapshot(output) == first);
}

TEST_F(Merging, RefusesAnAdapterThatLostItsTrainedBiases) {
  StateDict biases;
  for (const auto& [name, array] : llama()) {
    if (has(name, "self_attn")) biases[replaced(name, "weight", "bias")] = dice.floats({array.shape[0]});
  }
  put_base(merged(llama(), biases));
  set_base_config(R"({"attention_bias": true})");
  set_adapter(R"({"bias": "lora_only"})");
  expect_refused(1, "lacks 2 bias tensors");
  for (const char* layer : {"0", "1"})
    put_adapter(
        merged(adapter, {{fmt::format("model.layers.{}.self_attn.q_proj.base_layer.bias", layer), dice.floats({8})}}));
  set_adapter(R"({"bias": "all"})");
  expect_refused(1, "lacks 6 bias tensors");
  set_adapter(R"({"bias": "lora_only"})");
  EXPECT_EQ(merge().status, 0);
}

TEST_F(Merging, KeepsATemplateThatOnlyTheBaseHas) {
  const auto merged_template = [&] {
    output += "+";
    const Result result = merge();
    EXPECT_EQ(result.status, 0) << result.out << result.err;
    return nlohmann::json::parse(read_whole_file(output + "/tokenizer_config.json")).value("chat_template", "");
  };
  const std::string tokenizer = R"({"model": {"type": "WordLevel", "vocab": {"a": 0}, "unk_token": "a"}})";
  put_file(base + "/tokenizer.json", tokenizer);
  put_file(base + "/tokenizer_config.json",
           R"({"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": "old"})");
  put("tokenizer.json", tokenizer);
  EXPECT_EQ(merged_template(), "old");
  put("chat_template.jinja", "new");
  EXPECT_EQ(merged_template(), "new");
  std::filesystem::remove(in_model("chat_template.jinja"));
  put("tokenizer_config.json", R"({"tokenizer_class": "PreTrainedTokenizerFast"})");
  EXPECT_EQ(merged_template(), "old");
}

TEST_F(Merging, NeverTakesTheOutputFolderOfARunForItsBase) {
  set_adapter(R"({"base_model_name_or_path": "acme/tiny"})");
  const std::string step = workspace.copy("healthy/sharded", "outputs/acme/tiny") + "/checkpoint-10";
  std::filesystem::copy(model, step);
  const Result result = run_tool({"merge", step, "--output", output});
  EXPECT_EQ(result.status, 2);
  EXPECT_THAT(result.err, HasSubstr("acme/tiny is not on this machine"));
}

TEST_F(Merging, OneLargeUpdateDoesNotHideThatOthersAreLost) {
  set_adapter(
      R"({"lora_alpha": 0.0005, "target_modules": ["q_proj", "o_proj"], "alpha_pattern": {"0.self_attn.o_proj": 6}})");
  for (const char* layer : {"0", "1"}) add_module(fmt::format("model.layers.{}.self_attn.o_proj", layer), 8, 8);
  expect_refused(1, "survives rounding to bfloat16");
}

TEST_F(Merging, RefusesATargetThatDoesNotLoadSuchModels) {
  expect_refused(2, "--target diffusers does not apply", {"--target", "diffusers"});
}

TEST_F(Merging, SaysWhatTheSettingsSkippedWhenItRefuses) {
  put(".ckpt-doctor.toml", "ignore = [\"unsafe-pickle\"]");
  add_module(query, 8, 16);
  EXPECT_THAT(merge({"--format", "json"}).json().at("checkpoints").at(0).at("skipped").dump(),
              HasSubstr("unsafe-pickle"));
}

TEST_F(Merging, TakesTheHeadsAndModulesThatWereTrainedWithTheAdapter) {
  const auto put_chain = [&](const std::string& folder, const std::string& pooling) {
    put_file(folder + "/modules.json", R"([{"path": "", "type": "sentence_transformers.models.Transformer"},
                                           {"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"}])");
    put_file(folder + "/1_Pooling/config.json",
             fmt::format(R"({{"word_embedding_dimension": 8, "pooling_mode_{}": true}})", pooling));
    put_file(folder + "/value_head.bin", torch_file_of({{"summary.weight", dice.floats({1, 8})}}));
  };
  put_chain(base, "cls_token");
  put_chain(model, "lasttoken");
  put_file(base + "/qformer_tokenizer/vocab.txt", "a");
  const Result result = merge();
  ASSERT_EQ(result.status, 0) << result.out << result.err;
  for (const char* name : {"1_Pooling/config.json", "value_head.bin"})
    EXPECT_EQ(read_whole_file(join_path(output, name)), read_whole_file(in_model(name))) << name;
  EXPECT_TRUE(status_of(output + "/qformer_tokenizer/vocab.txt").exists());
}

TEST_F(Merging, RefusesTrainedWeightsThatLieBesideTheAdapter) {
  put("non_lora_trainables.bin", torch_file_of({{"model.norm.weight", dice.floats({8})}}));
  expect_refused(2, "non_lora_trainables.bin holds trained weights");
  put("non_lora_trainables.bin", torch_file_of({}));
  EXPECT_EQ(merge().status, 0);
}

TEST_F(Merging, TakesTheModulesOfARouter) {
  put("modules.json", R"([{"path": "", "type": "sentence_transformers.models.Transformer"},
                          {"path": "1_Router", "type": "sentence_transformers.models.Router"}])");
  put("1_Router/router_config.json", R"({"types": {"query_0_Pooling": "sentence_transformers.models.Pooling"}})");
  put("1_Router/query_0_Pooling/config.json", "{}");
  ASSERT_EQ(merge().status, 0);
  EXPECT_TRUE(snapshot(output + "/1_Router") == snapshot(in_model("1_Router")));
}

}  // namespace

}  // namespace ckpt_doctor::testing
