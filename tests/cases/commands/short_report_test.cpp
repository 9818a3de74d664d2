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
  EXPECT_EQ(run_tool({model, "-q"}).out, "");
  EXPECT_GT(lines_in(run_tool({model, "-v"}).out), 160);
}

TEST_F(ShortReport, ASharedFaultIsToldOnceWithWhereItBegins) {
  add_steps(sound, 1, 2);
  add_steps("training/optimizer-deleted", 3, 3);
  add_steps("training/diverged", 4, 12);
  const std::string report = run_tool({model}).out;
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
