#include <filesystem>

#include "ckpt_doctor/io/signals.hpp"
#include "repair/child_process.hpp"

namespace ckpt_doctor::testing {
namespace {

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

}  // namespace
}  // namespace ckpt_doctor::testing
