#include "support/folder_test.hpp"

namespace ckpt_doctor::testing {
namespace {

// Folders that another library saved, and folders of transformers that only look like one.
class OtherLibraries : public FolderTest {
 protected:
  static StateDict one_tensor(const std::string& name) { return {{name, Dice(0).floats({4, 2})}}; }
  void put_bare(const std::string& name, const StateDict& tensors) const { put(name, safetensors_of(tensors, "{}")); }

  // Each module is a class and its path.
  void put_modules(const std::vector<std::pair<std::string, std::string>>& modules) const {
    nlohmann::json list = nlohmann::json::array();
    for (const auto& [kind, path] : modules)
      list.push_back({{"type", "sentence_transformers.models." + kind}, {"path", path}});
    put("modules.json", list.dump());
  }

  void copy_in(const std::string& name) const {
    put(name, read_whole_file(fixture_path("families/sentence-model/model/" + name)));
  }

  // The findings that are no notes.
  [[nodiscard]] std::string alarms(const Strings& flags = {}) const {
    Strings words;
    const nlohmann::json report = check(flags).json();
    for (const nlohmann::json& finding : report.at("findings")) {
      if (finding.at("severity") != "note")
        words.push_back(finding.at("severity").get<std::string>() + "[" + finding.at("rule").get<std::string>() + "]");
    }
    return join(words, " ");
  }

  void expect_left_alone(const std::string& library) const {
    const auto before = snapshot(model);
    EXPECT_EQ(alarms({"--fix", "--unsafe-fixes"}), "");
    EXPECT_TRUE(snapshot(model) == before);
    EXPECT_THAT(run_tool({model, "-v"}).out, AllOf(HasSubstr("for " + library), HasSubstr("Not checked")));
  }

  // The weights of the Llama in 8 bits, as optimum-quanto stores one module.
  StateDict put_quanto() const {
    put_llama_config();
    StateDict tensors = without(down + ".", llama());
    tensors[down + ".weight._data"] = {DType::i8, {8, 12}, Dice(0).bytes(96)};
    tensors[down + ".weight._scale"] = Dice(0).floats({8, 1});
    put("model.safetensors", safetensors_of(tensors));
    put("quanto_qmap.json", nlohmann::json{{down, {{"weights", "qint8"}, {"activations", "none"}}}}.dump());
    return tensors;
  }

  // An array of two items in joblib's way, and then a further value.
  static std::string joblib_file(const std::string& code, std::uint64_t flags, const std::string& content,
                                 const std::string& last) {
    const std::string unset = "J\xff\xff\xff\xff";
    const std::string dtype = py::call(py::global("numpy", "dtype"), {py::text(code)}) +
                              py::tuple({py::integer(3), py::text("<"), py::none(), py::none(), py::none(), unset,
                                         unset, py::integer(flags)}) +
                              "b";
    const std::string array = py::instance(
        py::global("joblib.numpy_pickle", "NumpyArrayWrapper"),
        py::fields(
            {{"shape", py::tuple({py::integer(2)})}, {"dtype", dtype}, {"numpy_array_alignment_bytes", "K\x10"}}));
    return py::dumps(py::list({array + content, last}));
  }

  std::string down = "model.layers.0.mlp.down_proj";
};

TEST_F(OtherLibraries, LitGptKeepsTheConfigOfItsBase) {
  put_llama_config();
  put("lit_model.pth", torch_file_of(one_tensor("transformer.h.0.attn.qkv.weight")));
  EXPECT_EQ(alarms(), "error[no-weights]");
  put("model_config.yaml", "n_layer: 1\n");
  expect_left_alone("LitGPT");
  EXPECT_EQ(alarms({"--target", "vllm"}), "error[no-weights]");
  put("lit_model.pth", read_whole_file(in_model("lit_model.pth")).substr(0, 200));
  EXPECT_EQ(alarms(), "error[truncated-file]");
}

TEST_F(OtherLibraries, NoFileBesideTheWeightsHidesTheirDamage) {
  put_llama_config();
  put("model_config.yaml", "n_layer: 1\n");
  put("gliner_config.json", "{}");
  put("quanto_qmap.json", R"({"lm_head": {"weights": "qint8"}})");
  put("README.md", "Saved with pytorch_model_hub_mixin.");
  put_modules({{"StaticEmbedding", "."}});
  EXPECT_THAT(alarms(), HasSubstr("error[no-weights]"));
  put("lit_model.pth", torch_file_of(llama()));
  EXPECT_THAT(alarms(), HasSubstr("error[no-weights]")) << "these are not LitGPT's names";
  put("lit_model.pth", torch_file_of(one_tensor("transformer.h.0.attn.qkv.weight")));
  put_bare("model.safetensors", without(down, llama()));
  EXPECT_THAT(alarms(), HasSubstr("error[missing-tensor]"));
  put_bare("model.safetensors", prefixed("_orig_mod.", llama()));
  EXPECT_THAT(alarms(), HasSubstr("error[wrapper-prefix]"));
}

TEST_F(OtherLibraries, Model2vecListsItsOwnFolderAsADot) {
  put("config.json", R"({"model_type": "model2vec", "architectures": ["StaticModel"]})");
  put_modules({{"StaticEmbedding", "."}, {"Normalize", "1_Normalize"}});
  put_bare("model.safetensors", one_tensor("embeddings"));
  copy_in("tokenizer.json");
  expect_left_alone("model2vec");
  remove("config.json");
  remove("model.safetensors");
  EXPECT_EQ(alarms(), "error[pipeline-mismatch]");
}

TEST_F(OtherLibraries, AModuleMayHaveAConfigOfItsOwn) {
  start_from("families/sentence-model");
  remove("2_Dense");
  put_modules({{"Transformer", ""}, {"CNN", "1_CNN"}, {"Pooling", "1_Pooling"}});
  put("1_CNN/cnn_config.json", "{}");
  put_bare("1_CNN/model.safetensors", one_tensor("convs.0.weight"));
  expect_left_alone("sentence-transformers");
  EXPECT_EQ(alarms({"--target", "transformers5"}), "");
  remove("1_CNN/cnn_config.json");
  EXPECT_EQ(alarms(), "error[pipeline-mismatch]");
}

TEST_F(OtherLibraries, TheModulesDoNotStandInForTheTransformersWeights) {
  start_from("families/sentence-model");
  remove("model.safetensors");
  EXPECT_EQ(alarms(), "error[no-weights]");
}

TEST_F(OtherLibraries, ARoutersModulesAreComponents) {
  put_modules({{"Router", ""}});
  put("router_config.json", R"({"types": {"query_0_Pooling": "sentence_transformers.models.Pooling.Pooling",
                                          "document_0_LSTM": "sentence_transformers.models.LSTM.LSTM"}})");
  put("document_0_LSTM/lstm_config.json", "{}");
  put_bare("document_0_LSTM/model.safetensors", one_tensor("encoder.weight_ih_l0"));
  EXPECT_EQ(alarms(), "error[no-weights]");
  put("query_0_Pooling/config.json", "{}");
  expect_left_alone("sentence-transformers");
}

TEST_F(OtherLibraries, FlairPicklesMoreThanAStateDict) {
  TorchSave save;
  const std::string tags = py::instance(py::global("flair.data", "Dictionary"), py::fields({}));
  put("pytorch_model.bin",
      save.archive(py::fields({{"state_dict", save.state_dict(one_tensor("linear.weight"))}, {"tags", tags}}), 4));
  expect_left_alone("Flair");
  put("pytorch_model.bin", save.archive(py::list({tags, py::call(py::global("os", "system"), {py::text("true")})})));
  EXPECT_EQ(alarms(), "error[unsafe-pickle]");
}

TEST_F(OtherLibraries, SpeechBrainNamesEveryFileLikeAPickle) {
  put("model.ckpt", torch_file_of(one_tensor("w.weight")));
  put("counter.ckpt", "12");
  put("label_encoder.ckpt", "'a' => 0\n'b' => 1\n");
  EXPECT_THAT(alarms(), HasSubstr("error"));
  put("CKPT.yaml", "end-of-epoch: true\n");
  expect_left_alone("SpeechBrain");
  put("normalizer.ckpt", "Entry not found");
  EXPECT_EQ(alarms(), "error[malformed-file]");
}

TEST_F(OtherLibraries, AMixinMayPassOnTheConfigOfItsEncoder) {
  put_llama_config();
  put_bare("model.safetensors", merged(prefixed("encoder.", llama()), one_tensor("head.weight")));
  EXPECT_THAT(alarms(), HasSubstr("error"));
  put("README.md", "---\ntags:\n- pytorch_model_hub_mixin\n---\n");
  expect_left_alone("PyTorchModelHubMixin");
}

TEST_F(OtherLibraries, NoFixOfTheirFoldersIsSafe) {
  put("gliner_config.json", "{}");
  put("model.safetensors",
      safetensors_of(merged(one_tensor("token_rep_layer.weight"), one_tensor("rnn._orig_mod.weight"))));
  EXPECT_EQ(alarms(), "error[wrapper-prefix]");
  expect_refusal({});
  EXPECT_THAT(run_tool({model}).out, HasSubstr("GLiNER, which saved this folder, still loads it"));
}

TEST_F(OtherLibraries, HqqNeedsNoFileBesideItsWeights) {
  put_llama_config();
  TorchSave save;
  put("qmodel.pt", save.archive(py::fields({{down, save.state_dict(merged(one_tensor("W_q"), one_tensor("scale")))}})));
  expect_left_alone("HQQ");
}

TEST_F(OtherLibraries, QuantoKeepsItsSettingsInAMap) {
  const StateDict tensors = put_quanto();
  expect_left_alone("optimum-quanto");
  EXPECT_EQ(alarms({"--target", "transformers5"}), "error[no-weights]");
  put("model.safetensors", safetensors_of(without("_scale", tensors)));
  EXPECT_EQ(alarms(), "error[quantization-mismatch]");
  put("model.safetensors", safetensors_of(without("1.mlp.up_proj", tensors)));
  EXPECT_EQ(alarms(), "error[missing-tensor]");
  put_quanto();
  for (const char* map : {"{}", R"({"lm_head": {"weights": "qint8"}})"}) {
    put("quanto_qmap.json", map);
    EXPECT_EQ(alarms(), "error[quantization-mismatch]") << map;
  }
}

TEST_F(OtherLibraries, QuantoPacksTwoRowsOfFourBitsInOne) {
  StateDict tensors = without("._data", put_quanto());
  tensors[down + ".weight._data._data"] = {DType::u8, {4, 12}, Dice(0).bytes(48)};
  put("model.safetensors", safetensors_of(tensors));
  EXPECT_EQ(alarms(), "error[quantization-mismatch]");
  tensors[down + ".weight._shift"] = Dice(0).floats({8, 1});
  put("model.safetensors", safetensors_of(tensors));
  EXPECT_EQ(alarms(), "");
  tensors[down + ".weight._data._data"] = {DType::u8, {3, 12}, Dice(0).bytes(36)};
  put("model.safetensors", safetensors_of(tensors));
  EXPECT_EQ(alarms(), "error[quantization-mismatch]");
}

TEST_F(OtherLibraries, JoblibPutsArraysBetweenTheOpcodes) {
  start_from("families/sentence-model");
  const std::string numbers = "\x01\xff" + Dice(0).bytes(16);
  const std::string code = py::call(py::global("os", "system"), {py::text("true")});
  const std::string sound = joblib_file("f8", 0, numbers, py::none());
  put("model_head.pkl", sound);
  EXPECT_EQ(alarms(), "");
  put("model_head.pkl", sound.substr(0, sound.size() - 8));
  EXPECT_EQ(alarms(), "warning[truncated-file]");
  put("model_head.pkl", joblib_file("O8", 63, py::dumps(py::list({})), py::none()));
  EXPECT_EQ(alarms(), "");
  // After an array, within one of objects, and where only Python's own reader would meet it.
  for (const std::string& file : {joblib_file("f8", 0, numbers, code), joblib_file("O8", 63, py::dumps(code), "N"),
                                  joblib_file("i1", 0, "N" + code + std::string(80 - code.size(), '.'), "N")}) {
    put("model_head.pkl", file);
    EXPECT_EQ(alarms(), "error[unsafe-pickle]");
  }
}

TEST_F(OtherLibraries, ACompressedPickleIsUnchecked) {
  put("model.pkl", "x^" + Dice(0).bytes(100));
  EXPECT_EQ(outline(), "healthy note[unchecked-format]");
}

TEST_F(OtherLibraries, TrlLoadsItsValueHead) {
  put_llama_config();
  put_tokenizer();
  put("model.safetensors", safetensors_of(merged(llama(), one_tensor("v_head.summary.weight"))));
  EXPECT_EQ(alarms(), "");
  EXPECT_EQ(alarms({"--target", "vllm"}), "error[unexpected-tensor]");
}

TEST_F(OtherLibraries, AModuleWithAHeadOfItsOwnMayWantThePrefix) {
  const StateDict tensors = prefixed("backbone.", llama());
  put_llama_config();
  put("model.safetensors", safetensors_of(merged(tensors, one_tensor("fc.weight"))));
  const auto before = snapshot(model);
  EXPECT_THAT(run_tool({model, "--fix"}).out, HasSubstr("no class of your own loads this"));
  EXPECT_TRUE(snapshot(model) == before);
}

TEST_F(OtherLibraries, AModuleThatLostItsOneFileIsAnError) {
  for (const char* type : {"sentence_transformers.models.Router", "sentence_transformers.models.SparseStaticEmbedding",
                           "pylate.models.Dense.Dense"}) {
    put("modules.json", fmt::format(R"([{{"type": "{}", "path": "0_Module"}}])", type));
    put("0_Module/config.json", "{}");
    EXPECT_EQ(alarms(), "error[pipeline-mismatch]") << type;
  }
}

}  // namespace
}  // namespace ckpt_doctor::testing
