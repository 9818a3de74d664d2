#include "support/folder_test.hpp"

namespace ckpt_doctor::testing {
namespace {

class NearestClass : public FolderTest {
 protected:
  [[nodiscard]] std::string outline_of(const StateDict& tensors, const std::string& members) const {
    put_llama_config();
    set_config(members);
    put("model.safetensors", safetensors_of(tensors));
    return replaced(outline(), " note[unknown-architecture]", "");
  }

  std::string odd_name = R"({"architectures": ["LLaMAForCausalLM"]})";
  std::string own_code = R"({"auto_map": {"AutoModelForCausalLM": "someone/else--own.LlamaForCausalLM"}})";
};

TEST_F(NearestClass, AnOddNameIsJudgedByTheModelType) {
  EXPECT_EQ(outline_of(llama(), odd_name), "healthy");
  EXPECT_THAT(run_tool({model, "-v"}).out, HasSubstr("layout and tensor shapes"));
  EXPECT_EQ(outline_of(without("layers.1.", llama()), odd_name), "damaged error[missing-tensor]");
  const StateDict with_head = merged(without("lm_head", llama()), {{"reward.weight", Dice(0).floats({1, 8})}});
  EXPECT_EQ(outline_of(with_head, odd_name), "healthy");
  EXPECT_EQ(outline_of(without("1.mlp.up_proj", with_head), odd_name), "healthy warning[missing-tensor]");
}

TEST_F(NearestClass, OwnCodeExplainsALostHeadOrNormAndHardlyALostMatrix) {
  EXPECT_EQ(outline_of(without("input_layernorm", without("lm_head", llama())), own_code), "healthy");
  EXPECT_EQ(outline_of(without("up_proj", llama()), own_code), "healthy warning[missing-tensor]");
  EXPECT_EQ(outline_of(without("layers.1.", llama()), own_code), "healthy warning[missing-tensor]");
  EXPECT_EQ(outline_of(merged(llama(), {{"lm_head.weight", Dice(0).floats({21, 8})}}), own_code),
            "healthy warning[shape-mismatch]");
}

TEST_F(NearestClass, PrunedHeadsExplainOtherShapes) {
  const StateDict pruned = merged(llama(), {{"model.layers.0.self_attn.q_proj.weight", Dice(0).floats({4, 8})}});
  EXPECT_THAT(outline_of(pruned, R"({"pruned_heads": {"0": [1]}})"),
              AllOf(is_free_of_errors(), Not(HasSubstr("warning"))));
}

TEST_F(NearestClass, OtherTensorsInTheLayersShowAnotherArchitecture) {
  const StateDict fused = respelled(without("gate_proj", llama()), "up_proj", "fused");
  EXPECT_EQ(outline_of(fused, own_code), "healthy");
}

TEST_F(NearestClass, AClassThatOnlyVersion5HasIsJudgedByItWhateverTheConfigStates) {
  const std::string newer =
      R"({"architectures": ["Ministral3ForCausalLM"], "model_type": "ministral3", "transformers_version": "4.57.0.dev0"})";
  EXPECT_THAT(outline_of(llama(), newer), is_free_of_errors());
  EXPECT_THAT(outline_of(without("up_proj", llama()), newer), HasSubstr("error[missing-tensor]"));
}

// Stacks of layers that no table knows: `a` is attention, `m` a mixer, `-` a layer without tensors.
class UnknownStack : public FolderTest {
 protected:
  static StateDict stack(std::string_view kinds, const std::string& start = "net.layers") {
    StateDict tensors;
    Dice dice(0);
    for (std::size_t layer = 0; layer < kinds.size(); ++layer) {
      const Strings parts = kinds[layer] == 'a' ? Strings{"norm", "q", "k", "v"} : Strings{"norm", "in", "conv"};
      for (const std::string& part : kinds[layer] == '-' ? Strings() : parts)
        tensors[fmt::format("{}.{}.{}.weight", start, layer, part)] = dice.floats({2, 2});
    }
    return tensors;
  }

  [[nodiscard]] std::string warnings(const StateDict& tensors, const std::string& members) const {
    put("config.json", R"({"model_type": "custom_net"})");
    set_config(members);
    put("model.safetensors", safetensors_of(tensors));
    return replaced(replaced(outline(), " note[unknown-architecture]", ""), "healthy", "");
  }

  std::string missing = " warning[missing-tensor]";
};

TEST_F(UnknownStack, LayersAreCountedAgainstTheConfig) {
  EXPECT_EQ(warnings(stack("aaaa"), R"({"n_layer": 4})"), "");
  EXPECT_EQ(warnings(stack("aaa"), R"({"n_layer": 4})"), missing);
  EXPECT_EQ(warnings(stack("aaaaa"), R"({"n_layer": 4})"), " warning[unexpected-tensor]");
  EXPECT_EQ(warnings(stack("aaaaa"), R"({"n_layer": 4, "num_nextn_predict_layers": 1})"), "");
  EXPECT_EQ(warnings(stack("aa"), R"({"n_layer": 4, "layer_sharing": true})"), "");
  EXPECT_EQ(warnings(stack("aa"), R"({"num_hidden_layers": 4, "num_layers": 2})"), "");
}

TEST_F(UnknownStack, EachTowerHasItsOwnCount) {
  const std::string counts = R"({"text_config": {"num_hidden_layers": 4}, "vision_config": {"depth": 8}})";
  EXPECT_EQ(warnings(stack("aaaa"), counts), "") << "the tower was left out on purpose";
  EXPECT_EQ(warnings(merged(stack("aaaa"), stack("aaaaaaa", "tower.blocks")), counts), "");
  EXPECT_EQ(warnings(merged(stack("aaaa"), stack("aaaaaa", "tower.blocks")), counts), missing);
}

TEST_F(UnknownStack, StagesAndASmallerLastLayerAreSound) {
  EXPECT_EQ(warnings(merged(stack("mmm"), stack("aa", "net.layers.3.blocks")), R"({"num_layers": 4})"), "");
  EXPECT_EQ(warnings(without("3.v.", stack("aaaa")), R"({"num_layers": 4})"), "");
  EXPECT_EQ(warnings(stack("aa-a", "transformer_blocks"), R"({"num_layers": 4})"), missing);
}

TEST_F(UnknownStack, ALayerOfAHybridIsComparedWithThoseOfItsKind) {
  const std::string count = R"({"n_layer": 7})";
  EXPECT_EQ(warnings(stack("mamamam"), count), "");
  EXPECT_EQ(warnings(stack("mmmammm"), count), "");
  EXPECT_EQ(warnings(without("3.k.", stack("mamamam")), count), missing);
  EXPECT_EQ(warnings(stack("mam-mam"), count), missing);
  EXPECT_EQ(warnings(without("5.k.", without("3.k.", stack("aaaaaaa"))), count), "") << "two alike are a kind";
  EXPECT_EQ(warnings(without("3.k.", stack("aaaaaaa")), R"({"kinds": [0, 0, 0, 1, 0, 0, 0]})"), "");
  EXPECT_EQ(warnings(merged(stack("mamamam"), {{"net.layers.3.q.weight", Dice(0).floats({1, 2})}}), count),
            " warning[shape-mismatch]");
}

}  // namespace
}  // namespace ckpt_doctor::testing
