#include "support/folder_test.hpp"

namespace ckpt_doctor::testing {
namespace {

class LoraFile : public FolderTest {
 protected:
  static StateDict pair(const std::string& module, const char* down = "lora_A", const char* up = "lora_B") {
    return {{fmt::format("{}.{}.weight", module, down), Dice(0).floats({2, 4})},
            {fmt::format("{}.{}.weight", module, up), Dice(1).floats({4, 2})}};
  }
  static StateDict kohya(const std::string& start) { return pair(start + "mid_block_to_q", "lora_down", "lora_up"); }

  [[nodiscard]] std::string outline_of(const StateDict& tensors,
                                       std::string_view metadata = R"({"format":"pt"})") const {
    put(name, safetensors_of(tensors, metadata));
    return outline();
  }

  std::string name = "pytorch_lora_weights.safetensors";
};

TEST_F(LoraFile, WrappersAroundTheComponentAreTakenOut) {
  const StateDict sound = pair("unet.mid_block.to_q");
  for (const std::string start :
       {"unet.module.", "module.unet.", "unet._orig_mod.", "unet.base_model.model.", "unet.unet."}) {
    model = workspace.path(start + "x");
    EXPECT_EQ(outline_of(pair(start + "mid_block.to_q")), "repairable error[adapter-keys]") << start;
    expect_repair();
    EXPECT_EQ(load_safetensors(in_model(name)), sound) << start;
  }
  name = "style.safetensors";
  for (const std::string start : {"lora_unet_module_", "module.lora_unet_", "lora_unet__orig_mod_"}) {
    model = workspace.path(start + "x");
    EXPECT_EQ(outline_of(kohya(start), R"({"format":"pt","ss_network_dim":"2"})"), "repairable error[adapter-keys]")
        << start;
    expect_repair();
    EXPECT_EQ(load_safetensors(in_model(name)), kohya("lora_unet_")) << start;
    EXPECT_EQ(load_metadata(in_model(name)).at("ss_network_dim"), "2");
  }
}

TEST_F(LoraFile, NamesWithoutAComponentMayBeForTheModelsOwnLoader) {
  EXPECT_EQ(outline_of(pair("mid_block.to_q"), R"({"format":"pt","lora_adapter_metadata":"{}"})"),
            "healthy note[adapter-keys]");
  EXPECT_EQ(outline_of(pair("mid_block.to_q")), "healthy warning[adapter-keys]");
  expect_only_unsafe_repair();
  EXPECT_EQ(load_safetensors(in_model(name)), pair("unet.mid_block.to_q"));
}

TEST_F(LoraFile, EmptyFilesAndBrokenPairsAreErrors) {
  EXPECT_EQ(outline_of({}), "damaged error[empty-adapter]");
  EXPECT_EQ(outline_of(without("lora_B", pair("unet.mid_block.to_q"))), "damaged error[adapter-mismatch]");
  EXPECT_EQ(outline_of(without("lora_down", kohya("lora_unet_"))), "damaged error[adapter-mismatch]");
  EXPECT_EQ(outline_of(merged(kohya("lora_te_"), {{"lora_te_mid_block_to_q.lora_up.weight", Dice(0).floats({4, 3})}})),
            "damaged error[adapter-mismatch]");
}

TEST_F(LoraFile, TheLorasOfOtherTrainersAndOfLanguageModelsAreLeftAlone) {
  EXPECT_EQ(outline_of(pair("base_model.model.double_blocks.0.img_attn.qkv")), "healthy");
  EXPECT_EQ(outline_of(pair("diffusion_model.blocks.0.q")), "healthy");
  EXPECT_EQ(outline_of(pair("base_model.model.single_transformer_blocks.0.attn.to_q")), "healthy");
  for (const char* module : {"transformer_blocks.0.attn.to_q", "diffusion_model.blocks.0.attn.qkv_proj"})
    EXPECT_EQ(outline_of(pair(module, "lora_A.default", "lora_B.default")), "healthy") << module;
  name = "step-100.safetensors";
  EXPECT_EQ(outline_of(pair("base_model.model.transformer.h.0.attn.c_attn")), "healthy");
}

}  // namespace
}  // namespace ckpt_doctor::testing
