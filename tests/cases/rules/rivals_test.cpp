#include "support/folder_test.hpp"

namespace ckpt_doctor::testing {
namespace {

using Rivals = FolderTest;

TEST_F(Rivals, TargetsThatLoadOppositeSetsAreNamed) {
  start_from("layout/stray-from-earlier-save");
  EXPECT_THAT(check().out, Not(HasSubstr("must work disagree")));
  EXPECT_THAT(check({"--target", "vllm"}).out, HasSubstr("must work disagree"));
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

TEST_F(Rivals, TheSetThatKeepNamesIsNeverSetAside) {
  start_from("healthy/sharded");
  StateDict emptied = llama();
  for (auto& [name, array] : emptied) array = {DType::f32, {0}, ""};
  put("pytorch_model.bin", torch_file_of(emptied));
  expect_refusal({"--keep", "pytorch_model.bin"});
  expect_repair();
}

TEST_F(Rivals, ConvertingAPickleDoesNotSettleItsContestWithAnother) {
  start_from("pickle/sharded");
  StateDict wrapped = prefixed("module.", load_saved(fixture_path("pickle/sharded/want")));
  wrapped.at("module.model.norm.weight").bytes[0] ^= 1;
  put("pytorch_model.bin", torch_file_of(wrapped));
  EXPECT_THAT(outline(), ::testing::StartsWith("needs-choice error[stray-single-file]"));
  expect_refusal({});
}

TEST_F(Rivals, ShardsDoNotStandInForTheAbsentFileThatTheConfigNames) {
  start_from("healthy/sharded");
  put("config.json", replaced(read_whole_file(in_model("config.json")), "\"model_type\"",
                              R"("transformers_weights": "model.safetensors", "model_type")"));
  EXPECT_EQ(outline(), "damaged error[missing-shard]");
}

TEST_F(Rivals, ShardsThatAnotherIndexNamesTooAreNotMoved) {
  start_from("pickle/sharded");
  put("pytorch_model.bin.index.fp16.json", read_whole_file(in_model("pytorch_model.bin.index.json")));
  EXPECT_THAT(check().out, HasSubstr("name the same files"));
  expect_refusal();
}

TEST_F(Rivals, AnInfinityIsNoRoundedNumber) {
  const StateDict numbers{{"w", {DType::f32, {2}, raw_bytes<float>({1, 1})}}};
  put("pytorch_model.bin", torch_file_of(numbers));
  for (const std::uint16_t half : {std::uint16_t{0x3C00}, std::uint16_t{0x7C00}}) {
    put("model.safetensors", safetensors_of({{"w", {DType::f16, {2}, raw_bytes<std::uint16_t>({0x3C00, half})}}}));
    EXPECT_EQ(has(outline(), "conflicting-weights"), half == 0x7C00);
  }
}

TEST_F(Rivals, KeepSettlesAPickleAgainstSafetensors) {
  start_from("layout/pickle-conflicts-with-safetensors");
  const std::string pickle = workspace.path("kept.bin");
  put_file(pickle, read_whole_file(in_model("pytorch_model.bin")));
  expect_repair({"--keep", "pytorch_model.bin"});
  EXPECT_EQ(run_tool({"diff", model, pickle}).status, 0);
}

TEST_F(Rivals, AWrappedPickleIsComparedWithTheSafetensorsThatHideIt) {
  start_from("healthy/sharded");
  StateDict tuned = llama();
  const auto save_wrapped = [&] { put("pytorch_model.bin", torch_file_of(prefixed("module._orig_mod.", tuned))); };
  save_wrapped();
  EXPECT_THAT(outline(), ::testing::StartsWith("healthy"));
  tuned.at("model.norm.weight").bytes[3] ^= 1;
  save_wrapped();
  EXPECT_THAT(outline(), ::testing::StartsWith("needs-choice error[conflicting-weights]"));
  expect_repair({"--keep", "pytorch_model.bin"});
  EXPECT_EQ(load_saved(model), tuned);
}

TEST_F(Rivals, AKeepThatTheConfigOverrulesIsPointedOut) {
  start_from("healthy/sharded");
  put("tuned.safetensors", safetensors_of(llama()));
  put("config.json", replaced(read_whole_file(in_model("config.json")), "\"model_type\"",
                              R"("transformers_weights": "tuned.safetensors", "model_type")"));
  EXPECT_THAT(check({"--keep", "model.safetensors.index.json"}).out, HasSubstr("transformers loads tuned.safetensors"));
  EXPECT_THAT(check({"--keep", "tuned.safetensors"}).out, Not(HasSubstr("In spite of")));
}

TEST_F(Rivals, KeepSettlesAnAdapterAgainstFullWeights) {
  start_from("adapter/beside-full-weights");
  const StateDict full = load_saved(model);
  expect_repair({"--keep", "model.safetensors"});
  EXPECT_EQ(load_saved(model), full);
  EXPECT_FALSE(status_of(in_model("adapter_config.json")).exists());
}

TEST_F(Rivals, SafetensorsNamedBinAreNotConvertedInFrontOfTheModel) {
  start_from("healthy/sharded");
  put("pytorch_model.bin", safetensors_of(llama()));
  EXPECT_EQ(outline(), "healthy warning[malformed-file]");
  expect_refusal();
}

}  // namespace
}  // namespace ckpt_doctor::testing
