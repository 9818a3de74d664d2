// Damage within the files that only a resumed run reads.
#include "support/folder_test.hpp"

namespace ckpt_doctor::testing {
namespace {

class StateFiles : public FolderTest {
 protected:
  void SetUp() override { start_from("healthy/trainer-checkpoint"); }

  // What the chunks hold does not matter here.
  void save_as_fsdp() const {
    remove("optimizer.pt");
    for (const char* name : {"optimizer_0", "pytorch_model_fsdp_0"})
      std::filesystem::copy(fixture_path("distributed/dcp-3rank-tied-bf16/model/pytorch_model_fsdp_0"), in_model(name));
    std::filesystem::copy(fixture_path("distributed/dcp-3rank-tied-bf16/model/config.json"), in_model("config.json"),
                          std::filesystem::copy_options::overwrite_existing);
    remove("model.safetensors");
    expect_repair();
  }

  [[nodiscard]] std::string deep_outline() const {
    return outline({"--deep", "--ignore", "unsupported-pickle-global"});
  }
};

TEST_F(StateFiles, EachPartOfAnFsdpSaveMustBeThereAndWhole) {
  save_as_fsdp();
  ASSERT_EQ(deep_outline(), "healthy");
  for (const std::string folder : {"optimizer_0", "pytorch_model_fsdp_0"}) {
    const std::string name = folder + "/__1_0.distcp";
    const std::string sound = read_whole_file(in_model(name));
    flip_value_in(name, "/data/0FB");
    EXPECT_EQ(run_tool({model, "--strict"}).status, 0);
    EXPECT_EQ(deep_outline(), "healthy warning[checksum-mismatch]") << folder;
    put(name, sound.substr(0, sound.size() - 1));
    EXPECT_THAT(run_tool({model}).out, AllOf(HasSubstr(name + " ends "), HasSubstr("resuming raises")));
    remove(name);
    EXPECT_THAT(run_tool({model}).out, HasSubstr(name + " is absent, so resuming raises"));
    put(name, sound);
  }
}

TEST_F(StateFiles, AnOptimizersFolderMayNotBeEmpty) {
  save_as_fsdp();
  remove("optimizer_0");
  std::filesystem::create_directory(in_model("optimizer_0"));
  EXPECT_THAT(run_tool({model}).out, HasSubstr("optimizer_0/.metadata is absent, so resuming raises"));
}

TEST_F(StateFiles, TheArgumentsAreNoPartOfTheState) {
  flip_value_in("optimizer.pt", "/data/0FB");
  EXPECT_EQ(deep_outline(), "healthy warning[checksum-mismatch]");
  std::filesystem::copy(in_model("optimizer.pt"), in_model("training_args.bin"),
                        std::filesystem::copy_options::overwrite_existing);
  put("optimizer.pt", torch_file_of(llama()));
  EXPECT_EQ(deep_outline(), "healthy");
}

TEST_F(StateFiles, AStorageWhoseNameIsDamagedIsLost) {
  std::string bytes = read_whole_file(in_model("optimizer.pt"));
  bytes.at(bytes.rfind("/data/1PK") + 1) = 'x';
  put("optimizer.pt", bytes);
  EXPECT_THAT(run_tool({model}).out, HasSubstr("warning[malformed-file]: optimizer.pt lacks the storage 1"));
}

}  // namespace
}  // namespace ckpt_doctor::testing
