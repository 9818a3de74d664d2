#include <sstream>

#include "support/folder_test.hpp"

namespace ckpt_doctor::testing {
namespace {

std::ptrdiff_t lines_in(const std::string& text) { return std::ranges::count(text, '\n'); }

// Runs of Trainer's own checkpoints.
class ShortReport : public FolderTest {
 protected:
  void add_steps(const std::string& fixture, int first, int last, const std::string& run = "") const {
    for (int step = first; step <= last; ++step)
      static_cast<void>(
          workspace.copy(fixture, join_path(join_path("model", run), fmt::format("checkpoint-{}", step))));
  }

  [[nodiscard]] std::string in_terminal(const Strings& arguments) const {
    std::istringstream in;
    std::ostringstream out;
    Environment environment{in, out, out, {.now_ns = 0}, false, true, 60};
    environment.runtime.variable = [&](const std::string& name) { return name == "NO_COLOR" ? no_colour : ""; };
    run(arguments, environment);
    return out.str();
  }

  void expect_silence(const Strings& arguments) const {
    const Result result = run_tool(arguments);
    EXPECT_EQ(result.out + result.err, "");
  }

  std::string sound = "healthy/trainer-checkpoint";
  std::string no_colour = "1";
};

TEST_F(ShortReport, FortySoundCheckpointsAreATableInTheOrderOfTheirSteps) {
  add_steps(sound, 1, 40);
  const std::string report = run_tool({model}).out;
  EXPECT_LE(lines_in(report), 48) << report;
  EXPECT_THAT(report, ::testing::ContainsRegex("checkpoint-9 +no fault found +yes +[0-9.]+ kB\ncheckpoint-10 "));
  EXPECT_THAT(report, AllOf(HasSubstr("values (--deep)"),
                            ::testing::EndsWith("The newest good checkpoint is " + model + "/checkpoint-40.\n")));
  expect_silence({model, "-q"});
  EXPECT_GT(lines_in(run_tool({model, "-v"}).out), 160);
}

TEST_F(ShortReport, ASharedFaultIsToldOnceWithWhereItBegins) {
  add_steps(sound, 1, 2);
  add_steps("training/optimizer-deleted", 3, 3);
  add_steps("training/diverged", 4, 12);
  const std::string report = run_tool({model}).out;
  EXPECT_LT(report.find("error["), report.size()) << report;
  EXPECT_EQ(report.find("error["), report.rfind("error[")) << report;
  EXPECT_THAT(
      report,
      AllOf(
          HasSubstr("in: checkpoint-4 to checkpoint-12\n"), ::testing::ContainsRegex("checkpoint-3 +1 warning +no "),
          HasSubstr("/checkpoint-3. The newest that resumes is checkpoint-2. The trouble begins at checkpoint-4.\n")));
  EXPECT_THAT(run_tool({model, "-q"}).out,
              AllOf(HasSubstr("error["), HasSubstr("warning["), Not(HasSubstr("Verdict"))));
}

TEST_F(ShortReport, AFolderOfRunsHasARowForEachSoundRun) {
  for (const char* name : {"a", "b", "lr1e-4_epoch3"}) add_steps(sound, 1, 5, name);
  add_steps("training/diverged", 6, 6, "b");
  const std::string report = run_tool({model}).out;
  EXPECT_THAT(report, AllOf(::testing::ContainsRegex("\na +no fault found +yes .* 5 saves, up to checkpoint-5\n"),
                            HasSubstr("\nb/checkpoint-6 "), Not(HasSubstr("epoch3/")),
                            HasSubstr("The newest good checkpoint is " + model + "/b/checkpoint-5.")));
}

TEST_F(ShortReport, ARunWithBadValuesDoesNotResumeAndSaysWhatWasSkipped) {
  add_steps(sound, 1, 1);
  add_steps("training/diverged", 2, 2);
  static_cast<void>(workspace.copy(sound, "model/tmp-checkpoint-3"));
  EXPECT_THAT(run_tool({model}).out,
              AllOf(Not(::testing::ContainsRegex("damaged +yes")), HasSubstr("/checkpoint-1. The trouble")));
  EXPECT_THAT(run_tool({model, "--ignore", "non-finite-values"}).out, HasSubstr("Skipped: non-finite-values."));
}

TEST_F(ShortReport, OnlyStepsThatAreNamedAlikeAreRanked) {
  add_steps(sound, 11, 12);
  for (const char* name : {"model/old_checkpoint-3", "model/checkpoint-1k"})
    static_cast<void>(workspace.copy(sound, name));
  EXPECT_THAT(run_tool({model}).out,
              ::testing::EndsWith("named like it, the newest good one is " + model + "/checkpoint-12.\n"));
  add_steps("training/diverged", 13, 13);
  EXPECT_THAT(run_tool({in_model("checkpoint-13")}).out, HasSubstr("is " + model + "/checkpoint-12.\n"));
}

TEST_F(ShortReport, ASaveThatWasKilledAtItsStartHasARow) {
  put("checkpoint-10/README.md", "");
  put("scores/checkpoint-1/metrics.json", "{}");
  add_steps(sound, 9, 9);
  EXPECT_THAT(run_tool({model}).out, AllOf(::testing::ContainsRegex("checkpoint-10 +1 warning +no .* no weights\n"),
                                           HasSubstr("is " + model + "/checkpoint-9.\n"), Not(HasSubstr("scores"))));
  EXPECT_EQ(run_tool({model, "--fix", "--recursive", "--output", model + "-copy"}).status, 0);
  add_steps(sound, 11, 11);
  expect_silence({model, "-q"});
}

TEST_F(ShortReport, AStepWithOnlyTheModelsFilesGetsANote) {
  add_steps(sound, 1, 1);
  for (const char* name : {"optimizer.pt", "scheduler.pt", "rng_state.pth", "trainer_state.json"})
    std::filesystem::remove(in_model(join_path("checkpoint-1", name)));
  const auto report_on = [&](const char* name) { return run_tool({in_model(name), "-v"}).out; };
  EXPECT_THAT(report_on("checkpoint-1"), HasSubstr("note[missing-file]: trainer_state.json is absent"));
  std::filesystem::rename(in_model("checkpoint-1"), in_model("final"));
  EXPECT_THAT(report_on("final"), Not(HasSubstr("trainer_state.json")));
}

TEST_F(ShortReport, AStepWithoutReadWeightsOrWithoutItsActorIsNotRecommended) {
  for (const char* name : {"global_step_1/actor", "global_step_2/critic"})
    static_cast<void>(workspace.copy("healthy/sharded", join_path("model", name)));
  put("global_step_3/flax_model.msgpack", "weights");
  EXPECT_THAT(run_tool({model}).out, AllOf(HasSubstr("only the critic\n"), HasSubstr("its weights were not read\n"),
                                           HasSubstr("is " + model + "/global_step_1.\n")));
}

TEST_F(ShortReport, AStepIsRecommendedThoughASecondModelInItWasNotRead) {
  add_steps(sound, 1, 1);
  put("checkpoint-1/model_1.safetensors", safetensors_of(llama()));
  add_steps("training/diverged", 2, 2);
  for (const std::string& path : {model, in_model("checkpoint-2")})
    EXPECT_THAT(run_tool({path}).out, HasSubstr("The newest good checkpoint is " + model + "/checkpoint-1."));
}

TEST_F(ShortReport, AFaultOfOneRankShowsInHowItResumes) {
  add_steps("distributed/healthy-trainer-zero2", 1, 3);
  std::filesystem::remove(in_model("checkpoint-2/rng_state_1.pth"));
  std::filesystem::resize_file(in_model("checkpoint-3/global_step1/zero_pp_rank_1_mp_rank_00_optim_states.pt"), 500);
  EXPECT_THAT(run_tool({model}).out, AllOf(::testing::ContainsRegex("checkpoint-2 +1 warning +not exactly "),
                                           ::testing::ContainsRegex("checkpoint-3 +1 warning +no "),
                                           HasSubstr("The newest that resumes is checkpoint-1.")));
  std::filesystem::remove_all(in_model("checkpoint-1"));
  EXPECT_THAT(run_tool({model}).out, HasSubstr("None of the good ones resumes as it was."));
}

TEST_F(ShortReport, AFlippedBitInTheOptimizerSpoilsOnlyTheResuming) {
  for (const auto& [fixture, file] :
       {std::pair(sound.c_str(), "optimizer.pt"),
        std::pair("distributed/healthy-trainer-zero2", "global_step1/zero_pp_rank_1_mp_rank_00_optim_states.pt")}) {
    std::filesystem::remove_all(model);
    add_steps(fixture, 1, 2);
    expect_silence({model, "--deep", "-q"});
    flip_value_in(join_path("checkpoint-2", file), "/data/1FB");  // one of Adam's moments
    EXPECT_THAT(run_tool({model, "--deep"}).out,
                AllOf(HasSubstr(fmt::format("warning[checksum-mismatch]: {} no longer", file)),
                      ::testing::ContainsRegex("checkpoint-2 +1 warning +no "),
                      HasSubstr("/checkpoint-2. The newest that resumes is checkpoint-1.")));
  }
}

TEST_F(ShortReport, ADamagedActorNamesThatOfAnEarlierStep) {
  const std::string good = workspace.copy("trainers/verl-tied-torch26", "model/global_step_1/actor");
  static_cast<void>(workspace.copy("healthy/sharded", "model/global_step_2/critic"));
  const std::string damaged = workspace.copy("layout/missing-shard", "model/global_step_3/actor");
  EXPECT_THAT(run_tool({damaged}).out, HasSubstr("is " + good + ".\n"));
}

TEST_F(ShortReport, ADamagedPartOfAStepNamesOnlyItsNamesake) {
  const std::string good = workspace.copy("healthy/sharded", "model/checkpoint-1/policy");
  static_cast<void>(workspace.copy("healthy/sharded", "model/checkpoint-2/reward"));
  const std::string damaged = workspace.copy("layout/missing-shard", "model/checkpoint-3/policy");
  EXPECT_THAT(run_tool({damaged}).out, HasSubstr("is " + good + ".\n"));
}

TEST_F(ShortReport, NoRepairIsSuggestedForWeightsThatHoldNan) {
  put_llama_config();
  const Array norm = llama().at("model.norm.weight");
  put("model.safetensors",
      safetensors_of(
          merged(llama(), {{"model.norm.weight", {norm.dtype, norm.shape, std::string(norm.bytes.size(), '\xFF')}}})) +
          "tail");
  EXPECT_THAT(run_tool({model}).out,
              AllOf(HasSubstr("  fix: "), ::testing::EndsWith("ckpt-doctor explain non-finite-values\n")));
}

TEST_F(ShortReport, NoSiblingIsRecommendedThatWasNotComparedWithTheBase) {
  add_steps("healthy/sharded", 1, 2);
  const std::string base = workspace.copy("healthy/sharded", "base");
  EXPECT_THAT(run_tool({in_model("checkpoint-2"), "--base", base}).out,
              AllOf(HasSubstr("error[same-as-base]"), Not(HasSubstr("newest good"))));
}

TEST_F(ShortReport, OneCommandRepairsAllModelsOfAStep) {
  for (const char* name : {"actor", "critic"})
    static_cast<void>(workspace.copy("pickle/sharded", join_path("model/global_step_3", name)));
  EXPECT_THAT(run_tool({model}).out,
              ::testing::EndsWith("ckpt-doctor check " + model + "/global_step_3 --fix --recursive\n"));
}

TEST_F(ShortReport, AConsequenceFoldsUnderItsCause) {
  start_from("layout/stray-from-accelerate");
  EXPECT_THAT(run_tool({model}).out, AllOf(HasSubstr("  also: model.safetensors: 21 weights are empty"),
                                           Not(HasSubstr("error[zero-size-tensor]"))));
  EXPECT_THAT(run_tool({model, "-v"}).out, HasSubstr("error[zero-size-tensor]"));
}

TEST_F(ShortReport, SentencesFitTheTerminalAndCommandsStayWhole) {
  start_from("layout/stray-from-accelerate");
  const std::string report = in_terminal({model, "--target", "transformers4,transformers5"});
  EXPECT_THAT(report,
              ::testing::EndsWith("\n  ckpt-doctor check " + model + " --fix --target transformers4,transformers5\n"));
  for (const std::string_view line : split(report, '\n')) EXPECT_TRUE(line.size() <= 60 || has(line, model)) << line;
  EXPECT_THAT(report, Not(HasSubstr("\x1b")));
  no_colour.clear();
  EXPECT_THAT(in_terminal({model}), HasSubstr("\x1b[1;31merror"));
}

}  // namespace
}  // namespace ckpt_doctor::testing
