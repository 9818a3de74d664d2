// Signals, failing reads, permissions, and file systems that lack something.
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>
#include <filesystem>
#include <iostream>

#include "ckpt_doctor/io/process.hpp"
#include "ckpt_doctor/io/signals.hpp"
#include "repair/image.hpp"
#include "repair/subject.hpp"

namespace ckpt_doctor::testing {
namespace {

using ::testing::ExitedWithCode;

// Ends the child process of a death test as the tool would end.
[[noreturn]] void exit_as(const Result& result) {
  std::cerr << result.out << result.err;
  ::_exit(result.status);
}

// Root may read and write anything, so a child of root becomes an ordinary user who owns the workspace.
void drop_privileges(const Subject& subject) {
  constexpr uid_t nobody = 65534;
  if (::geteuid() != 0) return;
  for (const auto& [name, entry] : image_of(subject.workspace.path())) {
    if (::lchown(subject.workspace.path(name).c_str(), nobody, nobody) != 0) ::_exit(99);
  }
  if (::setgid(nobody) != 0 || ::setuid(nobody) != 0) ::_exit(99);
}

void set_mode(const std::string& path, mode_t mode) { ASSERT_EQ(::chmod(path.c_str(), mode), 0); }

void expect_untouched(const Subject& subject) {
  EXPECT_TRUE(same(subject.files(), subject.original));
  EXPECT_FALSE(subject.has_store());
  EXPECT_EQ(subject.modified_ns(), long_ago_ns);
}

void raise_at(WatchedDisk& disk, Action action, const std::string& part, int signal) {
  ASSERT_NE(std::signal(signal, SIG_DFL), SIG_ERR);  // a background job inherits it as ignored
  disk.at(action, part, [signal] { EXPECT_EQ(std::raise(signal), 0); });
}

TEST(Interrupt, WhileWritingChangesNothing) {
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    Subject subject;
    raise_at(subject.disk, Action::write, "model-00001", signal);
    EXPECT_TRUE(ended(subject.fix(), 2, "interrupted; nothing was changed"));
    expect_untouched(subject);
  }
}

TEST(Interrupt, WhileWritingElsewhereLeavesNoOutput) {
  Subject subject;
  raise_at(subject.disk, Action::write, "model-00001", SIGINT);
  EXPECT_TRUE(ended(subject.fix(subject.disk, {"--output", subject.workspace.path("out")}), 2, "interrupted"));
  EXPECT_EQ(list_folder(subject.workspace.path()), Strings{"model"});
}

TEST(Interrupt, WhileMovingFinishesThatRepairAndBeginsNoOther) {
  Subject subject;
  const std::string next = subject.workspace.copy("pickle/sharded", "next");
  raise_at(subject.disk, Action::rename, "model/pytorch_model-00002", SIGINT);
  EXPECT_TRUE(ended(subject.fix(subject.disk, {next}), 2, "interrupted"));
  EXPECT_TRUE(ended(subject.check(), 0, "kept-originals"));
  EXPECT_TRUE(same(snapshot(next), subject.original));
}

TEST(Reading, AFileThatShrinksWhileMappedGivesAMessage) {
  Subject subject;
  subject.enlarge();
  const auto read_past_the_end = [&] {
    install_signal_handlers();
    const Bytes mapped = File::open(subject.path("model.safetensors"))->map(0, 1 << 20);
    std::filesystem::resize_file(subject.path("model.safetensors"), 0);
    ::_exit(mapped.view().back());
  };
  EXPECT_EXIT(read_past_the_end(), ExitedWithCode(2), "cannot read .*model.safetensors: it shrank");
}

TEST(Reading, AFileThatShrinksDuringTheRepairStopsIt) {
  Subject subject;
  subject.enlarge();
  subject.disk.at(Action::create, "new/",
                  [&] { std::filesystem::resize_file(subject.path("model.safetensors"), 999); });
  EXPECT_TRUE(ended(subject.fix(), 2, "it shrank"));
  subject.original["model.safetensors"].resize(999);
  expect_untouched(subject);
}

TEST(Reading, AnErrorDuringTheRepairStopsIt) {
  Subject subject;
  const FileStatus source = status_of(subject.path("pytorch_model-00002-of-00002.bin"));
  // Every read of the source then fails, because its descriptors are those of a folder.
  subject.disk.at(Action::create, "new/", [&] {
    const Descriptor folder(::open(subject.folder.c_str(), O_RDONLY | O_CLOEXEC));
    for (int number = 3; number < 1024; ++number) {
      if (status_of_descriptor(number).is_same_file(source)) ::dup2(folder.number(), number);
    }
  });
  EXPECT_TRUE(ended(subject.fix(), 2, "cannot read " + subject.path("pytorch_model-00002")));
  expect_untouched(subject);
}

TEST(Reading, AnUnreadableShardIsAFindingAndPreventsTheRepair) {
  Subject subject;
  set_mode(subject.path("pytorch_model-00002-of-00002.bin"), 0);
  EXPECT_EXIT((drop_privileges(subject), exit_as(subject.fix())), ExitedWithCode(1), "unreadable-file");
  set_mode(subject.path("pytorch_model-00002-of-00002.bin"), 0644);
  expect_untouched(subject);
}

TEST(Reading, ACrcMismatchThatOnlyTheRepairSeesIsAFinding) {
  Subject subject("values/bit-flipped-in-archive");
  EXPECT_FALSE(has(subject.check().out, "checksum-mismatch"));
  EXPECT_TRUE(ended(subject.fix(), 1, "checksum-mismatch"));
  EXPECT_TRUE(ended(subject.fix(subject.disk, {"--output", subject.workspace.path("out")}), 1, "checksum-mismatch"));
  expect_untouched(subject);
  EXPECT_EQ(list_folder(subject.workspace.path()), Strings{"model"});
}

TEST(Writing, OutputThatReadsBackWrongIsNeverMovedIn) {
  for (const bool is_in_header : {true, false}) {
    Subject subject;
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
  Subject subject;
  subject.disk.at(Action::sync_file, "journal",
                  [&] { write_whole_file(subject.in_store("1/journal.json.draft"), "{"); });
  EXPECT_TRUE(ended(subject.fix(), 2, "cannot use the journal"));
  expect_untouched(subject);
}

TEST(Writing, TooLittleSpaceIsFoundBeforehand) {
  const Subject subject;
  WatchedDisk disk({.free_space = 1000});
  disk.before = [](const Step& step) { ADD_FAILURE() << "changed " << step.path; };
  EXPECT_TRUE(ended(subject.fix(disk), 2, "is free"));
}

TEST(Writing, AFileSizeLimitFailsTheRealDiskLikeAnyOtherError) {
  Subject subject;
  subject.enlarge();
  const auto fix_under_limit = [&] {
    install_signal_handlers();
    const rlimit limit{1 << 20, 1 << 20};
    ::setrlimit(RLIMIT_FSIZE, &limit);
    Disk disk;
    exit_as(subject.fix(disk));
  };
  EXPECT_EXIT(fix_under_limit(), ExitedWithCode(2), "cannot write .*File too large");
  expect_untouched(subject);
}

TEST(Writing, GivesTheSameBytesWithoutKernelCopyHardLinksOrLocks) {
  Subject subject;
  subject.enlarge();
  ASSERT_TRUE(ended(subject.fix(), 0));
  const Files wanted = subject.files();
  ASSERT_TRUE(ended(subject.undo(), 0));

  WatchedDisk plain({false, false, false, Disk::Locking::unsupported});
  bool has_tried_copy = false;
  plain.at(Action::copy, "", [&] { has_tried_copy = true; });
  EXPECT_TRUE(ended(subject.fix(plain), 0));
  EXPECT_TRUE(has_tried_copy);
  EXPECT_TRUE(same(subject.files(), wanted));
  EXPECT_TRUE(ended(subject.undo(plain), 0));
  expect_untouched(subject);
}

TEST(Writing, NoKindOfMoveReplacesAFile) {
  for (const Abilities& abilities : {Abilities{}, Abilities{false}, Abilities{false, false}}) {
    const Subject subject;
    EXPECT_ANY_THROW(WatchedDisk(abilities).move(subject.path("generation_config.json"), subject.path("config.json")));
    expect_untouched(subject);
  }
}

TEST(ReadOnlyFolder, IsRepairedOnlyElsewhere) {
  Subject subject;
  const std::string output = subject.workspace.path("out");
  set_mode(subject.folder, 0555);
  EXPECT_EXIT((drop_privileges(subject), exit_as(subject.fix())), ExitedWithCode(2), "read-only; use --output");
  EXPECT_EXIT((drop_privileges(subject), exit_as(subject.fix(subject.disk, {"--output", output}))), ExitedWithCode(0),
              "");
  set_mode(subject.folder, 0755);
  expect_untouched(subject);
  EXPECT_TRUE(loaded_from(snapshot(output)).contains("model.safetensors.index.json"));
}

TEST(ReadOnlyFolder, RefusesAnUndoAndStaysRepaired) {
  Subject subject;
  ASSERT_TRUE(ended(subject.fix(), 0));
  set_mode(subject.folder, 0555);
  EXPECT_EXIT((drop_privileges(subject), exit_as(subject.undo())), ExitedWithCode(2), "read-only");
  set_mode(subject.folder, 0755);
  EXPECT_TRUE(ended(subject.check(), 0, "kept-originals"));
}

TEST(Attributes, EachFileKeepsTheModeOfItsSource) {
  Subject subject;
  set_mode(subject.path("pytorch_model-00001-of-00002.bin"), 0400);
  set_mode(subject.path("pytorch_model-00002-of-00002.bin"), 0666);
  set_mode(subject.path("pytorch_model.bin.index.json"), 0640);
  ASSERT_TRUE(ended(subject.fix(), 0));
  EXPECT_EQ(status_of(subject.path("model-00001-of-00002.safetensors")).mode, 0400U);
  EXPECT_EQ(status_of(subject.path("model-00002-of-00002.safetensors")).mode, 0666U);
  EXPECT_EQ(status_of(subject.path("model.safetensors.index.json")).mode, 0640U);
}

TEST(Attributes, TheFolderKeepsItsTimeThroughEveryCommandOfTheRealProgram) {
  const Subject subject;
  for (const Strings& words : {Strings{CKPT_DOCTOR_BINARY, "check", subject.folder, "--fix"},
                               Strings{CKPT_DOCTOR_BINARY, "undo", subject.folder},
                               Strings{CKPT_DOCTOR_BINARY, "check", subject.folder, "--fix"},
                               Strings{CKPT_DOCTOR_BINARY, "clean", subject.folder, "--yes"}}) {
    EXPECT_EQ(run_program(words, {}), 0);
    EXPECT_EQ(subject.modified_ns(), long_ago_ns) << words[1];
  }
  EXPECT_FALSE(subject.has_store());
}

TEST(Attributes, TheFolderGetsItsTimeBackAfterAKill) {
  for (const auto& [action, part] :
       {std::pair(Action::write, "new/"), std::pair(Action::rename, "new/"), std::pair(Action::sync_file, "1/done")}) {
    for (const bool undoes : {true, false}) {
      Subject subject;
      subject.kill_fix_at(action, part);
      EXPECT_TRUE(ended(undoes ? subject.undo() : subject.fix(), 0));
      EXPECT_EQ(subject.modified_ns(), long_ago_ns) << part;
    }
  }
}

}  // namespace
}  // namespace ckpt_doctor::testing
