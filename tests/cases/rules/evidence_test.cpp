#include <filesystem>

#include "support/folder_test.hpp"

namespace ckpt_doctor::testing {
namespace {

// A fix is safe only where the files show that the loader wants its result.
class Evidence : public FolderTest {
 protected:
  void put_unknown_class(const StateDict& tensors) const {
    put("config.json", R"({"model_type": "custom_net", "architectures": ["SafetyChecker"]})");
    put("model.safetensors", safetensors_of(tensors));
  }

  void put_adapter(const std::string& path, const std::string& members) const {
    put("adapter_config.json",
        R"({"peft_type": "LORA", "lora_alpha": 4, "base_model_name_or_path": "base", "r": 2, "target_modules": ["q_proj"])" +
            members + "}");
    put("adapter_model.safetensors", safetensors_of(adapter_at(path)));
  }

  static StateDict adapter_at(const std::string& path) {
    return prefixed(path + "q_proj.",
                    {{"lora_A.weight", Dice(0).floats({2, 4})}, {"lora_B.weight", Dice(1).floats({4, 2})}});
  }
};

TEST_F(Evidence, ADoubledPrefixBesideOtherNamesOfAnUnknownClassIsReal) {
  put_unknown_class(
      merged(prefixed("vision_model.vision_model.", llama()), {{"concept_embeds", Dice(0).floats({2, 2})}}));
  EXPECT_EQ(outline({"--fix", "--unsafe-fixes"}), "healthy note[unknown-architecture]");
}

TEST_F(Evidence, RenamingForAnUnknownClassIsAGuess) {
  for (const StateDict& tensors :
       {prefixed("lm.lm.", llama()), prefixed("module.", llama()), merged(llama(), prefixed("lm.", llama()))}) {
    std::filesystem::remove_all(model);
    put_unknown_class(tensors);
    expect_only_unsafe_repair();
    EXPECT_EQ(load_saved(model), llama());
  }
}

TEST_F(Evidence, AModelTypeCanShowWhatAnUnknownClassCannot) {
  put_llama_config();
  set_config(R"({"architectures": ["WithHead"]})");
  put("model.safetensors", safetensors_of(prefixed("module.", llama())));
  expect_repair();
  EXPECT_EQ(load_saved(model), llama());
}

TEST_F(Evidence, OfTwoModelsInOneFileNeitherIsTaken) {
  put_llama_config();
  put("model.safetensors", safetensors_of(merged(prefixed("policy.", llama()), prefixed("ref.", retrained(llama())))));
  expect_refusal();
  EXPECT_THAT(check().out, HasSubstr("those under `policy.`, not under `ref.`"));
}

TEST_F(Evidence, ASecondPeftPrefixGoesOnlyWhereTheConfigShowsAWrapper) {
  const std::string twice = "base_model.model.base_model.model.";
  put_adapter(twice + "layers.0.", R"(, "auto_mapping": {"base_model_class": "Scorer"})");
  EXPECT_EQ(outline({"--fix", "--unsafe-fixes"}), "healthy");

  put_adapter(twice + "layers.0.", R"(, "task_type": "CAUSAL_LM")");
  EXPECT_EQ(outline(), "healthy warning[adapter-keys]");
  expect_refusal({});

  put_adapter(twice + "model.layers.0.", R"(, "task_type": "CAUSAL_LM")");
  expect_repair();
  EXPECT_EQ(load_saved(model, "adapter_model"), adapter_at("base_model.model.model.layers.0."));
}

TEST_F(Evidence, AnAdaptersShardsAreJoinedWithOrWithoutAnIndex) {
  for (const bool has_index : {true, false}) {
    std::filesystem::remove_all(model);
    put_adapter("base_model.model.", "");
    std::filesystem::remove(in_model("adapter_model.safetensors"));
    put_in_shards(adapter_at("base_model.model."), "adapter_model");
    if (!has_index) std::filesystem::remove(in_model("adapter_model.safetensors.index.json"));
    EXPECT_EQ(outline(), "repairable error[no-weights]");
    expect_repair();
    EXPECT_EQ(list_folder(model), (Strings{".cache", "adapter_config.json", "adapter_model.safetensors"}));
    EXPECT_EQ(load_saved(model, "adapter_model"), adapter_at("base_model.model."));
  }
}

TEST_F(Evidence, APickleOfAnUnknownLibraryIsNotConvertedUnasked) {
  put("config.json", R"({"n_mels": 80})");
  put("pytorch_model.bin", torch_file_of(llama()));
  expect_only_unsafe_repair();
}

TEST_F(Evidence, APickleStaysIfATargetWouldRefuseItsDtypeInSafetensors) {
  put_llama_config();
  put("pytorch_model.bin", torch_file_of(merged(llama(), {{"freqs_cis", {DType::c64, {2}, Dice(0).bytes(16)}}})));
  expect_refusal();
  EXPECT_THAT(check().out, HasSubstr("refuses a safetensors file that holds complex64"));
}

TEST_F(Evidence, APickleBesideADiffusersConfigGetsTheNameThatDiffusersReads) {
  put("config.json", R"({"_class_name": "ToyModel"})");
  put("unet.pt", torch_file_of(llama()));
  EXPECT_EQ(run_tool({in_model("unet.pt"), "--fix", "--output", workspace.path("out")}).status, 0);
  EXPECT_EQ(load_saved(workspace.path("out"), "diffusion_pytorch_model"), llama());

  std::filesystem::rename(in_model("unet.pt"), in_model("pytorch_model.bin"));
  expect_only_unsafe_repair();
  EXPECT_EQ(load_saved(model, "diffusion_pytorch_model"), llama());
}

TEST_F(Evidence, AVariantNamedConfiguredIsConvertedLikeAnyOther) {
  put_llama_config();
  put("pytorch_model.configured.bin", torch_file_of(llama()));
  expect_repair();
  EXPECT_EQ(list_folder(model), (Strings{".cache", "config.json", "model.configured.safetensors"}));
}

TEST_F(Evidence, KeepDoesNotMakeAConversionBesideOptimizerStateSafe) {
  for (const char* rival : {"model.safetensors", "adapter_model.safetensors"}) {
    std::filesystem::remove_all(model);
    put_llama_config();
    put("pytorch_model.bin", torch_file_of(llama()));
    put("optimizer.pt", torch_file_of({}));
    const bool is_adapter = has(rival, "adapter");
    if (is_adapter) put_adapter("base_model.model.", "");
    if (!is_adapter) put(rival, safetensors_of(retrained(llama())));
    EXPECT_EQ(check({"--fix", "--keep", "pytorch_model.bin"}).status, 0);
    EXPECT_EQ(list_folder(model), (Strings{".cache", "config.json", "optimizer.pt", "pytorch_model.bin"}));
  }
}

TEST_F(Evidence, ACutFileIsNotSetAsideForShardsThatMayBeItsBase) {
  put_llama_config();
  put_in_shards(llama());
  const std::string tuned = safetensors_of(retrained(llama()));
  put("model.safetensors", tuned.substr(0, tuned.size() / 2 + 1000));
  expect_refusal();
  expect_repair({"--keep", "model.safetensors.index.json"});

  const std::string same = safetensors_of(llama());
  for (const std::string& rest : {same.substr(0, same.size() - 10), std::string(), std::string(same.size(), '\0')}) {
    put("model.safetensors", rest);
    expect_only_unsafe_repair();
  }
}

TEST_F(Evidence, ACutPickleWithOtherValuesThanTheSafetensorsIsAnError) {
  put_llama();
  const auto cut = [](const std::string& bytes) { return bytes.substr(0, bytes.size() * 3 / 4); };
  put("pytorch_model.bin", cut(torch_file_of(llama())));
  EXPECT_EQ(outline(), "healthy warning[truncated-file]");
  put("pytorch_model.bin", cut(torch_file_of(retrained(llama()))));
  EXPECT_EQ(outline(), "needs-choice error[conflicting-weights] warning[truncated-file]");
}

TEST_F(Evidence, AnIndexWithoutItsShardsDoesNotYieldToAPickle) {
  put_llama_config();
  put("pytorch_model.bin", torch_file_of(llama()));
  put("model.safetensors.index.json", index_of({{"model-00001-of-00001.safetensors", llama()}}));
  expect_refusal();
}

TEST_F(Evidence, WrappedShardsCanBeKeptOverAnOlderSingleFile) {
  put_llama_config();
  put_in_shards(prefixed("module.", llama()));
  put("model.safetensors", safetensors_of(retrained(llama())));
  expect_refusal({});
  EXPECT_THAT(check().out, HasSubstr("--keep model.safetensors.index.json"));
  expect_repair({"--keep", "model.safetensors.index.json"});
  EXPECT_EQ(load_saved(model), llama());
}

TEST_F(Evidence, AConversionKeepsTheDtypeThatTheFirstTensorGaveTheModel) {
  put_llama_config();
  set_config(R"({"dtype": null})");
  StateDict tensors = llama();
  Array& head = tensors.at("lm_head.weight");  // the first in the pickle
  head = {DType::f64, head.shape, std::string(product(head.shape) * 8, '\x3f')};
  put("pytorch_model.bin", torch_file_of(tensors));
  expect_repair();
  EXPECT_EQ(content_of("config.json").at("torch_dtype"), "float64");
}

TEST_F(Evidence, AConversionComparesATiedHeadInFull) {
  put_llama_config();
  set_config(R"({"tie_word_embeddings": true, "vocab_size": 30000})");
  StateDict tensors = llama();
  Array& embedding = tensors.at("model.embed_tokens.weight");
  embedding = Dice(0).floats({30000, embedding.shape[1]});
  tensors["lm_head.weight"] = embedding;
  tensors["lm_head.weight"].bytes[embedding.bytes.size() / 28 * 4] ^= 1;
  put("pytorch_model.bin", torch_file_of(tensors));
  expect_repair();
  EXPECT_EQ(content_of("config.json").at("tie_word_embeddings"), false);
}

TEST_F(Evidence, TrainableTokensLoseTheAdapterNameToo) {
  put_adapter("base_model.model.model.layers.0.", R"(, "trainable_token_indices": [3, 4])");
  const std::string delta = "base_model.model.model.embed_tokens.token_adapter.trainable_tokens_delta";
  put("adapter_model.safetensors", safetensors_of(merged(adapter_at("base_model.model.model.layers.0."),
                                                         {{delta + ".default", Dice(0).floats({2, 4})}})));
  expect_repair();
  EXPECT_TRUE(load_saved(model, "adapter_model").contains(delta));
}

TEST_F(Evidence, ARawAdapterWithTiedSavedModulesIsLeftAlone) {
  put_adapter("base_model.model.model.layers.0.", R"(, "ensure_weight_tying": true)");
  put("adapter_model.safetensors",
      safetensors_of(
          merged(adapter_at("base_model.model.model.layers.0."),
                 {{"base_model.model.model.embed_tokens.modules_to_save.default.weight", Dice(0).floats({2, 4})}})));
  expect_refusal();
}

TEST_F(Evidence, AWrapperInAnotherKindOfAdapterIsReportedWithoutAFix) {
  put("adapter_config.json", R"({"peft_type": "IA3"})");
  put("adapter_model.safetensors", safetensors_of({{"_orig_mod.base_model.model.k.ia3_l", Dice(0).floats({4, 1})}}));
  EXPECT_EQ(outline(), "damaged error[adapter-keys]");
  EXPECT_THAT(check().out, HasSubstr("IA3 tensor names are only searched for wrappers"));
}

TEST_F(Evidence, ASecondModelOfAccelerateIsNamedAsUnchecked) {
  start_from("healthy/sharded");
  put("model_1.safetensors", "cut");
  EXPECT_THAT(check({"--deep"}).out, HasSubstr("model_1.safetensors is another model"));
}

TEST_F(Evidence, AChosenDtypeReachesTheConfigThatWouldOverruleIt) {
  start_from("distributed/zero2-3rank-frozen-tied");
  set_config(R"({"dtype": "bfloat16"})");
  expect_repair({"--dtype", "float32"});
  EXPECT_EQ(content_of("config.json").at("dtype"), "float32");
}

TEST_F(Evidence, AClassThatOnlyTheOtherVersionKnowsIsUnwrappedByItsTable) {
  put("config.json", R"({"architectures": ["EncoderDecoderModel"], "model_type": "encoder-decoder",
    "encoder": {"model_type": "bert"}, "decoder": {"model_type": "bert", "is_decoder": true}})");
  const StateDict bias{{"encoder.embeddings.LayerNorm.bias", Dice(0).floats({768})}};
  put("model.safetensors", safetensors_of(prefixed("model.", bias)));
  EXPECT_THAT(check().rules(), Contains("wrapper-prefix"));
}

}  // namespace
}  // namespace ckpt_doctor::testing
