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

}  // namespace
}  // namespace ckpt_doctor::testing
