#include <atomic>

#include "ckpt_doctor/ckpt_doctor.hpp"
#include "support/folder_test.hpp"

namespace ckpt_doctor::testing {
namespace {

// Counts what is asked of the disk.
class CountingDisk final : public LocalDisk {
 public:
  [[nodiscard]] FileStatus status(const std::string& path) const override { return ++calls, status_of(path); }
  [[nodiscard]] FileStatus link_status(const std::string& path) const override { return ++calls, link_status_of(path); }
  [[nodiscard]] FilePtr open_regular(const std::string& path) const override {
    return ++calls, LocalDisk::open_regular(path);
  }

  mutable std::atomic<int> calls = 0;
};

class ManyFiles : public FolderTest {};

TEST_F(ManyFiles, EachCheckpointOfARunIsJudgedByItsOwnFilesAtAnyNumberOfJobs) {
  for (int step = 1; step <= 12; ++step)
    static_cast<void>(workspace.copy("text/chat-model-saved-by-4", fmt::format("run/checkpoint-{}", step)));
  // These have the size of the sound ones.
  for (const int step : {5, 9}) {
    const std::string path = workspace.path(fmt::format("run/checkpoint-{}/tokenizer.json", step));
    put_file(path, read_whole_file(path).replace(0, 1, "["));
  }
  put_file(workspace.path("run/checkpoint-9/.ckpt-doctor.toml"), "ignore = ['invalid-json']");
  const Report report = ckpt_doctor::check({{workspace.path("run")}}, {}, {.now_ns = 0});
  EXPECT_EQ(json_report(report),
            json_report(ckpt_doctor::check({{workspace.path("run")}}, {}, {.jobs = 1, .now_ns = 0})));
  ASSERT_EQ(report.checkpoints.size(), 12U);
  for (std::size_t place = 0; place < 12; ++place)
    EXPECT_EQ(report.checkpoints[place].verdict(), place == 4 ? Verdict::damaged : Verdict::healthy) << place;
}

TEST_F(ManyFiles, ADatasetBesideTheWeightsIsNotOpenedFileByFile) {
  start_from("healthy/sharded");
  for (int number = 0; number < 1000; ++number) put(fmt::format("{}.png", number), "image");
  put("z.dat",
      "\x80\x02"
      "cos\nsystem\n.");
  const CountingDisk disk;
  EXPECT_THAT(text_report(ckpt_doctor::check({{model}, &disk})),
              AllOf(HasSubstr("800 unrelated files are not searched for pickles"), HasSubstr("[unsafe-pickle]")));
  EXPECT_LT(disk.calls, 250);
}

}  // namespace

}  // namespace ckpt_doctor::testing
