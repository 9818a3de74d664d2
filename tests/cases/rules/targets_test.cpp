#include <filesystem>

#include "support/folder_test.hpp"

namespace ckpt_doctor::testing {
namespace {

class Targets : public FolderTest {
 protected:
  void SetUp() override {
    put_llama();
    put_tokenizer();
  }
};

TEST_F(Targets, AStaleIndexFailsOnlyLoadersThatStartFromIt) {
  put("model.safetensors.index.json", index_of({{"model-00001-of-00002.safetensors", llama()}}));
  EXPECT_EQ(outline(), "repairable warning[stale-index]");
  EXPECT_EQ(outline({"--target", "vllm"}), "repairable error[stale-index]");
}

TEST_F(Targets, AVariantIsHarmlessOnlyIfTheModelIsReadAfterIt) {
  put("model.fp16.safetensors", safetensors_of(llama()));
  EXPECT_EQ(outline({"--target", "vllm,llama.cpp"}), "healthy");
  put("model.tuned.safetensors", safetensors_of(llama()));
  EXPECT_EQ(outline(), "healthy");
  EXPECT_THAT(check({"--target", "vllm"}).out, HasSubstr("keep two folders"));
  expect_refusal({"--target", "vllm", "--unsafe-fixes"});
}

TEST_F(Targets, DamageInAVariantThatNoTargetReadsIsAWarning) {
  put("model.fp16.safetensors", safetensors_of(llama()).substr(0, 3000));
  EXPECT_EQ(outline(), "healthy warning[truncated-file]");
}

TEST_F(Targets, AConversionThatWouldClashWithAVariantIsNotCalledACure) {
  std::filesystem::rename(in_model("model.safetensors"), in_model("model.tuned.safetensors"));
  put("pytorch_model.bin", torch_file_of(llama()));
  EXPECT_EQ(outline({"--target", "vllm"}), "damaged error[conflicting-weights] warning[pickle-weights]");
}

class FileNames : public Targets {
 protected:
  void rename_weights(const std::string& name) const {
    std::filesystem::rename(in_model("model.safetensors"), in_model(name));
  }
};

TEST_F(FileNames, WeightsUnderAQuantizersNameAreNotFound) {
  rename_weights("gptq_model-4bit.safetensors");
  EXPECT_EQ(outline(), "needs-choice error[no-weights]");
  put("quantize_config.json", "{}");
  EXPECT_EQ(outline(), "healthy warning[no-weights]");
  expect_only_unsafe_repair();
  EXPECT_EQ(load_saved(model), llama());
}

TEST_F(FileNames, AFileThatIsNotTheModelDoesNotGetItsName) {
  put("model.safetensors", safetensors_of({*llama().begin()}));
  rename_weights("projector.safetensors");
  expect_refusal();
}

TEST_F(FileNames, DiffusersReadsNeitherTransformersNamesNorPickleShards) {
  put("config.json", R"({"_class_name": "ToyModel"})");
  EXPECT_EQ(outline(), "needs-choice error[no-weights]");
  std::filesystem::remove(in_model("model.safetensors"));
  const std::string shard = "diffusion_pytorch_model-00001-of-00001.bin";
  put(shard, torch_file_of(llama()));
  put("diffusion_pytorch_model.bin.index.json", index_of({{shard, llama()}}));
  EXPECT_EQ(outline(), "repairable error[no-weights]");
  expect_repair();
  EXPECT_EQ(load_saved(model, "diffusion_pytorch_model"), llama());
}

TEST_F(FileNames, OnlySomeLoadersObeyTheNameInTheConfig) {
  rename_weights("weights.safetensors");
  set_config(R"({"transformers_weights": "weights.safetensors"})");
  EXPECT_EQ(outline({"--target", "vllm,transformers5"}), "healthy");
  for (const char* target : {"llama.cpp", "mergekit", "transformers4.39"})
    EXPECT_EQ(outline({"--target", target}), "damaged error[no-weights]") << target;
}

TEST_F(FileNames, TheConfigMustNameSafetensors) {
  std::filesystem::remove(in_model("model.safetensors"));
  put("pytorch_model.bin", torch_file_of(llama()));
  set_config(R"({"transformers_weights": "pytorch_model.bin"})");
  EXPECT_THAT(outline(), HasSubstr("error[no-weights]"));
  expect_repair();
  EXPECT_THAT(read_whole_file(in_model("config.json")), Not(HasSubstr("transformers_weights")));
  EXPECT_EQ(load_saved(model), llama());
}

TEST_F(FileNames, LoadersThatGlobMergeWhatMatches) {
  put("other.safetensors", safetensors_of({*llama().begin()}));
  EXPECT_EQ(outline({"--target", "llama.cpp"}), "healthy");
  EXPECT_EQ(outline({"--target", "vllm"}), "damaged error[conflicting-weights]");
  std::filesystem::rename(in_model("other.safetensors"), in_model("model_1.safetensors"));
  EXPECT_EQ(outline({"--target", "llama.cpp"}), "damaged error[conflicting-weights]");
  std::filesystem::rename(in_model("model_1.safetensors"), in_model("model-00002-of-00002.safetensors"));
  EXPECT_EQ(outline(), "repairable warning[orphan-shard]");
  EXPECT_EQ(outline({"--target", "vllm"}), "repairable error[orphan-shard]");
}

TEST_F(FileNames, VllmPrefersAConsolidatedFileWhichMustBeTheSameModel) {
  StateDict native = prefixed("native.", llama());
  native["output.weight"] = llama().at("lm_head.weight");
  put("consolidated.safetensors", safetensors_of(native));
  EXPECT_EQ(outline({"--target", "vllm"}), "healthy");
  put("consolidated.safetensors", safetensors_of(retrained(native)));
  EXPECT_EQ(outline(), "healthy warning[conflicting-weights]");
  EXPECT_EQ(outline({"--target", "vllm"}), "damaged error[conflicting-weights]");
}

TEST_F(FileNames, VllmRefusesATensorThatHasNoPlace) {
  put("model.safetensors", safetensors_of(merged(llama(), {{"v_head.weight", Dice(0).floats({1, 8})}})));
  EXPECT_EQ(outline(), "healthy warning[unexpected-tensor]");
  EXPECT_EQ(outline({"--target", "vllm"}), "damaged error[unexpected-tensor]");
}

TEST_F(FileNames, AnotherFrameworksNameIsReplacedOnlyOverPytorchsTensors) {
  put("model.safetensors", safetensors_of({{"model.norm.scale", Dice(0).floats({8})}}, R"({"format":"flax"})"));
  EXPECT_EQ(outline(), "healthy note[unknown-architecture]");
  put("model.safetensors", safetensors_of(llama(), R"({"format":"flax"})"));
  EXPECT_EQ(outline(), "repairable error[missing-format-metadata]");
  expect_repair();
  EXPECT_EQ(load_metadata(in_model("model.safetensors")).at("format"), "pt");
}

}  // namespace
}  // namespace ckpt_doctor::testing
