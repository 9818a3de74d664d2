// Nothing in a checkpoint can make a command write outside it.
#include <filesystem>

#include "faults/repair/subject.hpp"
#include "scan/backup_folder.hpp"
#include "support/state_dict.hpp"
#include "write/journal.hpp"

namespace ckpt_doctor::testing {
namespace {

// A subject whose every change is checked, beside a folder that must stay as it is.
class Confined : public RepairCase {
 public:
  explicit Confined(const std::string& fixture = "pickle/sharded") : RepairCase(fixture) {
    disk.make_folder(outside);
    write_whole_file(outside + "/victim", "precious");
    disk.before = [this](const Step& step) {
      if (step.action == Action::sync_folder || step.path == folder) return;
      for (const std::string& changed : {step.path, step.target}) {
        const std::string place = with_slash(resolved_path(parent_of(changed)));
        EXPECT_TRUE(changed.empty() || place.starts_with(with_slash(resolved_path(folder)))) << changed;
      }
    };
  }

  std::string outside = workspace.path("outside");

  // Returns the result of --fix.
  Result run_every_command() {
    const Files before = snapshot(outside);
    Result result = fix();
    undo();
    fix();
    clean();
    EXPECT_TRUE(same(snapshot(outside), before));
    return result;
  }

  void replace_text(const std::string& name, const std::string& old_text, const std::string& new_text) const {
    const std::string text = read_whole_file(path(name));
    ASSERT_TRUE(has(text, old_text));
    write_whole_file(path(name), replaced(text, old_text, new_text));
  }

  // Moves a file or a folder outside, and leaves a link in its place.
  void link_out(const std::string& moved) const {
    std::filesystem::rename(moved, outside + "/moved");
    std::filesystem::create_symlink(outside + "/moved", moved);
  }

  void plant(const std::string& journal) const {
    std::filesystem::create_directories(in_backup("1/originals"));
    write_whole_file(in_backup("1/journal.json"), journal);
  }
};

TEST(Confinement, AnIndexCannotNameAShardOutside) {
  const std::string shard = "pytorch_model-00002-of-00002.bin";
  for (const bool is_absolute : {true, false}) {
    Confined subject;
    std::filesystem::rename(subject.path(shard), subject.outside + "/shard.bin");
    subject.replace_text("pytorch_model.bin.index.json", shard,
                         (is_absolute ? subject.outside : "../outside") + "/shard.bin");
    EXPECT_TRUE(ended(subject.run_every_command(), 1));
  }
}

TEST(Confinement, AShardBehindALinkedFolderIsNotMoved) {
  const std::string shard = "pytorch_model-00002-of-00002.bin";
  Confined subject;
  std::filesystem::rename(subject.path(shard), join_path(subject.outside, shard));
  std::filesystem::create_symlink(subject.outside, subject.path("linked"));
  subject.replace_text("pytorch_model.bin.index.json", shard, "linked/" + shard);
  EXPECT_TRUE(ended(subject.run_every_command(), 2, "behind a link"));
}

TEST(Confinement, ALinkedShardIsMovedAsALink) {
  Confined subject;
  subject.link_out(subject.path("pytorch_model-00002-of-00002.bin"));
  EXPECT_TRUE(ended(subject.run_every_command(), 0, "repaired"));
}

TEST(Confinement, AFileIsNotMovedFromUnderALinkToIt) {
  Confined subject("layout/stray-identical");
  const std::string single = subject.path("model.safetensors");
  std::filesystem::create_symlink("model.safetensors", subject.path("model.fp16.safetensors"));
  EXPECT_TRUE(ended(subject.run_every_command(), 2, "is a link to model.safetensors"));
  EXPECT_TRUE(status_of(single).exists());
}

TEST(Confinement, LatestCannotLeadOutside) {
  Confined subject("distributed/zero1-2rank-bf16opt");
  std::filesystem::rename(subject.path("global_step1"), subject.outside + "/global_step1");
  write_whole_file(subject.path("latest"), "../outside/global_step1");
  EXPECT_TRUE(ended(subject.run_every_command(), 1, "no-weights"));
  EXPECT_FALSE(subject.files().contains("model.safetensors"));
}

TEST(Confinement, DistributedMetadataCannotLeadOutside) {
  Confined subject("distributed/dcp-3rank-tied-bf16");
  std::filesystem::rename(subject.path("pytorch_model_fsdp_0/__1_0.distcp"), subject.workspace.path("distcp"));
  subject.replace_text("pytorch_model_fsdp_0/.metadata", "__1_0.distcp", "../../distcp");
  EXPECT_TRUE(ended(subject.run_every_command(), 1));
  EXPECT_FALSE(subject.files().contains("model.safetensors"));
}

TEST(Confinement, APlantedJournalCannotNameAFileOutsideOrHidden) {
  for (const char* name : {"../outside/victim", "%2E%2E/outside/victim", "a/../../outside/victim", "", ".git/config"}) {
    Confined subject;
    const RecordedFile file = RecordedFile::of("NAME", status_of(subject.outside + "/victim"));
    subject.plant(format_journal({{file}, {file}}));
    subject.replace_text(join_path(backup_path, "1/journal.json"), "NAME",
                         *name != '\0' ? name : subject.outside + "/victim");
    EXPECT_TRUE(ended(subject.undo(), 2, "cannot use the journal")) << name;
    EXPECT_TRUE(ended(subject.run_every_command(), 2, "cannot use the journal"));
  }
}

TEST(Confinement, APlantedJournalCannotPassAFileOffAsWrittenByItsSizeAndTime) {
  for (const bool is_also_untouched : {false, true}) {
    Confined subject;
    write_whole_file(subject.path("notes.txt"), "precious");
    RecordedFile file = RecordedFile::of("notes.txt", status_of(subject.path("notes.txt")));
    file.crc = 1;
    Journal journal{{}, {file}};
    if (is_also_untouched) journal.untouched = {file};
    subject.plant(format_journal(journal));
    EXPECT_TRUE(ended(subject.undo(), 2, is_also_untouched ? "leaves it untouched" : "notes.txt"));
    EXPECT_EQ(read_whole_file(subject.path("notes.txt")), "precious");
  }
}

TEST(Confinement, APlantedJournalCannotBringInALinkAndThenWriteThroughIt) {
  Confined subject;
  Journal journal;
  journal.removed = {{"door/planted", 4}, {"door", subject.outside.size()}};
  journal.entries = list_folder(subject.folder);
  subject.plant(format_journal(journal));
  std::filesystem::create_symlink(subject.outside, subject.in_backup("1/originals/door"));
  write_whole_file(subject.in_backup("1/originals/door%2Fplanted"), "evil");
  EXPECT_TRUE(ended(subject.undo(), 2, "is a link"));
  EXPECT_EQ(list_folder(subject.outside), Strings{"victim"});
}

TEST(Confinement, ADamagedOrLaterJournalIsRefused) {
  const std::string sound = format_journal({{{"file", 12345}}});
  for (const auto& [old_text, new_text] : {std::pair("\"version\": 1", "\"version\": 2"), std::pair("12345", "1e300"),
                                           std::pair("\"file\"", "\"%\""), std::pair("}", "")}) {
    Confined subject;
    subject.plant(sound);
    subject.replace_text(join_path(backup_path, "1/journal.json"), old_text, new_text);
    EXPECT_TRUE(ended(subject.undo(), 2, "cannot use the journal")) << new_text;
  }
}

TEST(Confinement, APlantedNumberCannotHideARepairFromUndo) {
  Confined subject;
  std::filesystem::create_directories(subject.in_backup("18446744073709551615"));
  write_whole_file(subject.in_backup("18446744073709551615/done"), "");
  EXPECT_TRUE(ended(subject.fix(), 2, "cannot be trusted"));
}

TEST(Confinement, NoPartOfTheStoreIsFollowedAsALink) {
  const Strings parts{"../..",          "..",           ".",     ".gitignore", "1", "1/originals", "1/new",
                      "1/journal.json", "1/owner.json", "1/done"};
  for (const std::string& part : parts) {
    for (const bool is_finished : {true, false}) {
      SCOPED_TRACE(part);
      Confined subject;
      subject.kill_fix_at(is_finished ? Action::sync_file : Action::rename, is_finished ? "1/done" : "new/model-00002");
      const std::string place = resolved_path(subject.in_backup(part));
      if (!status_of(place).exists()) write_whole_file(place, "");
      subject.link_out(place);
      subject.run_every_command();
    }
  }
}

TEST(Confinement, ALinkInPlaceOfTheStoreIsNamed) {
  for (const char* part : {"../..", "..", ".", "1"}) {
    Confined subject;
    std::filesystem::create_directories(subject.in_backup("1"));
    subject.link_out(resolved_path(subject.in_backup(part)));
    EXPECT_TRUE(ended(subject.run_every_command(), 2, "use --output DIR")) << part;
  }
}

TEST(Confinement, TheStoresSizeLeavesOutWhatALinkLeadsTo) {
  Confined subject;
  ASSERT_TRUE(ended(subject.fix(), 0));
  subject.link_out(subject.in_backup("1/originals"));
  EXPECT_EQ(BackupFolder(local_disk(), subject.folder).summary().size, 0U);
}

TEST(Confinement, ASnapshotInTheHubsCacheIsNotChanged) {
  RepairCase subject;
  const std::string cached = subject.workspace.copy("pickle/sharded", "snapshots/main");
  subject.disk.make_folder(subject.workspace.path("blobs"));
  EXPECT_TRUE(ended(run_tool({"check", cached, "--fix"}), 2, "Hugging Face cache"));
  EXPECT_TRUE(same(snapshot(cached), subject.original));
}

}  // namespace
}  // namespace ckpt_doctor::testing
