#include "support/folder_test.hpp"

namespace ckpt_doctor::testing {
namespace {

using ::testing::Key;
using ::testing::Pair;

class CoverageTest : public FolderTest {
 protected:
  [[nodiscard]] nlohmann::json first_checkpoint(const Strings& flags) const {
    return check(flags).json().at("checkpoints").at(0);
  }
  [[nodiscard]] Strings checked(const Strings& flags = {}) const { return first_checkpoint(flags).at("checked"); }

  [[nodiscard]] std::map<std::string, std::string> unchecked(const Strings& flags = {}) const {
    std::map<std::string, std::string> gaps;
    const nlohmann::json checkpoint = first_checkpoint(flags);
    for (const nlohmann::json& gap : checkpoint.at("unchecked")) gaps[gap.at("what")] = gap.at("why");
    return gaps;
  }

  [[nodiscard]] std::string text() const { return run_tool({model}).out; }
};

TEST_F(CoverageTest, AKnownModelLacksOnlyWhatDeepAndRunCheck) {
  put_llama();
  EXPECT_THAT(checked(), ElementsAre("files", "layout", "architecture"));
  EXPECT_THAT(unchecked(), ElementsAre(Pair("behaviour", HasSubstr("--run")), Pair("values", HasSubstr("--deep"))));
  EXPECT_THAT(unchecked({"--deep"}), ElementsAre(Key("behaviour")));
  EXPECT_THAT(run_tool({model, "--deep", "-v"}).out,
              ::testing::EndsWith(model + ": no fault found.\n  Checked: files, layout, tensor shapes and values.\n  "
                                          "Not checked: behaviour (only --run tries the model).\n"));
}

TEST_F(CoverageTest, AUnetWithTwoTensorsIsNotCalledWhole) {
  put("config.json", R"({"_class_name": "UNet2DConditionModel"})");
  put("diffusion_pytorch_model.safetensors", safetensors_of({{"conv_in.bias", Dice(1).floats({320})}}));
  EXPECT_EQ(outline(), "damaged error[missing-tensor]");
  put("config.json", R"({"_class_name": "ToyUNet"})");
  EXPECT_THAT(unchecked({"--deep"}), ElementsAre(Pair("architecture", HasSubstr("ToyUNet"))));
  EXPECT_THAT(text(), AllOf(HasSubstr("Not checked: tensor shapes (ToyUNet is not among"), Not(HasSubstr("healthy"))));
}

TEST_F(CoverageTest, RemoteCodeIsNamedEvenIfTheTensorsFitAKnownClass) {
  for (const char* name : {"ToyForCausalLM", "LlamaForCausalLM"}) {
    put_llama();
    set_config(fmt::format(R"({{"architectures": ["{0}"], "auto_map": {{"AutoModelForCausalLM": "toy.{0}"}}}})", name));
    const std::string why = fmt::format("{} is defined by the folder's own code", name);
    EXPECT_THAT(unchecked(), Contains(Pair("architecture", why)));
    EXPECT_THAT(text(), HasSubstr("Not checked: tensor shapes (" + why + ")"));
  }
}

TEST_F(CoverageTest, NothingIsClaimedOfAnOnnxFile) {
  put("model.onnx", "ONNX");
  for (const std::string& path : {model, in_model("model.onnx")}) {
    model = path;
    EXPECT_THAT(checked({"--deep"}), IsEmpty());
    EXPECT_THAT(unchecked({"--deep"}), AllOf(ElementsAre(Key("architecture"), Key("files"), Key("values")),
                                             ::testing::Each(::testing::Pair(::testing::_, HasSubstr("ONNX")))));
    EXPECT_THAT(text(), AllOf(HasSubstr("nothing was checked"), HasSubstr("does not read ONNX)")));
  }
}

TEST_F(CoverageTest, AFileOfNoKnownFormatIsNotTakenForABrokenPickle) {
  put("weights.xyz", std::string("\x01\x02\x03\x04", 4) + Dice(0).bytes(1000));
  put("weights.pt", read_whole_file(in_model("weights.xyz")));
  EXPECT_EQ(run_tool({in_model("weights.pt")}).status, 1);
  model = in_model("weights.xyz");
  EXPECT_EQ(outline(), "healthy note[unchecked-format]");
}

TEST_F(CoverageTest, ARuleThatDidNotRunLeavesAGap) {
  put_llama();
  EXPECT_THAT(unchecked({"--ignore", "missing-tensor"}), Contains(Pair("architecture", HasSubstr("turned off"))));
  put("model.safetensors", safetensors_of(llama()).substr(0, 3000));
  EXPECT_THAT(unchecked({"--deep"}), ElementsAre(Key("architecture"), Key("behaviour"), Key("values")));
}

TEST_F(CoverageTest, AVariantIsNotComparedThoughItsNeighbourIs) {
  put_llama();
  put("pytorch_model.bin", torch_file_of(llama()));
  EXPECT_THAT(checked(), Contains("architecture"));
  put("model.fp16.safetensors", safetensors_of(llama()));
  EXPECT_THAT(unchecked(), Contains(Pair("architecture", HasSubstr("model.fp16.safetensors"))));
}

TEST_F(CoverageTest, EachPartOfAFolderIsListed) {
  for (const auto& [fixture, aspect] : {std::pair("adapter", "base"), std::pair("sharded", "generation")}) {
    model = workspace.copy(join_path("healthy", fixture), fixture);
    EXPECT_THAT(unchecked(), Contains(Key(aspect))) << fixture;
  }
  model = workspace.path("model");
  put_llama();
  put("tokenizer_config.json", R"({"chat_template": "{{ messages }}"})");
  put("preprocessor_config.json", "{}");
  EXPECT_THAT(unchecked(), AllOf(Contains(Key("tokenizer")), Contains(Key("processor"))));
  EXPECT_THAT(checked(), Contains("chat-template"));
  model = workspace.copy("text/chat-model-saved-by-4", "chat");
  EXPECT_THAT(checked(), ElementsAre("files", "layout", "architecture", "tokenizer", "chat-template", "generation"));
}

TEST_F(CoverageTest, TheSummaryNamesAFolderThatWasOnlyPartlyChecked) {
  put("other/model.onnx", "ONNX");
  const std::string run = std::exchange(model, in_model("llama"));
  put_llama();
  EXPECT_THAT(run_tool({run}).out,
              HasSubstr("values of " + run + "/other (ckpt-doctor does not read ONNX), values (--deep)"));
}

TEST_F(CoverageTest, ALostLayerIsNamedAsOne) {
  put_llama_config();
  put("model.safetensors", safetensors_of(without(".layers.1.", llama())));
  EXPECT_THAT(text(), HasSubstr("\n  all of layer 1 in model.layers\n"));
}

}  // namespace

}  // namespace ckpt_doctor::testing
