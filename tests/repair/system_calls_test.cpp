// The real Disk and File, when the kernel refuses.
#include <cerrno>

#include "repair/failing_call.hpp"
#include "repair/subject.hpp"

namespace ckpt_doctor::testing {
namespace {

TEST(SystemCalls, AQuotaMayStrikeAsLateAsSyncOrClose) {
  for (const char* call : {"fsync", "close"}) {
    for (const char* file : {"new/model-00002", "journal.json.draft"}) {
      const Subject subject;
      Disk disk;
      const FailingCall quota(call, EDQUOT, file);
      EXPECT_TRUE(ended(subject.fix(disk), 2, "quota")) << call << " of " << file;
      expect_untouched(subject);
    }
  }
}

TEST(SystemCalls, ARepairDoesWithoutThoseThatAFileSystemLacks) {
  Subject subject;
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
  const Subject subject;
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
  Subject subject;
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

}  // namespace
}  // namespace ckpt_doctor::testing
