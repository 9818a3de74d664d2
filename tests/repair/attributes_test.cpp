// Modes and times of files and folders.
#include "repair/child_process.hpp"
#include "source/process.hpp"

namespace ckpt_doctor::testing {
namespace {

TEST(ReadOnlyFolder, IsRepairedOnlyElsewhere) {
  RepairCase subject;
  const std::string output = subject.workspace.path("out");
  set_mode(subject.folder, 0555);
  EXPECT_EXIT((drop_privileges(subject), exit_as(subject.fix())), ExitedWithCode(2), "read-only; use --output");
  EXPECT_EXIT((drop_privileges(subject), exit_as(subject.fix(subject.disk, {"--output", output}))), ExitedWithCode(0),
              "");
  set_mode(subject.folder, 0755);
  expect_untouched(subject);
  EXPECT_TRUE(loaded_from(snapshot(output)).contains("model.safetensors.index.json"));
}

TEST(ReadOnlyFolder, RefusesUndoAndCleanAndStaysRepaired) {
  RepairCase subject;
  ASSERT_TRUE(ended(subject.fix(), 0));
  set_mode(subject.folder, 0555);
  EXPECT_EXIT((drop_privileges(subject), exit_as(subject.undo())), ExitedWithCode(2), "read-only");
  EXPECT_EXIT((drop_privileges(subject), exit_as(subject.clean())), ExitedWithCode(2), "read-only");
  set_mode(subject.folder, 0755);
  EXPECT_TRUE(ended(subject.check(), 0, "kept-originals"));
}

TEST(Attributes, EachFileKeepsTheModeOfItsSource) {
  RepairCase subject;
  set_mode(subject.path("pytorch_model-00001-of-00002.bin"), 0400);
  set_mode(subject.path("pytorch_model-00002-of-00002.bin"), 0666);
  set_mode(subject.path("pytorch_model.bin.index.json"), 0640);
  ASSERT_TRUE(ended(subject.fix(), 0));
  EXPECT_EQ(status_of(subject.path("model-00001-of-00002.safetensors")).mode, 0400U);
  EXPECT_EQ(status_of(subject.path("model-00002-of-00002.safetensors")).mode, 0666U);
  EXPECT_EQ(status_of(subject.path("model.safetensors.index.json")).mode, 0640U);
}

TEST(Attributes, TheFolderKeepsItsTimeThroughEveryCommandOfTheRealProgram) {
  const RepairCase subject;
  for (const Strings& words : {Strings{CKPT_DOCTOR_BINARY, "check", subject.folder, "--fix"},
                               Strings{CKPT_DOCTOR_BINARY, "undo", subject.folder},
                               Strings{CKPT_DOCTOR_BINARY, "check", subject.folder, "--fix"},
                               Strings{CKPT_DOCTOR_BINARY, "clean", subject.folder, "--yes"}}) {
    EXPECT_EQ(run_program(words, {}), 0);
    EXPECT_EQ(subject.modified_ns(), long_ago_ns) << words[1];
  }
  EXPECT_FALSE(subject.has_backups());
}

TEST(Attributes, TheFolderGetsItsTimeBackAfterAKill) {
  for (const auto& [action, part] :
       {std::pair(Action::write, "new/"), std::pair(Action::rename, "new/"), std::pair(Action::sync_file, "1/done")}) {
    for (const bool undoes : {true, false}) {
      RepairCase subject;
      subject.kill_fix_at(action, part);
      EXPECT_TRUE(ended(undoes ? subject.undo() : subject.fix(), 0));
      EXPECT_EQ(subject.modified_ns(), long_ago_ns) << part;
    }
  }
}

}  // namespace
}  // namespace ckpt_doctor::testing
