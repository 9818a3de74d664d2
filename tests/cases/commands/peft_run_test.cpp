#include "cases/commands/dcp_save.hpp"
#include "cases/commands/zero_save.hpp"
#include "support/folder_test.hpp"

namespace ckpt_doctor::testing {
namespace {

class PeftRun : public FolderTest {
 protected:
  void configure(const std::string& members = "{}") const {
    nlohmann::json config{{"peft_type", "LORA"},
                          {"r", 2},
                          {"lora_alpha", 4},
                          {"base_model_name_or_path", "base"},
                          {"target_modules", {"q_proj"}}};
    config.update(nlohmann::json::parse(members));
    put("adapter_config.json", config.dump());
  }

  // Values that depend on the place in the list, so that a renamed tensor can be recognised.
  static StateDict numbered(const Strings& names, unsigned first_seed = 0) {
    StateDict tensors;
    for (const std::string& name : names) tensors["base_model.model." + name] = Dice(first_seed++).floats({2, 2});
    return tensors;
  }

  static StateDict lora(const std::string& adapter = "", unsigned seed = 50) {
    return numbered({"q_proj.lora_A" + adapter + ".weight", "q_proj.lora_B" + adapter + ".weight"}, seed);
  }

  static StateDict base() { return numbered({"q_proj.base_layer.weight", "embed_tokens.weight", "norm.weight"}, 90); }

  void save_zero(const StateDict& trained, const StateDict& frozen) const {
    ZeroSave{.groups = {trained}, .frozen = frozen}.write(in_model("global_step1"));
    put("latest", "global_step1");
  }

  [[nodiscard]] StateDict adapter() const { return load_saved(model, "adapter_model"); }
};

TEST_F(PeftRun, WhatTrainerSavedOfAnAdapterIsKeptWhole) {
  configure(R"({"bias": "all", "trainable_token_indices": [0, 1]})");
  const StateDict saved =
      merged(lora(), numbered({"q_proj.base_layer.bias", "o_proj.bias", "score.weight", "embed_tokens.weight",
                               "embed_tokens.token_adapter.trainable_tokens_delta"}));
  DcpSave(2).add(saved).write(model);
  expect_repair();
  EXPECT_EQ(adapter(), saved);
}

TEST_F(PeftRun, AWholeModelGivesItsTrainedBiasesHeadsAndTokensAndNamesTheRest) {
  configure(R"({"bias": "lora_only", "trainable_token_indices": [0, 1]})");
  const StateDict extras =
      numbered({"q_proj.base_layer.bias", "score.modules_to_save.default.weight",
                "wte.token_adapter.trainable_tokens_delta.default", "o_proj.bias", "score.original_module.weight"});
  DcpSave(2).add(merged(merged(lora(".default"), base()), extras)).write(model);
  const Result result = check({"--fix"});
  EXPECT_EQ(
      adapter(),
      merged(lora(), numbered({"q_proj.base_layer.bias", "score.weight", "wte.token_adapter.trainable_tokens_delta"})));
  EXPECT_EQ(result.json().at("checkpoints").at(0).at("left_behind").at(0).at("names").size(), 5U);
}

TEST_F(PeftRun, OtherKindsOfAdapterKeepTheirOwnTensors) {
  configure(R"({"peft_type": "ADALORA"})");
  save_zero(numbered({"q_proj.lora_A.default", "q_proj.lora_B.default", "q_proj.lora_E.default"}),
            merged(base(), numbered({"q_proj.ranknum.default"})));
  expect_repair();
  EXPECT_EQ(adapter(), numbered({"q_proj.lora_A", "q_proj.lora_B", "q_proj.lora_E"}));

  model = workspace.path("ia3");
  configure(R"({"peft_type": "IA3"})");
  save_zero(numbered({"q_proj.ia3_l.mine"}), base());
  expect_repair();
  EXPECT_EQ(adapter(), numbered({"q_proj.ia3_l"}));

  model = workspace.path("prompt");
  configure(R"({"peft_type": "PROMPT_TUNING"})");
  save_zero({{"prompt_encoder.default.embedding.weight", Dice(3).floats({3, 2})}}, base());
  expect_repair();
  EXPECT_EQ(adapter(), (StateDict{{"prompt_embeddings", Dice(3).floats({3, 2})}}));
}

TEST_F(PeftRun, WhatPeftComputesAsItSavesIsRefused) {
  configure(R"({"peft_type": "PREFIX_TUNING"})");
  save_zero({{"prompt_encoder.default.embedding.weight", Dice(3).floats({3, 2})},
             {"prompt_encoder.default.transform.0.weight", Dice(4).floats({2, 2})}},
            base());
  expect_refusal();

  model = workspace.path("pruned");
  configure(R"({"peft_type": "ADALORA", "rank_pattern": {"q_proj.lora_E": [true, false]}})");
  save_zero(numbered({"q_proj.lora_A.default", "q_proj.lora_B.default", "q_proj.lora_E.default"}), base());
  expect_refusal();
}

TEST_F(PeftRun, APrunedAdaLoraKeepsTheRanksThatItsPatternNames) {
  const auto matrices = [](const std::string& adapter, const Array& e, const Array& a, const Array& b) {
    return prefixed("base_model.model.q_proj.",
                    {{"lora_E" + adapter, e}, {"lora_A" + adapter, a}, {"lora_B" + adapter, b}});
  };
  const auto floats = [](const Shape& shape, const std::vector<float>& values) {
    return Array{DType::f32, shape, raw_bytes(values)};
  };
  configure(R"({"peft_type": "ADALORA", "rank_pattern": {"q_proj.lora_E": [false, true]}})");
  save_zero(matrices(".default", floats({2, 1}, {0, 9}), floats({2, 2}, {1, 2, 3, 4}), floats({2, 2}, {5, 6, 7, 8})),
            base());
  expect_repair();
  EXPECT_EQ(adapter(), matrices("", floats({1, 1}, {9}), floats({1, 2}, {3, 4}), floats({2, 1}, {6, 8})));
}

TEST_F(PeftRun, FrozenEmbeddingsAreKeptOnlyIfTheyWereResized) {
  const std::string embedding = "base_model.model.embed_tokens.weight";
  for (const int vocabulary : {1, 2}) {
    model = workspace.path(std::to_string(vocabulary));
    put_file(workspace.path("base/config.json"), fmt::format(R"({{"vocab_size": {}}})", vocabulary));
    configure(nlohmann::json{{"base_model_name_or_path", workspace.path("base")}}.dump());
    save_zero(lora(".default"), base());
    expect_repair();
    EXPECT_EQ(adapter(), vocabulary == 2 ? lora() : merged(lora(), {{embedding, base().at(embedding)}}));
  }
}

TEST_F(PeftRun, BesideATokenizerAnUnknownBaseMakesThatAGuess) {
  configure();
  save_zero(lora(".default"), base());
  put("tokenizer.json", R"({"model": {"vocab": {"<pad>": 0}}})");
  expect_only_unsafe_repair();
  EXPECT_EQ(adapter(), lora());
}

TEST_F(PeftRun, OfTwoAdaptersOnlyTheDefaultIsGuessed) {
  configure();
  DcpSave(2).add(merged(lora(".default"), lora(".ref", 70))).write(model);
  expect_only_unsafe_repair();
  EXPECT_EQ(adapter(), lora());

  model = workspace.path("unnamed");
  configure();
  DcpSave(2).add(merged(lora(".train"), lora(".ref", 70))).write(model);
  expect_refusal();
}

TEST_F(PeftRun, TwoTensorsThatWouldShareANameAreRefused) {
  configure();
  DcpSave(2).add(merged(lora(), prefixed("_orig_mod.", lora("", 70)))).write(model);
  expect_refusal();
  EXPECT_THAT(check().out, HasSubstr("two tensors would be named"));
}

TEST_F(PeftRun, TheWorkingDirectoryDoesNotDecideWhatIsKept) {
  put_file(workspace.path("elsewhere/base/config.json"), R"({"vocab_size": 1})");
  put_file(workspace.path("project/base/config.json"), R"({"vocab_size": 2})");
  const std::filesystem::path usual = std::filesystem::current_path();
  for (const std::string start : {"elsewhere", "project"}) {
    model = workspace.path("project/runs/from-" + start);
    configure();
    save_zero(lora(".default"), base());
    put("tokenizer.json", R"({"model": {"vocab": {"<pad>": 0}}})");
    std::filesystem::current_path(workspace.path(start));
    expect_repair();
    std::filesystem::current_path(usual);
    EXPECT_EQ(adapter(), lora()) << start;
  }
}

TEST_F(PeftRun, TheBaseThatIsNamedShowsAResize) {
  const std::string embedding = "base_model.model.embed_tokens.weight";
  configure();
  save_zero(lora(".default"), base());
  const Result result = check({"--fix", "--base", fixture_path("healthy/sharded/model"), "--ignore", "base-mismatch"});
  EXPECT_EQ(adapter(), merged(lora(), {{embedding, base().at(embedding)}}));
  EXPECT_THAT(result.json().at("checkpoints").at(0).at("left_behind").dump(), Not(HasSubstr(embedding)));
}

}  // namespace
}  // namespace ckpt_doctor::testing
