#include "repair/subject.hpp"

namespace ckpt_doctor::testing {
namespace {

TEST(Elsewhere, MayStandBesideALoneFile) {
  Subject subject("pickle/protocol-4");
  subject.disk.move(subject.path("pytorch_model.bin"), subject.path("last.pt"));
  for (const char* name : {"converted", "deeper/converted"}) {
    const std::string output = subject.path(name);
    EXPECT_TRUE(ended(run_tool(subject.disk, {subject.path("last.pt"), "--fix", "--output", output}), 0));
    EXPECT_EQ(list_folder(output), Strings{"model.safetensors"});
  }
}

TEST(Elsewhere, GetsTheWholeModelWhenOneOfItsFilesIsNamed) {
  Subject subject("layout/index-lacks-metadata");
  const std::string output = subject.workspace.path("out");
  const std::string index = subject.path("model.safetensors.index.json");
  ASSERT_TRUE(ended(run_tool(subject.disk, {index, "--fix", "--output", output}), 0));
  ASSERT_TRUE(ended(subject.fix(), 0));
  EXPECT_TRUE(same(snapshot(output), subject.files()));
}

TEST(Elsewhere, IsNeitherInUseNorInsideTheModel) {
  Subject subject;
  const std::string used = subject.workspace.copy("pickle/sharded", "used");
  EXPECT_TRUE(ended(subject.fix(subject.disk, {"--output", used}), 2, "not an empty folder"));
  EXPECT_TRUE(ended(subject.fix(subject.disk, {"--output", subject.path("inner")}), 2, "lies inside"));
  EXPECT_TRUE(same(snapshot(used), subject.original));
  EXPECT_TRUE(same(subject.files(), subject.original));
}

}  // namespace
}  // namespace ckpt_doctor::testing
