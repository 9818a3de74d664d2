#include <filesystem>

#include "faults/repair/subject.hpp"
#include "source/process.hpp"
#include "support/state_dict.hpp"
#include "write/journal.hpp"

namespace ckpt_doctor::testing {
namespace {

TEST(Undo, TakesBackStackedRepairsInTurn) {
  RepairCase subject("files/metadata-absent");
  const Files between = subject.repair_twice();
  EXPECT_TRUE(ended(subject.undo(), 0, "1 earlier repair can still be undone"));
  EXPECT_TRUE(same(subject.files(), between));
  EXPECT_TRUE(ended(subject.undo(), 0));
  EXPECT_TRUE(same(subject.files(), subject.original));
  EXPECT_TRUE(ended(subject.undo(), 2, "no repair to undo\n"));
}

TEST(Undo, ReachesANestedCheckpointOnlyWhenAsked) {
  RepairCase subject;
  ASSERT_TRUE(ended(subject.fix(), 0));
  EXPECT_TRUE(ended(run_tool(subject.disk, {"undo", subject.workspace.path()}), 2, "need --recursive"));
  EXPECT_TRUE(ended(run_tool(subject.disk, {"undo", subject.workspace.path(), "--recursive"}), 0));
  EXPECT_TRUE(same(subject.files(), subject.original));
}

TEST(Undo, WorksInACopyWithOtherFileTimes) {
  for (const char* fixture : {"pickle/sharded", "layout/stray-identical", "layout/missing-index"}) {
    RepairCase subject(fixture);
    ASSERT_TRUE(ended(subject.fix(), 0));
    const std::string copy = subject.workspace.path("copy");
    std::filesystem::copy(subject.folder, copy, std::filesystem::copy_options::recursive);
    for (const auto& [name, bytes] : subject.files()) subject.disk.set_modified(join_path(copy, name), 1);
    EXPECT_TRUE(ended(run_tool(subject.disk, {"undo", copy}), 0)) << fixture;
    EXPECT_TRUE(same(snapshot(copy), subject.original));
  }
}

TEST(Undo, KeepsConsolidatedWeightsOnceTheRankFilesAreGone) {
  for (const auto& [fixture, ranks] : {std::pair("distributed/zero1-2rank-bf16opt", "global_step1"),
                                       std::pair("distributed/dcp-3rank-tied-bf16", "pytorch_model_fsdp_0")}) {
    RepairCase subject(fixture);
    ASSERT_TRUE(ended(subject.fix(), 0));
    subject.disk.move(subject.path(ranks), subject.workspace.path("ranks"));
    EXPECT_TRUE(ended(subject.undo(), 2, "only copy"));
    EXPECT_TRUE(subject.files().contains("model.safetensors"));
    subject.disk.move(subject.workspace.path("ranks"), subject.path(ranks));
    EXPECT_TRUE(ended(subject.undo(), 0));
    EXPECT_TRUE(same(subject.files(), subject.original));
  }
}

// A repaired subject whose last shard was a link to a file beside the folder.
class RepairedLink : public RepairCase {
 public:
  RepairedLink() {
    const std::string shard = path("pytorch_model-00002-of-00002.bin");
    disk.move(shard, target);
    std::filesystem::create_symlink(std::filesystem::relative(target, folder), shard);
    EXPECT_TRUE(ended(fix(), 0));
  }

  void expect_undo_only_with_the_target() {
    const Files repaired = files();
    disk.move(target, target + ".away");
    EXPECT_TRUE(ended(undo(), 2, "only copy"));
    EXPECT_TRUE(same(files(), repaired));
    disk.move(target + ".away", target);
    EXPECT_TRUE(ended(undo(), 0));
  }

  std::string target = workspace.path("blob");
};

TEST(Undo, KeepsTheRepairWhenALinkedOriginalLeadsNowhere) { RepairedLink().expect_undo_only_with_the_target(); }

TEST(Undo, KeepsTheRepairWhenALinkedOriginalLeadsToALaterSave) {
  RepairedLink subject;
  subject.disk.set_modified(subject.target, 1);
  EXPECT_TRUE(ended(subject.undo(), 2, "only copy"));
}

TEST(Undo, FollowsALinkedOriginalWhoseTargetTheJournalDoesNotRecord) {
  RepairedLink subject;
  const std::string path = subject.in_backup("1/journal.json");
  Journal journal = read_journal(path);
  journal.link_targets.clear();
  write_whole_file(path, format_journal(journal));
  subject.expect_undo_only_with_the_target();
}

TEST(Undo, RestoresALinkTogetherWithTheOriginalThatItLeadsTo) {
  RepairCase subject("healthy/sharded");
  subject.damage_config();
  std::filesystem::rename(subject.path("config.json"), subject.path("generation_config.json"));
  std::filesystem::create_symlink("generation_config.json", subject.path("config.json"));
  subject.start_here();
  ASSERT_TRUE(ended(subject.fix(), 0));
  EXPECT_TRUE(ended(subject.undo(), 0));
  EXPECT_TRUE(same(subject.files(), subject.original));
}

TEST(Undo, KeepsTheRepairWhenAnOriginalIsLostOrCutShort) {
  RepairCase subject;
  ASSERT_TRUE(ended(subject.fix(), 0));
  const Files repaired = subject.files();
  const std::string kept = subject.in_backup("1/originals/pytorch_model-00002-of-00002.bin");
  write_whole_file(kept, "short");
  EXPECT_TRUE(ended(subject.undo(), 2, "no longer whole"));
  subject.disk.remove(kept);
  EXPECT_TRUE(ended(subject.undo(), 2, "no longer whole"));
  EXPECT_TRUE(same(subject.files(), repaired));
}

TEST(Undo, LeavesAStrangeFileAmongTheOriginalsToClean) {
  RepairCase subject;
  ASSERT_TRUE(ended(subject.fix(), 0));
  write_whole_file(subject.in_backup("1/originals/.DS_Store"), "a file browser was here");
  EXPECT_TRUE(ended(subject.undo(), 0));
  EXPECT_TRUE(same(subject.files(), subject.original));
  EXPECT_TRUE(status_of(subject.in_backup("discarded-1/originals/.DS_Store")).exists());
  EXPECT_TRUE(ended(subject.fix(), 0));
}

TEST(Undo, NeverDeletesOriginalsThatLostTheirJournal) {
  RepairCase subject;
  subject.kill_fix_at(Action::rename, "new/");
  subject.disk.remove(subject.in_backup("1/journal.json"));
  EXPECT_TRUE(ended(subject.undo(), 2, "lost its journal"));
  EXPECT_TRUE(ended(subject.fix(), 2, "lost its journal"));
  EXPECT_EQ(list_folder(subject.in_backup("1/originals")).size(), 3U);
}

TEST(Undo, RestoresANameThatIsNotUtf8) {
  RepairCase subject("pickle/protocol-4");
  const std::string lone = subject.path("caf\xE9 100%.bin");
  subject.disk.move(subject.path("pytorch_model.bin"), lone);
  subject.start_here();
  ASSERT_TRUE(ended(run_tool(subject.disk, {"check", lone, "--fix", "--unsafe-fixes"}), 0));
  ASSERT_FALSE(status_of(lone).exists());
  EXPECT_TRUE(ended(run_tool(subject.disk, {"undo", lone}), 0));
  EXPECT_TRUE(same(subject.files(), subject.original));
}

// The folders in journal-v1/ are never regenerated: users have such backup folders, and every release must undo them.
// Each keeps its backup folder in store/, where git does not ignore it.
TEST(Undo, ReadsEveryVersion1Journal) {
  for (const char* state : {"finished", "interrupted"}) {
    RepairCase subject;
    subject.disk.remove_tree(subject.folder);
    std::filesystem::copy(join_path(CKPT_DOCTOR_SOURCE "/tests/faults/repair/journal-v1", state), subject.folder,
                          std::filesystem::copy_options::recursive);
    Files wanted = snapshot(subject.path("store/1/originals"));
    ASSERT_EQ(wanted.size(), 3U);
    for (const char* name : {"config.json", "generation_config.json"})
      wanted[name] = read_whole_file(subject.path(name));
    std::filesystem::create_directories(parent_of(subject.in_backup("")));
    subject.disk.move(subject.path("store"), subject.in_backup(""));
    backdate(subject.folder);

    EXPECT_TRUE(ended(subject.undo(), 0, "undid the last repair")) << state;
    EXPECT_TRUE(same(subject.files(), wanted));
    EXPECT_FALSE(subject.has_backups());
  }
}

// Commit 7f29cf6 repaired these fixtures. Its backup folder is kept as 1/, beside the files that it wrote.
TEST(Undo, TakesBackRepairsOfTheFirstRelease) {
  for (const char* fixture : {"layout/stray-from-accelerate", "distributed/dcp-2rank-torch213-hfwriter"}) {
    RepairCase subject(fixture);
    const Files repaired =
        snapshot(join_path(CKPT_DOCTOR_SOURCE "/tests/faults/repair/journal-v1/7f29cf6", base_name(fixture)));
    for (const auto& [name, bytes] : repaired) {
      if (name.starts_with("1/originals/")) subject.disk.remove(subject.path(std::string(base_name(name))));
    }
    for (const auto& [name, bytes] : repaired)
      put_file(name.starts_with("1/") ? subject.in_backup(name) : subject.path(name), bytes);
    EXPECT_TRUE(ended(subject.check(), 0)) << fixture;
    EXPECT_TRUE(ended(subject.undo(), 0, "undid the last repair")) << fixture;
    EXPECT_TRUE(same(subject.files(), subject.original));
  }
}

TEST(InterruptedRepair, IsCompletedWithoutItsEmptyFolders) {
  RepairCase subject;
  subject.kill_fix_at(Action::rename, "model/pytorch_model");
  subject.disk.remove(subject.in_backup("1/originals"));
  EXPECT_TRUE(ended(subject.fix(), 0, "Completed a repair"));
}

TEST(InterruptedRepair, IsCompletedOnlyIfNoFlagIsRefused) {
  RepairCase subject;
  subject.kill_fix_at(Action::rename, "new/model-00002");
  const Files half_moved = subject.files();
  const std::string other = subject.workspace.copy("healthy/sharded", "other");
  EXPECT_TRUE(ended(run_tool({subject.folder, other, "--fix", "--dtype", "float16"}), 2, "--dtype does not apply"));
  EXPECT_TRUE(same(subject.files(), half_moved));
  EXPECT_TRUE(ended(subject.fix(subject.disk, {"--target", "transformers4"}), 0, "Completed a repair"));
}

TEST(InterruptedRepair, IsNotCopiedToAnOutputFolder) {
  RepairCase subject;
  subject.kill_fix_at(Action::rename, "new/model-00002");
  EXPECT_TRUE(ended(subject.fix(subject.disk, {"--output", subject.workspace.path("out")}), 1, "interrupted-repair"));
  EXPECT_EQ(list_folder(subject.workspace.path()), Strings{"model"});
}

TEST(Undo, WorksAfterGitHasCleanedTheFolder) {
  RepairCase subject;
  ASSERT_EQ(run_program({"git", "init", "--quiet", subject.workspace.path()}, {}), 0);
  ASSERT_TRUE(ended(subject.fix(), 0));
  ASSERT_EQ(run_program({"git", "-C", subject.folder, "clean", "-fdXq"}, {}), 0);
  EXPECT_TRUE(ended(subject.undo(), 0));
  EXPECT_TRUE(subject.files() == subject.original);
}

TEST(Undo, AndCleanNoticeALargeFileThatChangedAndKeptItsTime) {
  const Workspace workspace;
  const std::string folder = workspace.path("model");
  put_file(folder + "/model.safetensors", safetensors_of({{"w", Dice(1).floats({400'000})}}) + "rest");
  ASSERT_EQ(run_tool({folder, "--fix"}).status, 0);
  const std::int64_t written_ns = status_of(folder + "/model.safetensors").modified_ns;
  std::string bytes = read_whole_file(folder + "/model.safetensors");
  bytes[1'000'000] ^= 1;
  put_file(folder + "/model.safetensors", bytes);
  Disk().set_modified(folder + "/model.safetensors", written_ns);
  EXPECT_TRUE(ended(run_tool({"clean", folder}, "n"), 0, "its values exist nowhere else"));
  EXPECT_EQ(run_tool({"undo", folder}).status, 2);
  EXPECT_TRUE(read_whole_file(folder + "/model.safetensors") == bytes);
}

}  // namespace
}  // namespace ckpt_doctor::testing
