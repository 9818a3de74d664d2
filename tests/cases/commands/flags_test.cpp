#include "support/folder_test.hpp"

namespace ckpt_doctor::testing {
namespace {

using Flags = FolderTest;

TEST_F(Flags, MistakesExitWith2AndSayWhatWasMeant) {
  start_from("files/trailing-bytes");
  const auto before = snapshot(model);
  const std::vector<std::pair<Strings, std::string>> mistakes{
      {{model, "--fxi"}, "did you mean '--fix'"},
      {{model, "--fi"}, "unknown option"},
      {{"inspcet", model}, "did you mean 'inspect'"},
      {{"repair", model}, "'check --fix'"},
      {{model, "--select", "shared-tensor"}, "did you mean 'shared-tensors'"},
      {{model, "--ignore", "trailing-bytes,qqqq"}, "ckpt-doctor explain lists them"},
      {{model, "--target", "vlm"}, "did you mean 'vllm'"},
      {{model, "--format", "jsno"}, "did you mean 'json'"},
      {{model, "--dtype", "int8"}, "unknown dtype"},
      {{model, "--jobs", "0"}, "whole number from 1"},
      {{model, "--keep"}, "--keep"},
      {{model, "--dry-run"}, "--dry-run goes with --fix"},
      {{model, "--unsafe-fixes"}, "--unsafe-fixes goes with --fix"},
      {{model, "--fix", "--staged"}, "--staged never writes"},
      {{model, model, "--fix", "--output", workspace.path("out")}, "one PATH"},
      {{"undo", model, "--deep"}, "--deep does not go with undo"},
      {{"undo", model}, "no repair to undo\n"},
      {{"explain", "no-weights", "--format", "man"}, "prints every rule"},
      {{"diff", model}, "diff takes 2 paths"},
      {{"check", "", "--fix"}, "empty PATH"},
      {{model, workspace.path("absent"), "--fix"}, "No such file"}};
  for (const auto& [arguments, complaint] : mistakes) {
    const Result result = run_tool(arguments);
    EXPECT_EQ(result.status, 2) << join(arguments, " ");
    EXPECT_THAT(result.err, HasSubstr(complaint));
    EXPECT_EQ(result.out, "");
  }
  EXPECT_TRUE(snapshot(model) == before);
}

TEST_F(Flags, HelpAndVersionSucceed) {
  for (const Strings& arguments : {Strings{"--help"}, {"help"}, {"diff", "-h"}, {"explain", "no-weights", "--help"}}) {
    const Result result = run_tool(arguments);
    EXPECT_EQ(result.status, 0);
    EXPECT_THAT(result.out, HasSubstr("Usage:"));
  }
  EXPECT_EQ(run_tool({"--version"}).out, "ckpt-doctor " CKPT_DOCTOR_VERSION "\n");
}

TEST_F(Flags, AFolderWithoutAModelIsNotCalledHealthy) {
  put("notes.txt", "nothing");
  EXPECT_EQ(check().status, 2);
  EXPECT_THAT(check().err, HasSubstr("nothing to check"));
}

TEST_F(Flags, StrictFailsOnWarningsAndNeverOnNotes) {
  start_from("pickle/sharded");
  EXPECT_EQ(check().status, 0);
  EXPECT_EQ(check({"--strict"}).status, 1);
  EXPECT_EQ(run_tool({fixture_path("healthy/flax-only/model"), "--strict"}).status, 0);
}

TEST_F(Flags, SelectAndIgnoreTakeListsAndRepeat) {
  start_from("files/stacked-across-shards");
  EXPECT_THAT(check({"--select", "trailing-bytes, invalid-json"}).rules(),
              ElementsAre("trailing-bytes", "invalid-json"));
  EXPECT_THAT(check({"--ignore", "wrapper-prefix", "--ignore", "missing-tensor"}).rules(),
              AllOf(Contains("missing-index"), Not(Contains("wrapper-prefix")), Not(Contains("missing-tensor"))));
}

TEST_F(Flags, ASelectionIsNotCalledHealthy) {
  start_from("tensors/wrapper-prefix-stacked");
  EXPECT_THAT(run_tool({model, "--select", "trailing-bytes"}).out,
              AllOf(HasSubstr("nothing was checked in full"), HasSubstr("some rules are turned off")));
}

TEST_F(Flags, LeavingARuleOutDoesNotWorsenTheVerdict) {
  start_from("layout/fine-tune-over-base");
  EXPECT_EQ(outline({"--select", "missing-shard"}), "needs-choice");
}

TEST_F(Flags, KeepTakesAPathAsTheShellCompletesIt) {
  start_from("layout/fine-tune-over-base");
  const StateDict tuned = load_safetensors(in_model("model-00001-of-00002.safetensors"));
  expect_repair({"--keep", in_model("model-00001-of-00002.safetensors")});
  EXPECT_THAT(load_saved(model), ::testing::IsSupersetOf(tuned));
}

TEST_F(Flags, AnIgnoredRuleIsNotRepaired) {
  start_from("pickle/sharded");
  const auto before = snapshot(model);
  EXPECT_EQ(outline({"--fix", "--ignore", "pickle-weights"}), "healthy");
  EXPECT_TRUE(snapshot(model) == before);
}

TEST_F(Flags, IgnoringLostWeightsDoesNotUnlockARepair) {
  start_from("layout/missing-shard");
  put("config.json", "\xEF\xBB\xBF" + read_whole_file(in_model("config.json")));
  expect_refusal({"--ignore", "missing-shard"});
  EXPECT_THAT(check({"--ignore", "missing-shard"}).out, HasSubstr("because of missing-shard"));
}

TEST_F(Flags, AMistypedKeepIsNotOverruledByAGuess) {
  start_from("layout/stray-from-earlier-save");
  expect_refusal({"--keep", "model.safetensor", "--unsafe-fixes"});
  EXPECT_THAT(check({"--keep", "model.safetensor"}).out, HasSubstr("names no weight file"));
}

TEST_F(Flags, ASuggestedChoiceReplacesAKeepThatCannotWork) {
  start_from("layout/stray-from-accelerate");
  EXPECT_THAT(run_tool({model, "--keep", "model.safetensors"}).out,
              HasSubstr(model + " --fix --keep model.safetensors.index.json\n"));
}

TEST_F(Flags, OutputAndRepairsDoNotDependOnJobs) {
  const auto report = [](const char* jobs) {
    return run_tool({fixture_path("values"), fixture_path("distributed"), "--deep", "--jobs", jobs}).out;
  };
  EXPECT_THAT(report("1"), AllOf(HasSubstr("non-finite-values"), ::testing::Eq(report("7"))));

  const auto repair = [&](const char* jobs) {
    model = workspace.copy("files/stacked-across-shards", jobs);
    expect_repair({"--jobs", jobs});
    return snapshot(model);
  };
  EXPECT_TRUE(repair("1") == repair("7"));
}

}  // namespace
}  // namespace ckpt_doctor::testing
