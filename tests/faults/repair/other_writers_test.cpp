// Another repair, or a training job, changes the same folder.
#include <csignal>

#include "faults/repair/subject.hpp"
#include "write/journal.hpp"

namespace ckpt_doctor::testing {
namespace {

void give_to_another_host(const RepairCase& subject) {
  write_whole_file(subject.in_backup("1/owner.json"), format_owner({"another-host", 1, long_ago_ns}));
}

// Writes other values of the same size, as a later training step would.
void save_again(const std::string& path) {
  std::string bytes = read_whole_file(path);
  ++bytes.back();
  write_whole_file(path, bytes);
  Disk().set_modified(path, long_ago_ns + 1'000'000'000);
}

void expect_both_refuse(RepairCase& subject) {
  const Files saved = subject.files();
  const std::int64_t saved_ns = subject.modified_ns();
  EXPECT_TRUE(ended(subject.fix(), 2, "saved again"));
  EXPECT_TRUE(ended(subject.undo(), 2, "saved again"));
  EXPECT_TRUE(same(subject.files(), saved));
  EXPECT_EQ(subject.modified_ns(), saved_ns);
}

TEST(TwoRepairs, TheLockStopsEveryOtherCommand) {
  for (const Action action : {Action::sync_file, Action::rename}) {
    RepairCase subject;
    Strings errors;
    WatchedDisk first;
    first.at(action, "new/", [&] { errors = {subject.fix().err, subject.undo().err}; });
    EXPECT_TRUE(ended(subject.fix(first), 0));
    ASSERT_EQ(errors.size(), 2U);
    for (const std::string& error : errors) EXPECT_TRUE(has(error, "another ckpt-doctor")) << error;
    EXPECT_TRUE(ended(subject.check(), 0));
  }
}

TEST(TwoRepairs, WithoutLocksALivingProcessIsLeftAlone) {
  const RepairCase subject;
  WatchedDisk first({.locking = Disk::Locking::unsupported});
  const auto second = [&] {
    WatchedDisk disk({.locking = Disk::Locking::unsupported});
    ::_exit(ended(subject.fix(disk), 2, "is repairing") && ended(subject.undo(disk), 2, "is repairing") ? 0 : 1);
  };
  bool has_met = false;
  first.at(Action::rename, "new/", [&] {
    has_met = true;
    EXPECT_EXIT(second(), ::testing::ExitedWithCode(0), "");
  });
  EXPECT_TRUE(ended(subject.fix(first), 0));
  EXPECT_TRUE(has_met);
}

TEST(TwoRepairs, WithoutLocksADeadProcessIsSucceeded) {
  const RepairCase subject;
  const auto die_midway = [&] {
    WatchedDisk disk({.locking = Disk::Locking::unsupported});
    disk.at(Action::rename, "new/", [] { ::kill(::getpid(), SIGKILL); });
    subject.fix(disk);
  };
  EXPECT_EXIT(die_midway(), ::testing::KilledBySignal(SIGKILL), "");
  EXPECT_TRUE(ended(subject.check(), 1, "interrupted-repair"));
  WatchedDisk disk({.locking = Disk::Locking::unsupported});
  EXPECT_TRUE(ended(subject.fix(disk), 0, "Completed a repair"));
}

TEST(TwoRepairs, AnotherNodeIsLeftAloneUntilItFallsSilent) {
  RepairCase subject;
  subject.kill_fix_at(Action::sync_file, "new/");
  give_to_another_host(subject);
  EXPECT_TRUE(ended(subject.fix(), 2, "a repair on another-host"));
  EXPECT_TRUE(ended(subject.undo(), 2, "a repair on another-host"));
  EXPECT_TRUE(ended(subject.clean(), 2, "a repair on another-host"));
  backdate(subject.in_backup(""));
  EXPECT_TRUE(ended(subject.fix(), 0));
}

TEST(TwoRepairs, OfTwoThatBeginTogetherOneStops) {
  RepairCase subject;
  subject.disk.at(Action::make_folder, "ckpt-doctor/1", [&] {
    Disk().make_folder(subject.in_backup("1"));
    give_to_another_host(subject);
  });
  EXPECT_TRUE(ended(subject.fix(), 2, "has just begun"));
  EXPECT_EQ(list_folder(subject.in_backup("1")), Strings{"owner.json"});
}

TEST(TwoRepairs, OneThatWasGivenUpForDeadLeavesItsSuccessorsFilesAlone) {
  RepairCase subject;
  const std::string partial = subject.in_backup("1/new/model-00001-of-00002.safetensors");
  subject.disk.at(Action::sync_file, "new/", [&] {
    give_to_another_host(subject);
    write_whole_file(partial, "half written");
  });
  EXPECT_TRUE(ended(subject.fix(), 2, "taken over"));
  EXPECT_TRUE(same(subject.files(), subject.original));
  EXPECT_EQ(read_whole_file(partial), "half written");
}

TEST(TwoRepairs, DoNotShareAnOutputFolder) {
  RepairCase subject;
  const Strings flags{"--output", subject.workspace.path("out")};
  Result second;
  WatchedDisk first;
  first.at(Action::sync_file, "", [&] { second = subject.fix(subject.disk, flags); });
  EXPECT_TRUE(ended(subject.fix(first, flags), 0));
  EXPECT_TRUE(ended(second, 2, "another ckpt-doctor"));
  EXPECT_FALSE(loaded_from(snapshot(flags[1])).empty());
}

TEST(SaveInProgress, StopsTheRepairAndIsKept) {
  for (const char* moment : {"new/", "journal.json"}) {
    for (const char* name : {"pytorch_model-00001-of-00002.bin", "config.json", "model.safetensors"}) {
      RepairCase subject;
      subject.disk.at(Action::sync_file, moment, [&] { write_whole_file(subject.path(name), "saved"); });
      EXPECT_TRUE(ended(subject.fix(), 2, name));
      subject.original[name] = "saved";
      EXPECT_TRUE(same(subject.files(), subject.original));
      EXPECT_FALSE(subject.has_backups());
    }
  }
}

TEST(SaveInProgress, IsKeptWhenItBeginsDuringTheMoves) {
  RepairCase subject;
  const std::string name = "pytorch_model-00002-of-00002.bin";
  subject.disk.at(Action::rename, name, [&] { write_whole_file(subject.path(name), "saved"); });
  EXPECT_TRUE(ended(subject.fix(), 2, "saved again"));
  subject.original[name] = "saved";
  EXPECT_TRUE(same(subject.files(), subject.original));
}

TEST(SaveInProgress, StopsARepairElsewhere) {
  RepairCase subject;
  subject.disk.at(Action::sync_file, "", [&] { save_again(subject.path("pytorch_model-00001-of-00002.bin")); });
  EXPECT_TRUE(ended(subject.fix(subject.disk, {"--output", subject.workspace.path("out")}), 2, "save in progress"));
  EXPECT_EQ(list_folder(subject.workspace.path()), Strings{"model"});
}

TEST(SaveAfterInterruptedRepair, IsNeitherReplacedNorHidden) {
  for (const char* name :
       {"pytorch_model-00001-of-00002.bin", "model.safetensors", "model-00001-of-00002.safetensors"}) {
    SCOPED_TRACE(name);
    RepairCase subject;
    subject.kill_fix_at(Action::rename, "new/");
    write_whole_file(subject.path(name), "saved");
    expect_both_refuse(subject);
  }
}

TEST(SaveAfterInterruptedRepair, IsKeptByCleanWithItsOwnTime) {
  RepairCase subject;
  subject.kill_fix_at(Action::rename, "new/");
  const Files saved = snapshot(fixture_path("healthy/sharded/model"));
  for (const auto& [name, bytes] : saved) write_whole_file(subject.path(name), bytes);
  const std::int64_t saved_ns = subject.modified_ns();
  EXPECT_TRUE(ended(subject.clean(), 0, "exist nowhere else"));
  EXPECT_TRUE(same(subject.files(), saved));
  EXPECT_EQ(subject.modified_ns(), saved_ns);
}

TEST(SaveAfterFinishedRepair, PreventsTheUndo) {
  for (const char* fixture : {"pickle/sharded", "layout/stray-identical", "layout/missing-index"}) {
    SCOPED_TRACE(fixture);
    RepairCase subject(fixture);
    ASSERT_TRUE(ended(subject.fix(), 0));
    save_again(subject.path("model-00001-of-00002.safetensors"));
    const Files saved = subject.files();
    EXPECT_TRUE(ended(subject.undo(), 2, "saved again"));
    EXPECT_TRUE(same(subject.files(), saved));
    EXPECT_TRUE(ended(subject.check(), 0));
  }
}

TEST(SaveAfterFinishedRepair, MakesCleanMarkTheOriginalsAsOnlyCopies) {
  for (const char* fixture : {"pickle/sharded", "layout/stray-identical"}) {
    RepairCase subject(fixture);
    ASSERT_TRUE(ended(subject.fix(), 0));
    EXPECT_FALSE(has(run_tool({"clean", subject.folder}, "n\n").out, "nowhere else")) << fixture;
    save_again(subject.path("model-00001-of-00002.safetensors"));
    EXPECT_TRUE(ended(run_tool({"clean", subject.folder}, "n\n"), 0, "exist nowhere else")) << fixture;
  }
}

}  // namespace
}  // namespace ckpt_doctor::testing
