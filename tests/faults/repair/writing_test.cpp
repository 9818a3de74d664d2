#include <sys/resource.h>

#include "faults/repair/child_process.hpp"

namespace ckpt_doctor::testing {
namespace {

TEST(Writing, OutputThatReadsBackWrongIsNeverMovedIn) {
  for (const bool is_in_header : {true, false}) {
    RepairCase subject;
    subject.disk.after = [&](const Step& step) {
      if (step.action != Action::write || !step.path.ends_with(".safetensors")) return;
      std::string bytes = read_whole_file(step.path);
      ++(is_in_header ? bytes.front() : bytes.back());
      write_whole_file(step.path, bytes);
    };
    EXPECT_TRUE(ended(subject.fix(), 2, "does not read back"));
    expect_untouched(subject);
  }
}

TEST(Writing, AJournalThatReadsBackWrongMovesNothing) {
  RepairCase subject;
  subject.disk.at(Action::sync_file, "journal",
                  [&] { write_whole_file(subject.in_backup("1/journal.json.draft"), "{"); });
  EXPECT_TRUE(ended(subject.fix(), 2, "cannot use the journal"));
  expect_untouched(subject);
}

TEST(Writing, TooLittleSpaceIsFoundBeforehand) {
  const RepairCase subject;
  WatchedDisk disk({.free_space = 1000});
  disk.before = [](const Step& step) { ADD_FAILURE() << "changed " << step.path; };
  EXPECT_TRUE(ended(subject.fix(disk), 2, "is free"));
}

TEST(Writing, AFileSizeLimitFailsTheRealDiskLikeAnyOtherError) {
  RepairCase subject;
  subject.enlarge();
  const auto fix_under_limit = [&] {
    const rlimit limit{1 << 20, 1 << 20};
    ::setrlimit(RLIMIT_FSIZE, &limit);
    Disk disk;
    exit_as(subject.fix(disk));
  };
  EXPECT_EXIT(fix_under_limit(), ExitedWithCode(2), "cannot write .*File too large");
  expect_untouched(subject);
}

TEST(Writing, NoKindOfMoveReplacesAFile) {
  for (const Abilities& abilities : {Abilities{}, Abilities{false}, Abilities{false, false}}) {
    const RepairCase subject;
    EXPECT_ANY_THROW(WatchedDisk(abilities).move(subject.path("generation_config.json"), subject.path("config.json")));
    expect_untouched(subject);
  }
}

}  // namespace
}  // namespace ckpt_doctor::testing
