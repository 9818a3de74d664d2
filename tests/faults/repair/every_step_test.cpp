// A failure, a kill and a power cut at every step of a repair, an undo, a clean and --output.
#include "base/error.hpp"
#include "faults/repair/crash_recorder.hpp"
#include "faults/repair/subject.hpp"
#include "scan/backup_folder.hpp"

namespace ckpt_doctor::testing {
namespace {

struct Scenario {
  const char* name;
  const char* fixture;
  bool rewrites_config = false;
  Abilities abilities{};
};

using Command = std::function<Result(Disk&)>;

bool needs_room(Action action) {
  return action == Action::create || action == Action::write || action == Action::sync_file ||
         action == Action::make_folder;
}

// Runs a command from the folder's present state once for each of its steps, with that step failing. A disk that
// fails for lack of room stays full.
void fail_each_step(const std::string& folder, const Abilities& abilities, const Command& command,
                    const std::function<void(const Result&, const Step&)>& judge) {
  const Image start = image_of(folder);
  for (int failing = 0; !::testing::Test::HasFailure(); ++failing) {
    restore(start, folder);
    WatchedDisk disk(abilities);
    std::optional<Step> failed;
    int count = 0;
    disk.before = [&](const Step& step) {
      if (count++ == failing) failed = step;
      if (count == failing + 1 || (failed && needs_room(failed->action) && needs_room(step.action)))
        fail("No space left on device");
    };
    const Result result = command(disk);
    if (!failed) {
      EXPECT_GT(failing, 5);
      return;
    }
    SCOPED_TRACE(fmt::format("step {} failed, on {}", failing, failed->path));
    EXPECT_TRUE(result.status == 0 || ended(result, 2, "No space left on device")) << result.out << result.err;
    judge(result, *failed);
  }
}

class EveryStep : public ::testing::TestWithParam<Scenario> {
 protected:
  void SetUp() override {
    if (GetParam().rewrites_config) subject.damage_config();
    unrepaired = image_of(subject.folder);
    ASSERT_TRUE(ended(subject.fix(), 0));
    repaired = subject.files();
    ASSERT_FALSE(loaded_from(repaired).empty());
    ASSERT_FALSE(same(repaired, subject.original));
  }

  void expect_recovery(const Image& state) {
    if (HasFailure() || !recovered.insert(outline(state)).second) return;
    SCOPED_TRACE(outline(state));
    WatchedDisk disk(GetParam().abilities);
    restore(state, subject.folder);
    const Files files = subject.files();
    const Files loaded = loaded_from(files);
    EXPECT_TRUE(loaded.empty() || loaded == loaded_from(subject.original) || loaded == loaded_from(repaired));
    EXPECT_TRUE(files == subject.original || files == repaired ||
                BackupFolder(local_disk(), subject.folder).summary().has_begun_moving);

    const bool has_repair = !BackupFolder(local_disk(), subject.folder).repairs().empty();
    EXPECT_TRUE(ended(subject.undo(disk), has_repair ? 0 : 2));
    EXPECT_TRUE(same(subject.files(), subject.original));

    restore(state, subject.folder);
    EXPECT_TRUE(ended(subject.fix(disk), 0));
    EXPECT_TRUE(same(subject.files(), repaired));
    EXPECT_TRUE(ended(subject.undo(disk), 0));
    EXPECT_TRUE(same(subject.files(), subject.original));
    EXPECT_FALSE(subject.has_backups());
  }

  void crash_each_step(const Command& command, const Files& wanted) {
    WatchedDisk disk(GetParam().abilities);
    const CrashRecorder recorder(disk, subject.folder);
    ASSERT_TRUE(ended(command(disk), 0));
    restore(recorder.certain_state(), subject.folder);
    EXPECT_TRUE(same(subject.files(), wanted)) << "success was reported before it was on the disk";
    EXPECT_GT(recorder.states().size(), 10U);
    for (const auto& [key, state] : recorder.states()) expect_recovery(state);
  }

  RepairCase subject{GetParam().fixture};
  Image unrepaired;
  Files repaired;
  std::set<std::string> recovered;
};

TEST_P(EveryStep, OfARepairMayFailOrBeCutOff) {
  const Command fix = [&](Disk& disk) { return subject.fix(disk); };
  restore(unrepaired, subject.folder);
  crash_each_step(fix, repaired);
  restore(unrepaired, subject.folder);
  fail_each_step(subject.folder, GetParam().abilities, fix, [&](const Result& result, const Step& step) {
    EXPECT_TRUE(same(subject.files(), result.status == 0 ? repaired : subject.original));
    if (step.action == Action::set_modified) return;
    EXPECT_TRUE(ended(result, 2));
    EXPECT_FALSE(subject.has_backups());
    EXPECT_EQ(subject.modified_ns(), long_ago_ns);
  });
}

TEST_P(EveryStep, OfAnUndoMayFailOrBeCutOff) {
  const Command undo = [&](Disk& disk) { return subject.undo(disk); };
  const Image start = image_of(subject.folder);
  crash_each_step(undo, subject.original);
  restore(start, subject.folder);
  fail_each_step(subject.folder, GetParam().abilities, undo, [&](const Result& result, const Step& step) {
    EXPECT_TRUE(result.status == 0 || !needs_room(step.action)) << "a full disk prevented the undo";
    EXPECT_TRUE(result.status != 0 || same(subject.files(), subject.original));
    EXPECT_TRUE(step.action == Action::set_modified || subject.modified_ns() == long_ago_ns);
    expect_recovery(image_of(subject.folder));
  });
}

INSTANTIATE_TEST_SUITE_P(
    Shapes, EveryStep,
    ::testing::Values(Scenario{"ShardsConverted", "pickle/sharded"},
                      Scenario{"SameNamesByHardLink", "tensors/duplicate-prefix-doubled", true, {false}},
                      Scenario{
                          "HiddenPickleByPlainRename", "tensors/zero-size-beside-whole-pickle", false, {false, false}},
                      Scenario{"OnlySetAside", "layout/stray-hides-broken-shards"},
                      Scenario{"RanksWithBorrowedConfig", "trainers/megatron-of-verl"}),
    [](const auto& instance) { return instance.param.name; });

TEST(EveryStepOfClean, LeavesEachRemainingRepairWhole) {
  RepairCase subject("files/metadata-absent");
  const Files between = subject.repair_twice();
  const std::vector<Files> history{subject.files(), between, subject.original};
  const Image start = image_of(subject.folder);

  WatchedDisk disk;
  const CrashRecorder recorder(disk, subject.folder);
  ASSERT_TRUE(ended(subject.clean(disk), 0));
  auto states = recorder.states();
  restore(start, subject.folder);
  fail_each_step(
      subject.folder, {}, [&](Disk& failing) { return subject.clean(failing); },
      [&](const Result& /*result*/, const Step& /*step*/) {
        const Image state = image_of(subject.folder);
        states.try_emplace(outline(state), state);
      });

  for (const auto& [key, state] : states) {
    SCOPED_TRACE(key);
    restore(state, subject.folder);
    EXPECT_TRUE(ended(subject.fix(), 0));
    EXPECT_TRUE(ended(subject.clean(), 0));
    EXPECT_TRUE(same(subject.files(), history[0]));
    EXPECT_FALSE(link_status_of(subject.in_backup("")).exists());

    restore(state, subject.folder);
    const std::size_t remaining = BackupFolder(local_disk(), subject.folder).repairs().size();
    for (std::size_t undone = 1; undone <= remaining; ++undone) {
      EXPECT_TRUE(ended(subject.undo(), 0));
      EXPECT_TRUE(same(subject.files(), history.at(undone)));
    }
  }
}

// Of a repair into another folder, and of a merge.
class EveryStepOfOutput : public ::testing::TestWithParam<bool> {
 protected:
  void SetUp() override {
    subject.disk.make_folder(parent);
    ASSERT_TRUE(ended(fix(subject.disk), 0));
    wanted = snapshot(output);
    ASSERT_FALSE(loaded_from(wanted).empty());
    subject.disk.remove_tree(output);
  }

  void TearDown() override {
    EXPECT_TRUE(same(subject.files(), subject.original));
    EXPECT_FALSE(subject.has_backups());
  }

  Result fix(Disk& disk) const {
    if (!GetParam()) return subject.fix(disk, {"--output", output});
    return run_tool(disk,
                    {"merge", fixture_path("adapter/type-absent/want"), "--base", subject.folder, "--output", output});
  }

  RepairCase subject;
  std::string parent = subject.workspace.path("elsewhere");
  std::string output = parent + "/repaired";
  Files wanted;
};

INSTANTIATE_TEST_SUITE_P(Both, EveryStepOfOutput, ::testing::Bool());

TEST_P(EveryStepOfOutput, MayFailAndLeavesNothing) {
  fail_each_step(
      parent, {}, [&](Disk& disk) { return fix(disk); },
      [&](const Result& result, const Step& /*step*/) {
        EXPECT_TRUE(ended(result, 2, "Nothing was written"));
        EXPECT_EQ(list_folder(parent), Strings{});
      });
}

TEST_P(EveryStepOfOutput, MayBeCutOffAndLoadsOnlyWhenWhole) {
  WatchedDisk disk;
  const CrashRecorder recorder(disk, parent);
  ASSERT_TRUE(ended(fix(disk), 0));
  restore(recorder.certain_state(), parent);
  EXPECT_TRUE(same(snapshot(output), wanted));
  for (const auto& [key, state] : recorder.states()) {
    SCOPED_TRACE(key);
    restore(state, parent);
    const Strings names = status_of(output).exists() ? list_folder(output) : Strings{};
    if (names == Strings{".ckpt-doctor-partial"}) {
      EXPECT_TRUE(ended(fix(subject.disk), 0));
    }
    EXPECT_TRUE(!status_of(output + "/config.json").exists() || same(snapshot(output), wanted));
  }
}

}  // namespace
}  // namespace ckpt_doctor::testing
