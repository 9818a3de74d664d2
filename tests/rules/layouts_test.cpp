#include "support/folder_test.hpp"

namespace ckpt_doctor::testing {
namespace {

class Pipeline : public FolderTest {
 protected:
  void SetUp() override {
    start_from("healthy/pipeline");
    unet = load_safetensors(in_model(weights));
    std::filesystem::remove(in_model(weights));
  }

  std::string weights = "unet/diffusion_pytorch_model.safetensors";
  StateDict unet;
};

TEST_F(Pipeline, APickledComponentIsConvertedAndRestoredFromTheRoot) {
  put("unet/diffusion_pytorch_model.bin", torch_file_of(unet));
  const auto before = snapshot(model);
  expect_repair();
  EXPECT_EQ(load_safetensors(in_model(weights)), unet);
  EXPECT_EQ(run_tool({"undo", model}).status, 0);
  EXPECT_TRUE(snapshot(model) == before);
}

TEST_F(Pipeline, ACompiledComponentLosesItsPrefix) {
  StateDict compiled;
  for (const auto& [name, array] : unet) compiled["_orig_mod." + name] = array;
  put(weights, safetensors_of(compiled));
  expect_repair();
  EXPECT_EQ(load_safetensors(in_model(weights)), unet);
}

TEST_F(Pipeline, AStaleIndexIsAnErrorBecauseDiffusersStartsFromIt) {
  put(weights, safetensors_of(unet));
  put(weights + ".index.json", index_of({{"diffusion_pytorch_model-00001-of-00002.safetensors", unet}}));
  EXPECT_EQ(outline(), "repairable repairable error[stale-index]");
  expect_repair();
  EXPECT_EQ(outline(), "healthy healthy");
}

TEST_F(Pipeline, AVariantAloneIsHealthyAndKeepsItsNameWhenConverted) {
  put("unet/diffusion_pytorch_model.fp16.bin", torch_file_of(unet));
  expect_repair();
  EXPECT_EQ(load_safetensors(in_model("unet/diffusion_pytorch_model.fp16.safetensors")), unet);
  EXPECT_EQ(outline(), "healthy healthy");
}

class Targets : public FolderTest {
 protected:
  void SetUp() override {
    put_llama_config();
    put("model.safetensors", safetensors_of(llama()));
  }
};

TEST_F(Targets, AStaleIndexFailsOnlyLoadersThatStartFromIt) {
  put("model.safetensors.index.json", index_of({{"model-00001-of-00002.safetensors", llama()}}));
  EXPECT_EQ(outline(), "repairable warning[stale-index]");
  EXPECT_EQ(outline({"--target", "vllm"}), "repairable error[stale-index]");
}

TEST_F(Targets, OppositeWishesAboutAVariantAreSaidAndNotSettled) {
  put("model.fp16.safetensors", safetensors_of(llama()));
  EXPECT_EQ(outline(), "healthy");
  EXPECT_THAT(check({"--target", "vllm"}).out, HasSubstr("opposite repairs"));
  expect_refusal({"--target", "vllm", "--unsafe-fixes"});
}

TEST_F(Targets, DamageInAVariantThatNoTargetReadsIsAWarning) {
  put("model.fp16.safetensors", safetensors_of(llama()).substr(0, 3000));
  EXPECT_EQ(outline(), "healthy warning[truncated-file]");
}

using Rivals = FolderTest;

TEST_F(Rivals, TargetsThatLoadOppositeSetsAreNamed) {
  start_from("layout/stray-from-earlier-save");
  EXPECT_THAT(check().out, Not(HasSubstr("opposite sets")));
  EXPECT_THAT(check({"--target", "vllm"}).out, HasSubstr("opposite sets"));
}

TEST_F(Rivals, OneDifferentValueMakesItAChoice) {
  start_from("healthy/sharded");
  StateDict tuned = llama();
  tuned.at("model.norm.weight").bytes[6] ^= 1;
  put("model.safetensors", safetensors_of(tuned));
  EXPECT_EQ(outline(), "needs-choice error[stray-single-file]");
  expect_refusal({});
  expect_repair({"--keep", "model.safetensors"});
  EXPECT_EQ(load_saved(model), tuned);
  EXPECT_THAT(run_tool({"clean", model}, "n\n").out, HasSubstr("exist nowhere else"));
}

TEST_F(Rivals, KeepCannotChooseABrokenSet) {
  start_from("layout/stray-from-accelerate");
  expect_refusal({"--keep", "model.safetensors"});
}

TEST_F(Rivals, KeepSettlesAPickleAgainstSafetensors) {
  start_from("layout/pickle-conflicts-with-safetensors");
  const std::string pickle = workspace.path("kept.bin");
  put_file(pickle, read_whole_file(in_model("pytorch_model.bin")));
  expect_repair({"--keep", "pytorch_model.bin"});
  EXPECT_EQ(run_tool({"diff", model, pickle}).status, 0);
}

TEST_F(Rivals, KeepSettlesAnAdapterAgainstFullWeights) {
  start_from("adapter/beside-full-weights");
  const StateDict full = load_saved(model);
  expect_repair({"--keep", "model.safetensors"});
  EXPECT_EQ(load_saved(model), full);
  EXPECT_FALSE(status_of(in_model("adapter_config.json")).exists());
}

}  // namespace
}  // namespace ckpt_doctor::testing
