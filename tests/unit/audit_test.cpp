#include <gtest/gtest.h>

#include "examples.hpp"

namespace ckpt_doctor::architecture::examples {
namespace {

class AuditInEachVersion : public ::testing::TestWithParam<Version> {};
INSTANTIATE_TEST_SUITE_P(Architecture, AuditInEachVersion, ::testing::ValuesIn(both_versions));

TEST_P(AuditInEachVersion, TakesEveryTensorOfAHealthyModel) {
  for (const Model& model : {llama(), mixtral(), llava()}) {
    EXPECT_EQ(model.faults(GetParam()), Names{});
    const Audit result = model.audit(GetParam());
    EXPECT_EQ(result.matched, model.shapes.size());
    EXPECT_TRUE(result.unverified.empty());
    EXPECT_FALSE(result.has_packed_weights);
  }
}

TEST_P(AuditInEachVersion, FindsATensorLostInEveryLayer) {
  Model model = llama();
  model.erase("k_proj");
  EXPECT_EQ(model.faults(GetParam()), (Names{"missing model.layers.0.self_attn.k_proj.weight",
                                             "missing model.layers.1.self_attn.k_proj.weight"}));
  EXPECT_EQ(model.audit(GetParam()).missing.at(0).shape, (Shape{8, 16}));
}

TEST_P(AuditInEachVersion, PointsAtTheFieldBehindAnAxis) {
  Model model = llava();
  model.config["text_config"].erase("vocab_size");
  model.shapes["language_model.model.layers.0.self_attn.k_proj.weight"] = {16, 16};
  std::map<std::string, Misshapen> faults;
  for (const Misshapen& fault : model.audit(GetParam()).misshapen) faults[model.name(fault.stored)] = fault;
  ASSERT_EQ(faults.size(), 3U);
  EXPECT_EQ(faults["language_model.lm_head.weight"].expected, (Shape{32000, 16}));
  EXPECT_EQ(faults["language_model.lm_head.weight"].axis_fields,
            (Names{"/text_config/vocab_size", "/text_config/hidden_size"}));
  EXPECT_EQ(faults["language_model.model.layers.0.self_attn.k_proj.weight"].axis_fields,
            (Names{"", "/text_config/hidden_size"}));
}

TEST_P(AuditInEachVersion, FollowsSwitchesAndDerivedDefaults) {
  Model model = llama();
  model.config["mlp_bias"] = true;
  EXPECT_EQ(model.audit(GetParam()).missing.size(), 6U);
  model = llama();
  model.config.erase("num_key_value_heads");
  EXPECT_EQ(model.audit(GetParam()).misshapen.at(0).expected, (Shape{16, 16}));
}

TEST_P(AuditInEachVersion, TellsSkippedTensorsFromStrangers) {
  Model model = llama();
  model.config["num_nextn_predict_layers"] = 1;
  for (const char* name : {"0.self_attn.rotary_emb.inv_freq", "2.enorm.weight", "3.enorm.weight"}) {
    model.shapes[std::string("model.layers.") + name] = {2};
  }
  EXPECT_EQ(model.faults(GetParam()),
            (Names{"skipped model.layers.0.self_attn.rotary_emb.inv_freq", "skipped model.layers.2.enorm.weight",
                   "unexpected model.layers.3.enorm.weight"}));
}

TEST_P(AuditInEachVersion, AnActiveTieNeedsOneOfItsNames) {
  for (const char* dropped : {"lm_head", "embed_tokens"}) {
    Model model = llama();
    model.erase(dropped);
    EXPECT_EQ(model.audit(GetParam()).missing.size(), 1U);
    EXPECT_FALSE(model.audit(GetParam()).ties.at(0).active);
    model.config["tie_word_embeddings"] = true;
    EXPECT_EQ(model.faults(GetParam()), Names{});
    const Tie tie = model.audit(GetParam()).ties.at(0);
    EXPECT_EQ(tie.source, "model.embed_tokens.weight");
    EXPECT_EQ(tie.alias, "lm_head.weight");
    EXPECT_TRUE(tie.active);
    EXPECT_EQ(tie.flags, Names{"/tie_word_embeddings"});
    model.erase("lm_head");
    model.erase("embed_tokens");
    EXPECT_EQ(model.audit(GetParam()).missing.size(), 2U);
  }
}

TEST(Audit, TheVersionsObeyDifferentTieFlagsOfANestedModel) {
  Model model = llava();
  model.erase("lm_head");
  model.config["tie_word_embeddings"] = true;
  EXPECT_EQ(model.faults(Version::transformers4), Names{"missing language_model.lm_head.weight"});
  EXPECT_EQ(model.audit(Version::transformers4).ties.at(0).flags, Names{"/text_config/tie_word_embeddings"});
  EXPECT_EQ(model.faults(Version::transformers5), Names{});
  EXPECT_EQ(model.audit(Version::transformers5).ties.at(0).flags,
            (Names{"/text_config/tie_word_embeddings", "/tie_word_embeddings"}));
}

TEST_P(AuditInEachVersion, AddsAndStripsTheBasePrefix) {
  Model bare = llama();
  bare.config["tie_word_embeddings"] = true;
  bare.erase("lm_head");
  Model prefixed = bare;
  prefixed.config["architectures"] = {"LlamaModel"};
  EXPECT_EQ(prefixed.faults(GetParam()), Names{});
  prefixed.erase("model.norm");
  EXPECT_EQ(prefixed.faults(GetParam()), Names{"missing model.norm.weight"});
  bare.rename("model.", "");
  bare.shapes.erase("norm.weight");
  EXPECT_EQ(bare.faults(GetParam()), Names{"missing norm.weight"});
}

TEST_P(AuditInEachVersion, AForeignPrefixMatchesNothing) {
  Model model = llama();
  model.rename("", "module.");
  EXPECT_EQ(model.audit(GetParam()).matched, 0U);
  EXPECT_EQ(model.audit(GetParam()).missing.size(), model.shapes.size());
}

TEST_P(AuditInEachVersion, ReportsInTheSpellingOfTheCheckpoint) {
  Model model = llava();
  model.rename("language_model.model.", "model.language_model.");
  model.rename("language_model.lm_head", "lm_head");
  model.rename("vision_tower", "model.vision_tower");
  model.rename("multi_modal", "model.multi_modal");
  EXPECT_EQ(model.faults(GetParam()), Names{});
  model.erase("lm_head");
  model.erase("language_model.norm");
  EXPECT_EQ(model.faults(GetParam()), (Names{"missing model.language_model.norm.weight", "missing lm_head.weight"}));
}

TEST_P(AuditInEachVersion, JudgesANestedModelOfAnotherType) {
  Model model = llava(mixtral());
  EXPECT_EQ(model.faults(GetParam()), Names{});
  model.erase("1.block_sparse_moe.experts.2.w2");
  EXPECT_EQ(model.faults(GetParam()),
            Names{"missing language_model.model.layers.1.block_sparse_moe.experts.2.w2.weight"});
}

TEST(Audit, OnlyVersion5ReadsFusedExperts) {
  Model model = mixtral();
  model.erase(".experts.");
  model.rename("block_sparse_moe", "mlp");
  for (const std::string layer : {"model.layers.0.", "model.layers.1."}) {
    model.shapes[layer + "mlp.experts.gate_up_proj"] = {3, 48, 16};
    model.shapes[layer + "mlp.experts.down_proj"] = {3, 16, 24};
  }
  EXPECT_EQ(model.faults(Version::transformers5), Names{});
  EXPECT_EQ(model.audit(Version::transformers4).missing.size(), 20U);
}

TEST_P(AuditInEachVersion, PicksTheClassThatFitsWhenNoneIsNamed) {
  Model model = llama();
  model.config.erase("architectures");
  EXPECT_EQ(model.audit(GetParam()).class_name, "LlamaForCausalLM");
  model.erase("lm_head");
  model.shapes["score.weight"] = {2, 16};
  EXPECT_EQ(model.audit(GetParam()).class_name, "LlamaForSequenceClassification");
}

TEST_P(AuditInEachVersion, DoesNotBlameAModelThatOtherCodeMayLoad) {
  for (const Json& change :
       {Json{{"auto_map", {{"AutoModelForCausalLM", "custom.Model"}}}}, Json{{"model_type", "mistral"}}}) {
    Model model = llama();
    model.config.update(change);
    EXPECT_EQ(model.faults(GetParam()), Names{});
    model.erase("up_proj");
    EXPECT_NE(model.audit(GetParam()).undecided, "");
    EXPECT_TRUE(model.audit(GetParam()).missing.empty());
  }
}

TEST_P(AuditInEachVersion, AConfigThatMakesNoSenseIsUndecided) {
  const std::pair<Json, std::string> cases[] = {
      {{{"architectures", {"NoSuchModel"}}}, "NoSuchModel"},
      {{{"architectures", 7}}, "architectures"},
      {{{"hidden_size", "wide"}}, "/hidden_size"},
      {{{"vocab_size", -1}}, "/vocab_size"},
      {{{"vocab_size", 1e300}}, "/vocab_size"},
      {{{"num_attention_heads", 0}}, "/num_attention_heads"},
      {{{"num_hidden_layers", nullptr}}, "/num_hidden_layers"},
      {{{"num_hidden_layers", 1'000'000'000}}, "2,000,000 tensors"},
      {{{"head_dim", std::int64_t{1} << 62}}, "overflow"},
  };
  for (const auto& [change, reason] : cases) {
    Model model = llama();
    model.config.update(change);
    const Audit result = model.audit(GetParam());
    EXPECT_NE(result.undecided.find(reason), std::string::npos) << change << ": " << result.undecided;
    EXPECT_EQ(result.missing.size() + result.misshapen.size() + result.unexpected.size(), 0U);
  }
  EXPECT_NE((Model{Json::array(), {}, {}}.audit(GetParam()).undecided), "");
}

TEST_P(AuditInEachVersion, ModelsNestedWithoutEndAreUndecided) {
  Model model = llava();
  for (int depth = 0; depth < 100; ++depth) model.config["text_config"] = Json(model.config);
  EXPECT_NE(model.audit(GetParam()).undecided, "");
}

TEST(Audit, AnOldCheckpointMaySuitTheReleaseThatWroteIt) {
  Model model = llama();
  model.config["mlp_bias"] = true;  // 4.39 had no such switch.
  model.config["transformers_version"] = "4.39.3";
  EXPECT_EQ(model.faults(Version::transformers4), Names{});
  model.config["transformers_version"] = "4.57.6";
  EXPECT_EQ(model.audit(Version::transformers4).missing.size(), 6U);
}

TEST(Audit, KnowsTheNamesThatTheLoaderRenamesAndNeverSaves) {
  examples::Model model;
  model.config = {
      {"architectures", {"DeepseekV4ForCausalLM"}}, {"model_type", "deepseek_v4"}, {"num_hidden_layers", 1}};
  for (const Missing& needed : model.audit(Version::transformers5).missing) model.shapes[needed.name] = needed.shape;
  const examples::Names as_saved = model.faults(Version::transformers5);
  ASSERT_TRUE(model.shapes.contains("model.embed_tokens.weight"));
  ASSERT_TRUE(model.shapes.contains("model.hc_head.hc_scale"));
  model.rename("model.embed_tokens.", "embed.");
  model.rename("model.hc_head.hc_", "hc_head_");
  EXPECT_EQ(model.faults(Version::transformers5), as_saved);
  model.rename("embed.", "embedding.");
  EXPECT_EQ(model.audit(Version::transformers5).missing.size(), 1U);
}

TEST(Audit, ACheckpointMaySuitTheEarlierReleaseOfVersion5ThatWroteIt) {
  Model model;
  model.config = {{"architectures", {"InklingForCausalLM"}}, {"transformers_version", "5.27.1"}};
  for (const Missing& needed : model.audit(Version::transformers5).missing) model.shapes[needed.name] = needed.shape;
  model.rename("model.embed_tokens.embed_norm.", "model.embed_norm.");
  EXPECT_EQ(model.audit(Version::transformers5).missing.size(), 1U);
  model.config["transformers_version"] = "5.17.0";
  EXPECT_TRUE(model.audit(Version::transformers5).missing.empty());
}

TEST(SharedAudit, WhatOneConfigFoundHidesNoFaultUnderAnother) {
  const examples::Model model = examples::mixtral();
  const std::vector<Tensor> tensors = model.tensors();
  const TensorLookup lookup(pointers_to(tensors));
  StoredTensors stored(lookup);
  const auto audit_with = [&](const char* field, int value, Version version) {
    nlohmann::json config = model.config;
    config[field] = value;
    return audit(config, stored, version);
  };
  for (const Version version : examples::both_versions) {
    EXPECT_EQ(audit(model.config, stored, version).matched, tensors.size());
    EXPECT_EQ(audit_with("intermediate_size", 25, version).misshapen.size(), 18U);
    EXPECT_EQ(audit_with("num_local_experts", 4, version).missing.size(), 6U);
    EXPECT_EQ(audit_with("num_local_experts", 2, version).unexpected.size(), 6U);
  }
}

}  // namespace
}  // namespace ckpt_doctor::architecture::examples
