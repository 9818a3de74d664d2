#include "support/folder_test.hpp"

namespace ckpt_doctor::testing {
namespace {

class Misnamed : public FolderTest {
 protected:
  void SetUp() override { put_llama_config(); }

  void put_weights(const StateDict& tensors) const { put("model.safetensors", safetensors_of(tensors)); }

  // Each second tensor, from the first or the second on.
  static StateDict half(const StateDict& tensors, std::size_t which) {
    StateDict part;
    for (const auto& tensor : tensors) {
      if (which++ % 2 == 0) part.insert(tensor);
    }
    return part;
  }
};

TEST_F(Misnamed, ShardsAndTheirIndexAreRenamedTogether) {
  put_in_shards(respelled(llama(), ".mlp.", ".mlp.inner."));
  EXPECT_EQ(outline(), "repairable error[misnamed-tensors]");
  expect_repair();
  EXPECT_EQ(load_saved(model), llama());
}

TEST_F(Misnamed, ABodyUnderAnotherNameGetsItsPrefixBack) {
  for (const char* start : {"transformer.", "model.inner."}) {
    put_weights(respelled(llama(), "model.", start));
    expect_repair();
    EXPECT_EQ(load_saved(model), llama()) << start;
  }
}

TEST_F(Misnamed, WhatIsLostIsStillReportedAndNothingIsWritten) {
  put_weights(respelled(without("1.mlp.up_proj", llama()), ".mlp.", ".mlp.inner."));
  EXPECT_EQ(outline(), "damaged error[misnamed-tensors] error[missing-tensor]");
  EXPECT_THAT(check().json().at("findings").at(1).at("tensors"), ElementsAre("model.layers.1.mlp.up_proj.weight"));
  expect_refusal();
}

TEST_F(Misnamed, TwoCandidatesAreReportedOnceAndNeitherIsChosen) {
  put_weights(merged(respelled(llama(), ".mlp.", ".left.mlp."), respelled(retrained(llama()), ".mlp.", ".right.mlp.")));
  EXPECT_THAT(outline(), AllOf(HasSubstr("error[misnamed-tensors]"), Not(HasSubstr("missing-tensor"))));
  expect_refusal();
}

TEST_F(Misnamed, ALostTensorIsNotTakenFromASecondModel) {
  const StateDict second = respelled(without("lm_head", retrained(llama())), "model.", "model.other.");
  put_weights(merged(without("model.norm", llama()), second));
  EXPECT_THAT(outline(), Not(HasSubstr("misnamed-tensors")));
  expect_refusal();
}

TEST_F(Misnamed, AnAverageALoneTensorOrALeftoverMakesItAGuess) {
  const StateDict extra{{"model.probe.weight", llama().at("model.norm.weight")}};
  for (const StateDict& tensors :
       {respelled(llama(), ".mlp.", ".ema.mlp."), respelled(llama(), "model.norm", "model.probe.norm"),
        merged(respelled(llama(), ".mlp.", ".inner.mlp."), extra)}) {
    put_weights(tensors);
    EXPECT_THAT(outline(), ::testing::StartsWith("needs-choice error[misnamed-tensors]"));
    expect_refusal({});
  }
}

TEST_F(Misnamed, AnUnknownSegmentBeforeTheWeightMakesItAGuess) {
  put_weights(respelled(llama(), "q_proj.", "q_proj.delta."));
  expect_refusal({});
  put_weights(respelled(llama(), "q_proj.", "q_proj.linear."));
  expect_repair();
  EXPECT_EQ(load_saved(model), llama());
}

TEST_F(Misnamed, ScalesFollowTheirWeights) {
  for (const char* fixture : {"quantized/fp8", "quantized/gptq", "quantized/nf4"}) {
    model = workspace.copy(fixture, std::string(base_name(fixture)));
    const StateDict sound = load_saved(model);
    put_weights(respelled(sound, ".mlp.", ".mlp.inner."));
    expect_repair();
    EXPECT_EQ(load_saved(model), sound) << fixture;
  }
}

TEST_F(Misnamed, WhatTheLoaderRenamesItselfStaysUnlessATargetDoesNot) {
  set_config(R"({"transformers_version": "5.27.1"})");
  put_weights(prefixed("model.", llama()));
  EXPECT_THAT(outline(), ::testing::StartsWith("healthy"));
  expect_repair({"--target", "transformers4"});
  EXPECT_EQ(load_saved(model), llama());
}

TEST_F(Misnamed, NumberedSafetensorsOnlyNeedAnIndex) {
  for (const std::size_t part : {0U, 1U})
    put(fmt::format("model_{}.safetensors", part), safetensors_of(half(llama(), part)));
  EXPECT_EQ(check({"--fix", "--output", workspace.path("copy")}).status, 0);
  EXPECT_EQ(load_saved(workspace.path("copy")), llama());
  EXPECT_EQ(snapshot(workspace.path("copy")).size(), 4U);
  EXPECT_THAT(check({"--fix"}).json().at("checkpoints").at(0).at("written"),
              ElementsAre("model.safetensors.index.json"));
  EXPECT_EQ(load_saved(model), llama());
}

TEST_F(Misnamed, NumberedFilesMayHaveWrongNamesInsideToo) {
  const StateDict wrong = respelled(llama(), ".mlp.", ".mlp.inner.");
  for (const std::size_t part : {0U, 1U}) put(fmt::format("part{}.pt", part), torch_file_of(half(wrong, part)));
  expect_repair();
  EXPECT_EQ(load_saved(model), llama());
}

TEST_F(Misnamed, TheShardsOfTwoEpochsNeedAChoice) {
  for (const std::size_t part : {0U, 1U}) {
    put(fmt::format("hf_model_000{}_0.pt", part + 1), torch_file_of(half(llama(), part)));
    put(fmt::format("hf_model_000{}_1.pt", part + 1), torch_file_of(half(retrained(llama()), part)));
  }
  expect_refusal({});
  expect_repair({"--keep", "hf_model_0001_0.pt"});
  EXPECT_EQ(load_saved(model), llama());
}

TEST_F(Misnamed, StepsAndRanksAreNoShards) {
  const std::vector<std::map<std::string, StateDict>> folders{
      {{"hf_model_0001_0.pt", half(llama(), 0)}, {"hf_model_0002_1.pt", half(llama(), 1)}},
      {{"epoch_0.pt", half(llama(), 0)}, {"epoch_1.pt", half(llama(), 1)}},
      {{"tp_0.pt", llama()}, {"tp_1.pt", retrained(llama())}},
      {{"part_1.pt", without("up_proj", half(llama(), 0))}, {"part_2.pt", without("up_proj", half(llama(), 1))}}};
  for (const auto& files : folders) {
    std::filesystem::remove_all(model);
    put_llama_config();
    for (const auto& [name, tensors] : files) put(name, torch_file_of(tensors));
    expect_refusal();
  }
}

}  // namespace
}  // namespace ckpt_doctor::testing
