#include <sys/resource.h>

#include <filesystem>
#include <iostream>

#include "faults/repair/child_process.hpp"
#include "scan/scan.hpp"
#include "support/state_dict.hpp"

namespace ckpt_doctor::testing {
namespace {

// Cuts a file once the scan has opened it, which is when it asks for the digest.
class ShrinkingDisk final : public LocalDisk {
 public:
  [[nodiscard]] std::optional<KnownDigest> digest_of(const std::string& path) const override {
    if (path.ends_with("notes.pkl")) std::filesystem::resize_file(path, 2 << 20);
    return std::nullopt;
  }
};

TEST(Reading, AFileThatShrinksWhileMappedIsADefectOfThatFileAlone) {
  const RepairCase subject("healthy/sharded");
  // Only a large pickle is mapped. This one holds bytes, and ends far behind the cut.
  put_file(subject.path("notes.pkl"), std::string("\x80\x03"
                                                  "B\0\0\x60\0",
                                                  7) +
                                          std::string(0x600000, 'x') + '.');
  const auto scan = [&] {
    const Checkpoint checkpoint = scan_checkpoint(ShrinkingDisk(), subject.folder);
    std::cerr << checkpoint.folder->other_pickles.at(0).defects.at(0).message;
    ::_exit(checkpoint.sets.at(0).is_intact() ? 0 : 1);
  };
  EXPECT_EXIT(scan(), ExitedWithCode(0), "cannot be read: it shrank or its disk failed");
}

TEST(Reading, RunningOutOfDescriptorsIsNoDamage) {
  const RepairCase subject("healthy/sharded");
  const auto check_with_none_left = [&] {
    const rlimit none{3, 3};
    ::setrlimit(RLIMIT_NOFILE, &none);
    exit_as(subject.check());
  };
  EXPECT_EXIT(check_with_none_left(), ExitedWithCode(2), "a limit of this process");
}

TEST(Reading, AFileThatShrinksDuringTheRepairStopsIt) {
  RepairCase subject;
  subject.enlarge();
  subject.disk.at(Action::create, "new/",
                  [&] { std::filesystem::resize_file(subject.path("model.safetensors"), 999); });
  EXPECT_TRUE(ended(subject.fix(), 2, "it shrank"));
  subject.original["model.safetensors"].resize(999);
  expect_untouched(subject);
}

TEST(Reading, AnUnreadableShardIsAFindingAndPreventsTheRepair) {
  RepairCase subject;
  set_mode(subject.path("pytorch_model-00002-of-00002.bin"), 0);
  EXPECT_EXIT((drop_privileges(subject), exit_as(subject.fix())), ExitedWithCode(1), "unreadable-file");
  set_mode(subject.path("pytorch_model-00002-of-00002.bin"), 0644);
  expect_untouched(subject);
}

TEST(Reading, ACrcMismatchThatOnlyTheRepairSeesIsAFinding) {
  RepairCase subject("values/bit-flipped-in-archive");
  EXPECT_FALSE(has(subject.check().out, "checksum-mismatch"));
  EXPECT_TRUE(ended(subject.fix(), 1, "checksum-mismatch"));
  EXPECT_TRUE(ended(subject.fix(subject.disk, {"--output", subject.workspace.path("out")}), 1, "checksum-mismatch"));
  expect_untouched(subject);
  EXPECT_EQ(list_folder(subject.workspace.path()), Strings{"model"});
}

}  // namespace
}  // namespace ckpt_doctor::testing
