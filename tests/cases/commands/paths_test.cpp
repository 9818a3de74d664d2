#include "base/checksum.hpp"
#include "support/folder_test.hpp"

namespace ckpt_doctor::testing {
namespace {

using Paths = FolderTest;

TEST_F(Paths, EachGetsItsOwnVerdictOnce) {
  start_from("healthy/sharded");
  const std::string broken = workspace.copy("files/empty-file", "broken");
  EXPECT_EQ(outline({broken, model + "/", in_model("config.json")}), "healthy damaged error[malformed-file]");
  EXPECT_THAT(run_tool({model, broken}).out, HasSubstr("2 checkpoints, 1 with no fault found and 1 damaged."));
}

TEST_F(Paths, OneDamagedPathDoesNotStopAnothersRepair) {
  start_from("files/empty-file");
  EXPECT_THAT(outline({workspace.copy("files/trailing-bytes", "other"), "--fix"}), HasSubstr("damaged repaired"));
}

TEST_F(Paths, TheSearchSkipsCachesEnvironmentsAndLinkedFolders) {
  start_from("healthy/sharded");
  for (const std::string folder : {".git/x", ".cache/x", "env/lib"})
    static_cast<void>(workspace.copy("files/empty-file", "model/" + folder));
  put("env/pyvenv.cfg", "");
  std::filesystem::create_directory_symlink(workspace.copy("files/empty-file", "elsewhere"), in_model("link"));
  EXPECT_EQ(outline(), "healthy");
}

TEST_F(Paths, APipelineIsNoSounderThanItsComponents) {
  start_from("layout/pipeline-component-truncated");
  EXPECT_EQ(outline(), "damaged damaged error[truncated-file]");
}

class TrainingOutput : public FolderTest {
 protected:
  std::string add_step(const std::string& step, const std::string& fixture) {
    return workspace.copy(fixture, "model/checkpoint-" + step);
  }
};

TEST_F(TrainingOutput, ADamagedStepNamesTheNewestSoundOne) {
  add_step("900", "healthy/sharded");
  const std::string newest = add_step("1000", "healthy/sharded");
  add_step("1100", "layout/missing-shard");
  const std::string broken = add_step("1200", "files/truncated-shard");
  for (const std::string& path : {model, broken})
    EXPECT_EQ(run_tool({path, "--format", "json"}).json().at("checkpoints").back().at("sound_sibling"), newest);
}

TEST_F(TrainingOutput, AStepThatIsAlsoNamedIsReportedOnceBesideALoneFileOfIt) {
  start_from("healthy/sharded");
  const std::string step = add_step("1", "files/trailing-bytes");
  const std::string lone = join_path(step, "extra.safetensors");
  put_file(lone, safetensors_of(llama()));
  const nlohmann::json report = run_tool({lone, model, step, "--fix", "--format", "json"}).json();
  Strings verdicts;
  for (const nlohmann::json& checkpoint : report.at("checkpoints"))
    verdicts.push_back(checkpoint.at("path").get<std::string>() + " " + checkpoint.at("verdict").get<std::string>());
  EXPECT_THAT(verdicts, ElementsAre(lone + " healthy", model + " healthy", step + " repaired"));
}

TEST_F(TrainingOutput, NestedStepsAreRepairedAndRestoredOnlyWhenAsked) {
  start_from("healthy/sharded");
  add_step("1", "files/trailing-bytes");
  add_step("2", "layout/missing-index");
  const auto before = snapshot(model);
  expect_refusal();
  EXPECT_THAT(check({"--fix"}).out, HasSubstr("only with --recursive"));

  expect_repair({"--recursive"});
  EXPECT_EQ(outline(), "healthy healthy healthy");
  EXPECT_THAT(run_tool({"undo", model}).err, HasSubstr("--recursive"));
  EXPECT_EQ(run_tool({"undo", model, "--recursive"}).status, 0);
  EXPECT_TRUE(snapshot(model) == before);
}

TEST_F(TrainingOutput, AStepThatIsAlsoNamedIsRepairedAndReportedOnce) {
  start_from("healthy/sharded");
  EXPECT_EQ(outline({add_step("1", "files/trailing-bytes"), "--fix"}), "healthy repaired error[trailing-bytes]");
}

class CacheSnapshot : public FolderTest {
 protected:
  // Lays a fixture out as huggingface_hub does: links to blobs that are named by their SHA-256.
  void download(const std::string& fixture) {
    model = workspace.path("models--org--net/snapshots/" + std::string(40, 'a'));
    std::filesystem::create_directories(model);
    for (const auto& [name, bytes] : snapshot(fixture_path(fixture + "/model"))) {
      Sha256 digest;
      digest.add(bytes);
      const std::string blob = "../../blobs/" + digest.finish();
      put(blob, bytes);
      std::filesystem::create_symlink(blob, in_model(name));
    }
  }
};

TEST_F(CacheSnapshot, DeepComparesEachBlobWithItsName) {
  download("healthy/sharded");
  EXPECT_EQ(outline({"--deep"}), "healthy");

  const std::string blob = resolved_path(in_model("model-00002-of-00003.safetensors"));
  std::string bytes = read_whole_file(blob);
  bytes[bytes.size() - 2] ^= 1;
  put_file(blob, bytes);
  EXPECT_EQ(outline(), "healthy");
  EXPECT_EQ(outline({"--deep"}), "damaged error[checksum-mismatch]");
}

TEST_F(CacheSnapshot, IsRepairedOnlyIntoAnotherFolder) {
  download("pickle/sharded");
  const auto before = snapshot(workspace.path("models--org--net"));
  EXPECT_THAT(run_tool({model}).out, HasSubstr("net-fixed\n"));
  EXPECT_EQ(check({"--fix"}).status, 2);

  const std::string output = workspace.path("out");
  expect_repair({"--output", output});
  EXPECT_EQ(load_saved(output), load_saved(fixture_path("pickle/sharded/want")));
  EXPECT_EQ(link_status_of(output + "/config.json").type, FileType::regular);
  EXPECT_TRUE(snapshot(workspace.path("models--org--net")) == before);
}

}  // namespace
}  // namespace ckpt_doctor::testing
