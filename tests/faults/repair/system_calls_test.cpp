// The real Disk and File, when the kernel refuses.
#include <gmock/gmock.h>

#include <cerrno>
#include <filesystem>
#include <optional>

#include "ckpt_doctor/ckpt_doctor.hpp"
#include "faults/repair/failing_call.hpp"
#include "faults/repair/subject.hpp"
#include "support/state_dict.hpp"

namespace ckpt_doctor::testing {
namespace {

TEST(SystemCalls, AQuotaMayStrikeAsLateAsSyncOrClose) {
  for (const char* call : {"fsync", "close"}) {
    for (const char* file : {"new/model-00002", "journal.json.draft"}) {
      const RepairCase subject;
      Disk disk;
      const FailingCall quota(call, EDQUOT, file);
      EXPECT_TRUE(ended(subject.fix(disk), 2, "quota")) << call << " of " << file;
      expect_untouched(subject);
    }
  }
}

TEST(SystemCalls, ARepairDoesWithoutThoseThatAFileSystemLacks) {
  RepairCase subject;
  subject.enlarge();
  ASSERT_TRUE(ended(subject.fix(), 0));
  const Files wanted = subject.files();
  ASSERT_TRUE(ended(subject.undo(), 0));

  const FailingCall lacking[] = {
      {"renameat2", EINVAL}, {"linkat", EPERM}, {"flock", ENOLCK}, {"copy_file_range", EXDEV}};
  Disk disk;
  EXPECT_TRUE(ended(subject.fix(disk), 0));
  for (const FailingCall& call : lacking) EXPECT_TRUE(call.has_failed());
  EXPECT_TRUE(same(subject.files(), wanted));
  EXPECT_TRUE(ended(subject.undo(disk), 0));
  expect_untouched(subject);
}

TEST(SystemCalls, AnErrorAtAnyReadOfADeepCheckIsAFinding) {
  const RepairCase subject;
  int successes = 0;
  for (;; ++successes) {
    const FailingCall error("pread", EIO, "00002-of-00002.bin", successes);
    const Result result = run_tool({"check", subject.folder, "--deep", "--jobs", "1"});
    if (!error.has_failed()) break;
    ASSERT_TRUE(ended(result, 1, "00002-of-00002.bin cannot be read: Input/output error")) << successes;
  }
  EXPECT_GT(successes, 10);
}

TEST(SystemCalls, AnErrorAtAnyReadOfARepairChangesNothing) {
  RepairCase subject;
  int successes = 0;
  for (;; ++successes) {
    Result result;
    {
      const FailingCall error("pread", EIO, "00002-of-00002.", successes);
      result = subject.fix();
      if (!error.has_failed()) break;
    }
    ASSERT_NE(result.status, 0) << successes;
    EXPECT_TRUE(has(result.out + result.err, "Input/output error")) << result.out << result.err;
    expect_untouched(subject);
  }
  EXPECT_GT(successes, 10);
}

// Like a file system whose listings give no types, so that each entry needs a stat.
std::string report_without_types(const std::string& path) {
  struct UntypedDisk final : LocalDisk {
    [[nodiscard]] std::vector<FolderEntry> entries(const std::string& folder) const override {
      std::vector<FolderEntry> found = LocalDisk::entries(folder);
      for (FolderEntry& entry : found) entry.type.reset();
      return found;
    }
  } const disk;
  return text_report(check({{path}, &disk}, {}, {.jobs = 1}));
}

TEST(SystemCalls, AFailedStatIsNeverTakenForAnAbsentOrEmptyFile) {
  for (const char* call : {"stat", "lstat", "fstat"}) {
    const RepairCase subject;
    const std::string shard = subject.path("pytorch_model-00002-of-00002.bin");
    const std::string blob = subject.workspace.path("blob-00002-of-00002");
    std::filesystem::rename(shard, blob);
    std::filesystem::create_symlink(blob, shard);
    const FailingCall failure(call, ESTALE, "00002-of-00002");
    EXPECT_THAT(report_without_types(subject.folder),
                ::testing::AllOf(::testing::HasSubstr("error[unreadable-file]"),
                                 ::testing::Not(::testing::ContainsRegex("absent|empty"))))
        << call;
  }
}

TEST(SystemCalls, ASubfolderThatCannotBeLookedAtIsReported) {
  const RepairCase subject("healthy/sharded");
  static_cast<void>(subject.workspace.copy("pickle/sharded", "runs/step-1"));
  const FailingCall failure("lstat", EIO, "step-1");
  EXPECT_THAT(report_without_types(subject.workspace.path("runs")), ::testing::HasSubstr("unreadable-file"));
}

TEST(SystemCalls, AFailedStatAtAnyPointLeavesNoIncompleteCopy) {
  for (const char* call : {"stat", "lstat"}) {
    for (int successes = 0;; ++successes) {
      RepairCase subject("healthy/sharded");
      put_file(subject.path("README.md"), "A model.");
      const std::string copy = subject.workspace.path("copy");
      std::optional<FailingCall> failure(std::in_place, call, EIO, "model/README.md", successes);
      const int status = subject.fix(subject.disk, {"--output", copy}).status;
      const bool has_failed = failure->has_failed();
      failure.reset();
      EXPECT_TRUE(status == 0 ? snapshot(copy) == subject.files() : !status_of(copy).exists()) << call << successes;
      EXPECT_TRUE(has_failed || successes > 0) << call << " is never called";
      if (!has_failed) break;
    }
  }
}

}  // namespace
}  // namespace ckpt_doctor::testing
