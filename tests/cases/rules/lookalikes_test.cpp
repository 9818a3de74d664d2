#include "support/folder_test.hpp"

namespace ckpt_doctor::testing {
namespace {

// Sound folders, and other tools' files, that must raise no alarm.
class Lookalikes : public FolderTest {
 protected:
  void put_bert(const std::string& class_name, const StateDict& tensors) const {
    put("config.json", read_whole_file(fixture_path("healthy/sentence-transformers/model/config.json")));
    set_config(R"({"architectures": [")" + class_name + R"("]})");
    put("model.safetensors", safetensors_of(tensors));
  }

  static StateDict bert() { return load_saved(fixture_path("healthy/sentence-transformers/model")); }

  void expect_unchecked(const std::string& name) {
    const std::string folder = std::exchange(model, in_model(name));
    EXPECT_EQ(outline({"--strict"}), "healthy note[unchecked-format]") << name;
    model = folder;
  }
};

TEST_F(Lookalikes, JsonMayBeginWithATokenInAngleBrackets) {
  put_llama();
  put("vocab.json", R"({"<s>":0,"<pad>":1,"</s>":2})");
  put("merges.txt", "");
  put("tokenizer_config.json",
      R"({"tokenizer_class": "GPT2Tokenizer", "bos_token": null, "eos_token": "</s>", "unk_token": null})");
  EXPECT_EQ(outline(), "healthy");
  put("vocab.json", "\xEF\xBB\xBF\n<!DOCTYPE html>");
  EXPECT_EQ(outline(), "damaged error[malformed-file]");
}

TEST_F(Lookalikes, NumbersMayBeBeyondTheRangeOfADouble) {
  put_llama();
  for (const std::string& number : Strings{"2e308", "-1.8E+308", "17e999", std::string(400, '9')}) {
    put("generation_config.json", R"({"eos_token_id": 2, "limit": )" + number + "}");
    EXPECT_EQ(outline(), "healthy") << number;
  }
  for (const char* number : {"02e308", "2.e308", "2e308e1"}) {
    put("generation_config.json", fmt::format("{{\"limit\": {}}}", number));
    EXPECT_EQ(outline(), "damaged error[invalid-json]") << number;
  }
}

TEST_F(Lookalikes, ThePoolerOfPretrainingIsNoStranger) {
  StateDict tensors = prefixed("bert.", bert());
  ASSERT_TRUE(tensors.contains("bert.pooler.dense.weight"));
  tensors["qa_outputs.weight"] = Dice(0).floats({2, 8});
  tensors["qa_outputs.bias"] = tensors["cls.seq_relationship.bias"] = Dice(0).floats({2});
  put_bert("BertForQuestionAnswering", tensors);
  EXPECT_EQ(outline(), "healthy note[unexpected-tensor]");
}

TEST_F(Lookalikes, SentenceTransformersNeedsNoHeadWhateverTheConfigNames) {
  put_bert("BertForMaskedLM", bert());
  EXPECT_THAT(outline(), HasSubstr("error[missing-tensor]"));
  put("modules.json", R"([{"path": "", "type": "sentence_transformers.models.Transformer"},
                          {"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"}])");
  put("1_Pooling/config.json", "{}");
  EXPECT_EQ(outline(), "healthy");
}

TEST_F(Lookalikes, OnlyAModelThatFillsMasksNeedsARowForTheMask) {
  put_llama();
  const Strings only{"--select", "tokenizer-mismatch"};
  put("added_tokens.json", R"({"<mask>": 20})");
  EXPECT_EQ(outline(only), "healthy note[tokenizer-mismatch]");
  put("added_tokens.json", R"({"<pad>": 20})");
  EXPECT_EQ(outline(only), "damaged error[tokenizer-mismatch]");
}

TEST_F(Lookalikes, AnEmbeddingThatOnlyTrainingUsesMayBeAbsent) {
  put("config.json",
      R"({"architectures": ["Wav2Vec2Model"], "model_type": "wav2vec2", "hidden_size": 4, "num_hidden_layers": 0,
                         "num_attention_heads": 1, "conv_dim": [2], "conv_stride": [1], "conv_kernel": [1],
                         "num_conv_pos_embedding_groups": 1})");
  put("model.safetensors", safetensors_of({{"encoder.layer_norm.weight", Dice(0).floats({4})}}));
  // The other tensors are beside the point, so the settings excuse them.
  put(".ckpt-doctor.toml",
      "[per-tensor-ignores]\n\"feature_*\" = \"missing-tensor\"\n\"encoder.*\" = \"missing-tensor\"\n");
  EXPECT_EQ(outline(), "healthy note[missing-tensor]");
}

TEST_F(Lookalikes, AStackOfLinearLayersMayEndInAnotherWidth) {
  put("config.json", R"({"model_type": "custom_net"})");
  StateDict tensors;
  for (const std::uint64_t layer : {0U, 1U, 2U}) {
    tensors[fmt::format("boxes.layers.{}.weight", layer)] = Dice(0).floats({layer == 2 ? 4U : 8U, 8});
    tensors[fmt::format("boxes.layers.{}.bias", layer)] = Dice(0).floats({layer == 2 ? 4U : 8U});
  }
  put("model.safetensors", safetensors_of(tensors));
  EXPECT_EQ(outline(), "healthy note[unknown-architecture]");
}

TEST_F(Lookalikes, TransformersJsKeepsItsWeightsInASubfolder) {
  put_llama_config();
  put("onnx/model.onnx", "\x08\x07");
  EXPECT_EQ(outline(), "healthy healthy note[unchecked-format] note[unchecked-format]");
  EXPECT_THAT(outline({"--target", "transformers5"}), HasSubstr("error[no-weights]"));
}

TEST_F(Lookalikes, ANamedFileThatHoldsNoStateDictIsUnchecked) {
  TorchSave save;
  const std::string tensor = save.tensor(Dice(0).floats({2}));
  put("one.pt", save.archive(tensor));
  put("list.pt", save.archive(py::list({tensor, tensor})));
  put("traced.pt", read_whole_file(fixture_path("pickle/torchscript/model/pytorch_model.bin")));
  put("model.bin", std::string("\x06\0\0\0\x10\0TransformerSpec\0", 22) + Dice(0).bytes(100));
  for (const char* name : {"one.pt", "list.pt", "model.bin"}) expect_unchecked(name);
  EXPECT_EQ(run_tool({in_model("traced.pt"), "--strict"}).status, 0);
}

TEST_F(Lookalikes, TimmsTrainingFileMayHoldItsArguments) {
  TorchSave save;
  const std::string arguments = py::instance(py::global("argparse", "Namespace"), py::fields({}));
  put("last.pth.tar", save.archive(py::fields({{"state_dict", save.state_dict(llama())}, {"args", arguments}})));
  EXPECT_EQ(outline(), "healthy note[unchecked-format]");
  EXPECT_EQ(run_tool({in_model("last.pth.tar")}).status, 0);
}

TEST_F(Lookalikes, AnMlxAdapterIsNotPefts) {
  put("adapter_config.json", R"({"fine_tune_type": "lora", "lora_parameters": {"rank": 8}})");
  put("adapters.safetensors", safetensors_of({{"layers.0.q_proj.lora_a", Dice(0).floats({4, 2})}}));
  EXPECT_EQ(outline(), "healthy note[unchecked-format]");
}

TEST_F(Lookalikes, LostAndFoundIsNotSearched) {
  put_llama();
  put("lost+found/model.safetensors", "");
  EXPECT_EQ(outline(), "healthy");
}

TEST_F(Lookalikes, ASineTableMayBeginWithZeros) {
  Array table = Dice(0).floats({64, 64});
  table.bytes.replace(0, 5000, 5000, '\0');
  put("tables.safetensors", safetensors_of({{"rope.sin", table}}));
  EXPECT_EQ(outline({"--deep"}), "healthy");
  put("tables.safetensors", safetensors_of({{"proj.weight", table}}));
  EXPECT_EQ(outline({"--deep"}), "damaged error[zeroed-weights]");
}

TEST_F(Lookalikes, AWholePickleLoadsBesideOneLeftoverShard) {
  put_llama_config();
  put("pytorch_model.bin", torch_file_of(llama()));
  put("model-00002-of-00002.safetensors", safetensors_of({*llama().begin()}));
  EXPECT_EQ(check().status, 0);
  EXPECT_EQ(check({"--target", "vllm"}).status, 1);
  expect_repair();
  EXPECT_EQ(load_saved(model), llama());
}

TEST_F(Lookalikes, PeftAdaptsTheOutputOfAMultiheadAttentionByItself) {
  put("adapter_config.json",
      R"({"peft_type": "LORA", "lora_alpha": 4, "base_model_name_or_path": "base", "r": 2, "target_modules": ["attn"]})");
  const StateDict pair{{"lora_A.weight", Dice(0).floats({2, 4})}, {"lora_B.weight", Dice(1).floats({4, 2})}};
  put("adapter_model.safetensors",
      safetensors_of(merged(prefixed("base_model.model.attn.", pair),
                            prefixed("base_model.model.attn.base_layer.out_proj.", pair))));
  EXPECT_EQ(outline(), "healthy");
}

TEST_F(Lookalikes, DiffusersLoadsATensorThatItsIndexOmits) {
  put("config.json", R"({"_class_name": "ToyModel"})");
  const std::string shard = "diffusion_pytorch_model-00001-of-00001.safetensors";
  put(shard, safetensors_of(llama()));
  put("diffusion_pytorch_model.safetensors.index.json", index_of({{shard, {*llama().begin()}}}));
  EXPECT_EQ(outline(), "repairable warning[index-mismatch]");
}

TEST_F(Lookalikes, ALegacyTensorMayLieInAViewOfItsStorage) {
  const Array whole = Dice(0).floats({6});
  const std::string view = py::tuple({py::text("view"), py::integer(2), py::integer(4)});
  const std::string storage = py::tuple({py::text("storage"), py::global("torch", "FloatStorage"), py::text("0"),
                                         py::text("cpu"), py::integer(6), view}) +
                              "Q";
  const std::string magic("\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19");
  put("config.json", R"({"model_type": "custom_net"})");
  put("pytorch_model.bin", py::dumps(magic) + py::dumps(py::integer(1001)) + py::dumps(py::fields({})) +
                               py::dumps(py::fields({{"w", TorchSave::view(storage, 1, {3}, {1})}})) +
                               py::dumps(py::list({py::text("0")})) + raw_bytes<std::uint64_t>({6}) + whole.bytes);
  expect_repair();
  EXPECT_EQ(load_saved(model).at("w").bytes, whole.bytes.substr(12));
}

TEST_F(Lookalikes, ATokenizerFileThatIsNamedForAVersionIsAVocabulary) {
  start_from("healthy/sharded");
  put("tokenizer_config.json",
      R"({"tokenizer_class": "PreTrainedTokenizerFast", "fast_tokenizer_files": ["tokenizer.4.0.0.json"]})");
  EXPECT_EQ(check().status, 1);
  put("tokenizer.4.0.0.json", R"({"model": {"type": "WordLevel", "vocab": {"a": 0}, "unk_token": "a"}})");
  EXPECT_EQ(check().status, 0);
}

}  // namespace
}  // namespace ckpt_doctor::testing
