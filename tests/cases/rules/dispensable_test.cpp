#include "analysis/architecture/audit.hpp"
#include "support/folder_test.hpp"

namespace ckpt_doctor::testing {
namespace {

// Tensors that a checkpoint may lack, beside their learned lookalikes.
class AbsentTensors : public FolderTest {
 protected:
  // Saves all that the class needs in the version that the config names.
  void save(const std::string& class_name, const std::string& settings, const std::string& version = "4.57.6") {
    nlohmann::json config = nlohmann::json::parse(settings);
    config["architectures"] = {class_name};
    config["model_type"] = architecture::model_type_of(class_name);
    config["transformers_version"] = version;
    put("config.json", config.dump());
    const auto writer = version[0] == '4' ? architecture::Version::transformers4 : architecture::Version::transformers5;
    tensors.clear();
    architecture::StoredTensors none(std::vector<const Tensor*>{});
    for (const architecture::Missing& missing : architecture::audit(config, none, writer).missing)
      tensors[missing.name] = Dice(0).floats(missing.shape);
  }

  // The severity of missing-tensor once the tensors with this in their names are gone.
  [[nodiscard]] std::string lacking(const std::string& fragment, Strings flags = {}) const {
    EXPECT_NE(without(fragment, tensors).size(), tensors.size()) << fragment;
    put("model.safetensors", safetensors_of(without(fragment, tensors)));
    flags.insert(flags.end(), {"--select", "missing-tensor"});
    const nlohmann::json findings = check(flags).json().at("findings");
    return findings.empty() ? "" : findings[0].at("severity").get<std::string>();
  }

  StateDict tensors;
  std::string encoder = R"({"vocab_size": 8, "hidden_size": 4, "intermediate_size": 4, "num_hidden_layers": 1,
                            "num_attention_heads": 1, "max_position_embeddings": 4})";
};

TEST_F(AbsentTensors, WhisperComputesOnlyItsEncodersPositions) {
  save("WhisperModel", R"({"vocab_size": 8, "d_model": 4, "encoder_layers": 1, "decoder_layers": 1, "num_mel_bins": 2,
                           "encoder_attention_heads": 1, "decoder_attention_heads": 1, "encoder_ffn_dim": 4,
                           "decoder_ffn_dim": 4, "max_source_positions": 4, "max_target_positions": 4})");
  EXPECT_EQ(lacking("encoder.embed_positions"), "note");
  EXPECT_EQ(lacking("decoder.embed_positions"), "error");
}

TEST_F(AbsentTensors, Version5TrainsSinusoidsToo) {
  save("RoFormerModel", encoder);
  EXPECT_EQ(lacking("embed_positions"), "note");
  save("RoFormerModel", encoder, "5.27.1");
  EXPECT_EQ(lacking("embed_positions"), "error");
}

TEST_F(AbsentTensors, ASwitchMayDecideWhetherPositionsAreLearned) {
  const std::string sizes = R"({"vocab_size": 8, "dim": 4, "hidden_dim": 4, "n_layers": 1, "n_heads": 1)";
  save("DistilBertModel", sizes + "}");
  EXPECT_EQ(lacking("position_embeddings"), "error");
  save("DistilBertModel", sizes + R"(, "sinusoidal_pos_embds": true})");
  EXPECT_EQ(lacking("position_embeddings", {"--target", "transformers5"}), "note");
  save("DistilBertModel", sizes + R"(, "sinusoidal_pos_embds": true})", "5.27.1");
  EXPECT_EQ(lacking("position_embeddings"), "error") << "version 5 trains them";
}

TEST_F(AbsentTensors, ABatchNormNeedsItsStatisticsButNotItsCounter) {
  const std::string sizes = R"({"embedding_size": 4, "hidden_sizes": [4], "depths": [1], "layer_type": "basic"})";
  for (const char* version : {"4.57.6", "5.27.1"}) {
    save("ResNetModel", sizes, version);
    EXPECT_EQ(lacking("num_batches_tracked"), "note") << version;
    EXPECT_EQ(lacking("running_var"), "error") << version;
  }
}

TEST_F(AbsentTensors, OnlyVersion4ComputesThePositionsOfVitMae) {
  save("ViTMAEModel", encoder);
  EXPECT_EQ(lacking("position_embeddings"), "warning");
  EXPECT_EQ(lacking("position_embeddings", {"--target", "transformers5"}), "error");
  save("ViTMAEModel", encoder, "5.27.1");
  EXPECT_EQ(lacking("position_embeddings"), "error");
}

TEST_F(AbsentTensors, OnlyAHeadThatUsesThePoolerNeedsIt) {
  save("BertModel", encoder);
  EXPECT_EQ(lacking("pooler"), "note");
  EXPECT_EQ(lacking("pooler.dense.weight"), "error");
  set_config(R"({"architectures": []})");
  EXPECT_EQ(lacking("pooler"), "note") << "it is not taken for a class whose head is lost";
  put("sentence_bert_config.json", R"({"modality_config": {"text": {"method_output_name": "pooler_output"}}})");
  EXPECT_EQ(lacking("pooler"), "error");
  save("BertForSequenceClassification", encoder);
  EXPECT_EQ(lacking("pooler"), "error");
  save("LayoutLMForTokenClassification", encoder);
  EXPECT_EQ(lacking("pooler"), "note");
}

TEST_F(AbsentTensors, EachOfZambasSharedBlocksIsNeeded) {
  save("Zamba2Model", R"({"vocab_size": 8, "hidden_size": 16, "num_hidden_layers": 4, "num_attention_heads": 2,
                          "n_mamba_heads": 2, "mamba_d_state": 2, "adapter_rank": 2, "num_mem_blocks": 2,
                          "layers_block_type": ["hybrid", "hybrid", "hybrid", "hybrid"]})",
       "5.27.1");
  EXPECT_EQ(lacking("layers.1.shared_transformer"), "error");
}

TEST_F(AbsentTensors, WithoutItsHeadAnMT5OfVersion5IsScaledBy4) {
  const std::string tied = R"({"vocab_size": 8, "d_model": 4, "d_kv": 4, "d_ff": 4, "num_layers": 1, "num_heads": 1,
                               "num_decoder_layers": 1, "tie_word_embeddings": true})";
  for (const std::string version : {"4.57.6", "5.27.1"}) {
    save("MT5ForConditionalGeneration", tied, version);
    put("model.safetensors", safetensors_of(without("lm_head", tensors)));
    EXPECT_EQ(has(check({"--target", "transformers4"}).out, "scales the logits"), version[0] == '5');
  }
}

TEST_F(AbsentTensors, ALoneFileWithoutThePoolerIsAWholeModel) {
  save("BertModel", encoder);
  put("best.safetensors", safetensors_of(without("pooler", tensors)));
  EXPECT_EQ(run_tool({in_model("best.safetensors")}).status, 0);
  put("best.safetensors", safetensors_of(without("attention.output", tensors)));
  EXPECT_THAT(run_tool({in_model("best.safetensors")}).out, HasSubstr("holds only a part"));
}

}  // namespace
}  // namespace ckpt_doctor::testing
