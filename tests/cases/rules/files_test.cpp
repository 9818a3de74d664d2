#include <sys/stat.h>

#include "engine/diagnose.hpp"
#include "rules/registry.hpp"
#include "scan/scan.hpp"
#include "support/folder_test.hpp"

namespace ckpt_doctor::testing {
namespace {

using FileRules = FolderTest;

TEST_F(FileRules, ADanglingLinkIsUnreadable) {
  put_llama_config();
  std::filesystem::create_symlink("../../blobs/absent", in_model("model.safetensors"));
  EXPECT_EQ(outline(), "damaged error[unreadable-file]");
  EXPECT_THAT(check().out, HasSubstr("cp -L"));
  expect_refusal();
}

TEST_F(FileRules, APipeIsReportedAndNeverOpened) {
  put_llama_config();
  ASSERT_EQ(::mkfifo(in_model("model.safetensors").c_str(), 0600), 0);
  EXPECT_EQ(outline(), "damaged error[unreadable-file]");
}

TEST_F(FileRules, AnUnreadableRivalIsNeverSetAsideUnasked) {
  start_from("healthy/sharded");
  std::filesystem::create_symlink("absent", in_model("model.safetensors"));
  expect_refusal();
}

TEST_F(FileRules, ARestartedDownloadIsNotCutToLength) {
  put_llama_config();
  const std::string whole = safetensors_of(llama());
  put("model.safetensors", whole.substr(0, whole.size() - 1000) + whole);
  EXPECT_EQ(outline(), "damaged error[trailing-bytes]");
  EXPECT_THAT(check().out, HasSubstr("started over"));
  expect_refusal();
}

TEST_F(FileRules, ATransferInTextModeIsNotCutToLength) {
  put_llama_config();
  StateDict tensors = llama();
  tensors.at("lm_head.weight").bytes.replace(10, 5, "\nab\nc");
  put("model.safetensors", replaced(safetensors_of(tensors), "\n", "\r\n"));
  EXPECT_EQ(outline(), "damaged error[trailing-bytes]");
  EXPECT_THAT(check().out, HasSubstr("CRLF"));
  expect_refusal();
}

TEST_F(FileRules, AnEmptyIndexIsRebuiltRatherThanFetchedAgain) {
  start_from("healthy/sharded");
  put("model.safetensors.index.json", "");
  EXPECT_THAT(check().out, Not(HasSubstr("download")));
  expect_repair();
  EXPECT_EQ(load_saved(model), llama());
}

TEST_F(FileRules, DamagedTrainingStateIsOnlyAWarning) {
  start_from("healthy/trainer-checkpoint");
  put("optimizer.pt", read_whole_file(in_model("optimizer.pt")).substr(0, 500));
  EXPECT_THAT(outline(), ::testing::StartsWith("healthy warning[truncated-file]"));
}

TEST_F(FileRules, KeptOriginalsAreNotedUntilCleaned) {
  start_from("files/trailing-bytes");
  expect_repair();
  EXPECT_THAT(check().rules(), ElementsAre("kept-originals"));
  EXPECT_EQ(run_tool({"clean", model}, "n\n").status, 0);
  EXPECT_THAT(check().rules(), ElementsAre("kept-originals"));
  EXPECT_EQ(run_tool({"clean", model}, "y\n").status, 0);
  EXPECT_THAT(check().rules(), IsEmpty());
}

TEST_F(FileRules, AHalfMovedFolderHasOnlyThatFault) {
  Checkpoint checkpoint = scan_checkpoint(local_disk(), fixture_path("layout/missing-shard/model"));
  checkpoint.folder.edit().backups = {.has_unfinished_repair = true, .has_begun_moving = true};
  const CheckpointReport report = diagnose(checkpoint, {}, all_rules()).report;
  ASSERT_EQ(report.findings.size(), 1U);
  EXPECT_EQ(report.findings[0].rule, "interrupted-repair");
  EXPECT_EQ(report.verdict(), Verdict::repairable);
}

TEST_F(FileRules, AStagedFileOutsideLfsIsAnError) {
  Checkpoint checkpoint = scan_checkpoint(local_disk(), fixture_path("healthy/tied-without-flag/model"));
  checkpoint.folder.edit().staged = StagedFacts{{}, {"model.safetensors"}};
  checkpoint.folder.edit().staged->outside_lfs.emplace_back("tokenizer.json");
  const CheckpointReport report = diagnose(checkpoint, {.select = {"not-in-lfs"}}, all_rules()).report;
  ASSERT_EQ(report.findings.size(), 2U);
  EXPECT_THAT(report.findings[1].help, HasSubstr("git lfs track --filename"));
  EXPECT_EQ(report.findings[0].severity, Severity::error);
  EXPECT_THAT(report.findings[0].help, HasSubstr("git lfs track '*.safetensors'"));
}

}  // namespace
}  // namespace ckpt_doctor::testing
