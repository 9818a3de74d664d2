#include <sstream>

#include "faults/repair/subject.hpp"

namespace ckpt_doctor::testing {
namespace {

class Clean : public ::testing::Test {
 protected:
  void SetUp() override { ASSERT_TRUE(ended(subject.fix(), 0)); }
  Result answer(const std::string& text) { return run_tool(subject.disk, {"clean", subject.folder}, text); }
  void break_model() const { write_whole_file(subject.path("model-00002-of-00002.safetensors"), ""); }
  [[nodiscard]] std::size_t kept_count() const { return list_folder(subject.in_backup("1/originals")).size(); }

  RepairCase subject;
};

// A user who answers "y", after something has happened.
class SlowAnswer : public std::stringbuf {
 public:
  explicit SlowAnswer(std::function<void()> meanwhile) : meanwhile_(std::move(meanwhile)) {}

 protected:
  int_type underflow() override {
    meanwhile_();
    str("y\n");
    return 'y';
  }

 private:
  std::function<void()> meanwhile_;
};

TEST_F(Clean, ListsTheOriginalsAndDeletesThemOnlyOnYes) {
  const Files repaired = subject.files();
  EXPECT_TRUE(ended(answer("n\n"), 0, "originals/pytorch_model-00002-of-00002.bin"));
  EXPECT_TRUE(ended(answer("\n"), 0, "Nothing was deleted"));
  EXPECT_TRUE(ended(answer(""), 2, "--yes"));
  EXPECT_EQ(kept_count(), 3U);
  EXPECT_TRUE(ended(answer("Y\n"), 0, "deleted 3 files"));
  EXPECT_FALSE(subject.has_backups());
  EXPECT_TRUE(same(subject.files(), repaired));
  EXPECT_TRUE(ended(answer(""), 0, "no originals"));
}

TEST_F(Clean, RefusesWhileTheModelIsBroken) {
  break_model();
  EXPECT_TRUE(ended(subject.clean(), 1, "may need its originals"));
  EXPECT_EQ(kept_count(), 3U);
}

TEST_F(Clean, RefusesEvenIfTheSettingsIgnoreTheFault) {
  subject.disk.remove(subject.path("model-00002-of-00002.safetensors"));
  write_whole_file(subject.path(".ckpt-doctor.toml"), "ignore = [\"missing-shard\"]\n");
  EXPECT_TRUE(ended(subject.clean(), 1, "may need its originals"));
  EXPECT_EQ(kept_count(), 3U);
}

TEST_F(Clean, RefusesIfTheModelBreaksWhileItAsks) {
  SlowAnswer slow([&] { break_model(); });
  std::istream in(&slow);
  std::ostringstream out;
  Environment environment{in, out, out, {.now_ns = 0, .disk = &subject.disk}};
  EXPECT_EQ(run({"clean", subject.folder}, environment), could_not_work) << out.str();
  EXPECT_EQ(kept_count(), 3U);
}

TEST_F(Clean, LeavesOtherFilesInTheCache) {
  write_whole_file(subject.path(".cache/huggingface/download"), "kept");
  EXPECT_TRUE(ended(subject.clean(), 0));
  EXPECT_EQ(list_folder(subject.path(".cache/huggingface")), Strings{"download"});
}

TEST(CleanAfter, AChoiceMarksOnlyTheWeightsThatLost) {
  RepairCase subject("layout/stray-kept-by-choice", {"--keep", "model.safetensors"});
  ASSERT_TRUE(ended(subject.fix(), 0));
  const Result result = subject.clean();
  EXPECT_TRUE(ended(result, 0, "00001-of-00002.safetensors  (its values exist nowhere else)"));
  EXPECT_TRUE(ended(result, 0, "model.safetensors.index.json\n"));
}

TEST(CleanAfter, AKillAmidTheMovesRefuses) {
  RepairCase subject;
  subject.kill_fix_at(Action::rename, "new/model-00002");
  EXPECT_TRUE(ended(subject.clean(), 1, "may need its originals"));
  EXPECT_TRUE(ended(subject.undo(), 0));
}

TEST(CleanAfter, ARepairOfAPipelinesOwnIndexDeletesIt) {
  RepairCase subject("healthy/pipeline");
  write_whole_file(subject.path("model_index.json"), "\xEF\xBB\xBF" + subject.original.at("model_index.json"));
  ASSERT_TRUE(ended(subject.fix(), 0));
  EXPECT_TRUE(ended(subject.clean(), 0, "deleted 1 file"));
}

}  // namespace
}  // namespace ckpt_doctor::testing
