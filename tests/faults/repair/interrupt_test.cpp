#include <csignal>

#include "faults/repair/subject.hpp"

namespace ckpt_doctor::testing {
namespace {

void raise_at(WatchedDisk& disk, Action action, const std::string& part, int signal) {
  ASSERT_NE(std::signal(signal, SIG_DFL), SIG_ERR);  // a background job inherits it as ignored
  disk.at(action, part, [signal] { EXPECT_EQ(std::raise(signal), 0); });
}

TEST(Interrupt, WhileWritingChangesNothing) {
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    RepairCase subject;
    raise_at(subject.disk, Action::write, "model-00001", signal);
    EXPECT_TRUE(ended(subject.fix(), 2, "interrupted; nothing was changed"));
    expect_untouched(subject);
  }
}

TEST(Interrupt, WhileWritingElsewhereLeavesNoOutput) {
  RepairCase subject;
  raise_at(subject.disk, Action::write, "model-00001", SIGINT);
  EXPECT_TRUE(ended(subject.fix(subject.disk, {"--output", subject.workspace.path("out")}), 2, "interrupted"));
  EXPECT_EQ(list_folder(subject.workspace.path()), Strings{"model"});
}

TEST(Interrupt, WhileMovingFinishesThatRepairAndBeginsNoOther) {
  RepairCase subject;
  const std::string next = subject.workspace.copy("pickle/sharded", "next");
  raise_at(subject.disk, Action::rename, "model/pytorch_model-00002", SIGINT);
  EXPECT_TRUE(ended(subject.fix(subject.disk, {next}), 2, "interrupted"));
  EXPECT_TRUE(ended(subject.check(), 0, "kept-originals"));
  EXPECT_TRUE(same(snapshot(next), subject.original));
}

TEST(Interrupt, LetsAnUndoFinish) {
  RepairCase subject;
  ASSERT_TRUE(ended(subject.fix(), 0));
  raise_at(subject.disk, Action::rename, "originals/", SIGINT);
  EXPECT_TRUE(ended(subject.undo(), 0));
  expect_untouched(subject);
  EXPECT_TRUE(ended(subject.fix(), 2, "interrupted"));
}

}  // namespace
}  // namespace ckpt_doctor::testing
