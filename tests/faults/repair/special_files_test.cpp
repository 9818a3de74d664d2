#include <sys/stat.h>

#include <filesystem>

#include "faults/repair/subject.hpp"

namespace ckpt_doctor::testing {
namespace {

void make_special(const std::string& kind, const std::string& path) {
  Disk().remove_tree(path);
  if (kind == "fifo") {
    ASSERT_EQ(::mkfifo(path.c_str(), 0644), 0);
  } else {
    std::filesystem::create_symlink(kind == "loop" ? path : "/dev/zero", path);
  }
}

TEST(SpecialFiles, InPlaceOfAModelsFileAreReported) {
  for (const char* kind : {"fifo", "loop", "device"}) {
    for (const char* name : {"config.json", "pytorch_model.bin.index.json", "pytorch_model-00001-of-00002.bin"}) {
      RepairCase subject;
      make_special(kind, subject.path(name));
      EXPECT_TRUE(ended(subject.check(), 1, "unreadable-file")) << kind << " as " << name;
    }
  }
}

TEST(SpecialFiles, ElsewhereDoNotStopARepair) {
  for (const char* kind : {"fifo", "loop", "device"}) {
    RepairCase subject;
    for (const char* name : {"latest", ".metadata", ".ckpt-doctor.toml", "notes"})
      make_special(kind, subject.path(name));
    std::filesystem::create_symlink(".", subject.path("again"));
    EXPECT_TRUE(ended(subject.fix(subject.disk, {"--output", subject.workspace.path("out")}), 0)) << kind;
    EXPECT_TRUE(ended(subject.fix(), 0, "repaired")) << kind;
    make_special(kind, subject.in_backup("1/owner.json"));
    make_special(kind, subject.in_backup("1/journal.json"));
    EXPECT_TRUE(ended(subject.undo(), 2, "not a regular file")) << kind;
  }
}

}  // namespace
}  // namespace ckpt_doctor::testing
