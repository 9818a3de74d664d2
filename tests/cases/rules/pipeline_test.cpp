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
  put(weights, safetensors_of(prefixed("_orig_mod.", unet)));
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

TEST_F(Pipeline, AVariantAloneNeedsItsNameGivenAndKeepsItWhenConverted) {
  put("unet/diffusion_pytorch_model.fp16.bin", torch_file_of(unet));
  expect_repair();
  EXPECT_EQ(load_safetensors(in_model("unet/diffusion_pytorch_model.fp16.safetensors")), unet);
  EXPECT_EQ(outline(), "healthy healthy warning[pipeline-mismatch]");
  EXPECT_THAT(run_tool({model}).out, HasSubstr("`variant=\"fp16\"`"));
}

class WholePipeline : public Pipeline {
 protected:
  void SetUp() override {
    start_from("healthy/pipeline");
    unet = load_safetensors(in_model(weights));
  }
  void set_index(const std::string& members) const { set_members("model_index.json", members); }
};

TEST_F(WholePipeline, VariantsThatNoCallLoadsTogetherAreAnError) {
  std::filesystem::copy(in_model("unet"), in_model("vae"));
  set_index(R"({"vae": ["diffusers", "UNet2DModel"]})");
  std::filesystem::rename(in_model(weights), in_model("unet/diffusion_pytorch_model.fp16.safetensors"));
  std::filesystem::rename(in_model("vae/diffusion_pytorch_model.safetensors"),
                          in_model("vae/diffusion_pytorch_model.bf16.safetensors"));
  EXPECT_EQ(outline(), "damaged healthy healthy error[pipeline-mismatch]");
}

TEST_F(WholePipeline, TheIndexNeedsAClassAndItsComponents) {
  set_index(R"({"unet": ["diffusers", "UNet2DConditionModel"]})");
  EXPECT_EQ(outline(), "healthy healthy warning[pipeline-mismatch]");
  set_index(R"({"unet": ["diffusers", "UNet2DModel"], "_class_name": "StableDiffusionPipeline"})");
  EXPECT_THAT(run_tool({model}).out, HasSubstr("error[pipeline-mismatch]: StableDiffusionPipeline needs a vae"));
  set_index(R"({"_class_name": ["own_pipeline", "OwnPipeline"]})");
  EXPECT_EQ(outline(), "healthy healthy");
  put("model_index.json", "{}");
  EXPECT_EQ(outline(), "damaged healthy error[pipeline-mismatch]");
}

TEST_F(WholePipeline, EachComponentNeedsItsConfig) {
  put("scheduler/scheduler_config.json", "\xEF\xBB\xBF{}");
  EXPECT_EQ(outline(), "damaged healthy error[pipeline-mismatch]");
  put("scheduler/scheduler_config.json", "{");
  EXPECT_EQ(outline(), "damaged healthy error[pipeline-mismatch]");
  std::filesystem::rename(in_model("scheduler/scheduler_config.json"), in_model("scheduler/notes.txt"));
  std::filesystem::remove(in_model("unet/config.json"));
  EXPECT_EQ(outline(), "damaged damaged error[pipeline-mismatch] error[missing-file]");
}

TEST_F(WholePipeline, AComponentIsComparedWithItsClass) {
  set_members("unet/config.json", R"({"in_channels": 9})");
  EXPECT_EQ(outline(), "damaged damaged error[shape-mismatch]");
  EXPECT_THAT(run_tool({model}).out, HasSubstr("They would fit with in_channels set to 3."));
  set_members("unet/config.json", R"({"_diffusers_version": "9.0.0"})");
  EXPECT_EQ(outline(), "healthy healthy") << "a later release may have changed the class";
  set_members("unet/config.json", R"({"_diffusers_version": "0.30.0"})");
  put("unet/own_unet.py", "print('unrelated')");
  EXPECT_EQ(outline(), "damaged damaged error[shape-mismatch]");
  put("unet/own_unet.py", "class UNet2DModel(ModelMixin): ...");
  EXPECT_EQ(outline(), "healthy healthy") << "the class may be the folder's own";
}

TEST_F(WholePipeline, TheOldNamesOfAttentionStillLoad) {
  set_members("unet/config.json", R"({"add_attention": true, "attention_head_dim": 2})");
  Dice dice(0);
  for (const std::string module : {"query", "key", "value", "proj_attn", "group_norm"}) {
    unet["mid_block.attentions.0." + module + ".weight"] = dice.floats(module == "group_norm" ? Shape{2} : Shape{2, 2});
    unet["mid_block.attentions.0." + module + ".bias"] = dice.floats({2});
  }
  put(weights, safetensors_of(unet));
  EXPECT_EQ(outline(), "healthy healthy");
  unet.erase("mid_block.attentions.0.key.bias");
  put(weights, safetensors_of(unet));
  EXPECT_EQ(outline(), "damaged damaged error[missing-tensor]");
}

using TimmModel = FolderTest;

TEST_F(TimmModel, TheFixSetsBothCountsOfClassesOrTimmWouldMakeANewHead) {
  start_from("families/timm-classes-changed");
  set_members("config.json", R"({"model_args": {"num_classes": 1000}})", true);
  expect_repair({"--unsafe-fixes"});
  const auto config = content_of("config.json");
  EXPECT_EQ(config.at("num_classes"), 3);
  EXPECT_EQ(config.at("model_args").at("num_classes"), 3);
}

class SentenceModel : public FolderTest {
 protected:
  void SetUp() override { start_from("families/sentence-model"); }
  [[nodiscard]] std::string findings() const {
    return replaced(outline({"--ignore", "tokenizer-config"}), "healthy healthy", "");
  }
};

TEST_F(SentenceModel, TheListMustBeThereAndNameEachFolder) {
  EXPECT_EQ(findings(), "");
  std::filesystem::copy(in_model("1_Pooling"), in_model("4_Pooling"));
  EXPECT_EQ(findings(), " warning[pipeline-mismatch]");
  put("modules.json", R"([{"path": ""}])");
  EXPECT_THAT(findings(), HasSubstr("error[pipeline-mismatch]"));
  std::filesystem::remove(in_model("modules.json"));
  EXPECT_EQ(findings(), " warning[missing-file]");
}

TEST_F(SentenceModel, NoFixEditsAFileThatIsCutShort) {
  put("tokenizer_config.json", "{\n \"pad_token\": \"w0\",\n ");
  expect_refusal();
}

TEST_F(SentenceModel, WidthsAreFollowedFromModuleToModule) {
  put("1_Pooling/config.json",
      R"({"word_embedding_dimension": 8, "pooling_mode_cls_token": true, "pooling_mode_max_tokens": true})");
  EXPECT_EQ(findings(), "");
  set_members("1_Pooling/config.json", R"({"word_embedding_dimension": 12})");
  EXPECT_EQ(findings(), " warning[pipeline-mismatch]") << "the true width still fits the dense layer";
  set_members("2_Dense/config.json", R"({"out_features": 5})");
  EXPECT_THAT(findings(), HasSubstr("error[shape-mismatch]"));
  std::filesystem::remove(in_model("2_Dense/model.safetensors"));
  EXPECT_THAT(run_tool({model}).out, HasSubstr("2_Dense has no weights"));
}

}  // namespace
}  // namespace ckpt_doctor::testing
