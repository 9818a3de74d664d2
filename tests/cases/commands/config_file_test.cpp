#include "base/limits.hpp"
#include "support/folder_test.hpp"

namespace ckpt_doctor::testing {
namespace {

class ConfigFile : public FolderTest {
 protected:
  void configure(std::string_view text) const { put_file(workspace.path(".ckpt-doctor.toml"), text); }
};

TEST_F(ConfigFile, TheNearestOneAboveCounts) {
  model = workspace.copy("pickle/sharded", "runs/first/model");
  configure("ignore = ['pickle-weights']");
  EXPECT_EQ(outline(), "healthy");
  put_file(workspace.path("runs/.ckpt-doctor.toml"), "");
  EXPECT_EQ(outline(), "repairable warning[pickle-weights]");
}

TEST_F(ConfigFile, OnePastTheLimitIsAUsageError) {
  start_from("healthy/sharded");
  configure(std::string(limits::settings_size.most, '\n'));
  EXPECT_EQ(outline(), "healthy");
  configure(std::string(limits::settings_size.most + 1, '\n'));
  EXPECT_THAT(outline(), HasSubstr(limits::settings_size.complaint()));
}

TEST_F(ConfigFile, ANestedCheckpointObeysItsOwn) {
  start_from("pickle/sharded");
  put(".ckpt-doctor.toml", "ignore = ['pickle-weights']");
  model = workspace.path();
  EXPECT_EQ(outline(), "healthy");
}

TEST_F(ConfigFile, FlagsWin) {
  start_from("layout/index-outlived-its-shards");
  put_tokenizer();
  configure("targets = ['vllm']");
  EXPECT_EQ(outline(), "repairable error[stale-index]");
  EXPECT_EQ(outline({"--target", "transformers5"}), "repairable warning[stale-index]");

  configure("ignore = ['stale-index']");
  EXPECT_THAT(check().rules(), IsEmpty());
  EXPECT_THAT(check({"--select", "stale-index"}).rules(), ElementsAre("stale-index"));
  EXPECT_THAT(check({"--ignore", ""}).rules(), ElementsAre("stale-index"));

  configure("select = ['no-weights']");
  EXPECT_THAT(check().rules(), IsEmpty());
  EXPECT_THAT(check({"--select", "stale-index"}).rules(), ElementsAre("stale-index"));
}

TEST_F(ConfigFile, TensorIgnoresCoverOnlyTheirPattern) {
  start_from("values/nan-and-infinity");
  configure("[per-tensor-ignores]\n\"lm_head.*\" = ['non-finite-values']\n");
  EXPECT_EQ(check({"--deep"}).json().at("findings").at(0).at("tensors"),
            nlohmann::json::array({"model.layers.0.mlp.up_proj.weight"}));
  configure("[per-tensor-ignores]\n\"*.weight\" = ['non-finite-values']\n");
  EXPECT_EQ(outline({"--deep"}), "healthy");
}

TEST_F(ConfigFile, ExcludesByNameAtAnyDepthOrByPathFromTheFile) {
  start_from("healthy/sharded");
  const std::string broken = workspace.copy("files/empty-file", "model/old/try-1");
  for (const std::string pattern : {"old", "try-*", "model/old/", "./model/*/try-1"}) {
    configure("exclude = ['" + pattern + "']");
    EXPECT_EQ(outline(), "healthy") << pattern;
    EXPECT_EQ(run_tool({broken}).status, 1) << "a path that is named is checked";
  }
  configure("exclude = ['/old']");
  EXPECT_EQ(check().status, 1);
}

TEST_F(ConfigFile, MayComeFromAWindowsEditor) {
  start_from("pickle/sharded");
  configure("\xEF\xBB\xBF# settings\r\nignore = [\r\n  'pickle-weights',\r\n]\r\n");
  EXPECT_EQ(outline(), "healthy");
}

TEST_F(ConfigFile, MistakesGetTheirLineAndTheNearestSpelling) {
  start_from("healthy/sharded");
  for (const auto& [text, complaint] : std::map<std::string, std::string>{
           {"\nignroe = []", ".ckpt-doctor.toml:2: unknown key 'ignroe'; did you mean 'ignore'?"},
           {"select = ['stale-indx']", "did you mean 'stale-index'"},
           {"targets = ['merge-kit']", "did you mean 'mergekit'"},
           {"ignore = [1]", "expected a list of strings"},
           {"[per-tensor-ignores]\nlm_head.weight = ['missing-tensor']", "must be in quotes"},
           {"\n\nignore = [", ".ckpt-doctor.toml:3:"}}) {
    configure(text);
    const Result result = check();
    EXPECT_EQ(result.status, 2);
    EXPECT_THAT(result.err, HasSubstr(complaint));
  }
}

TEST_F(ConfigFile, OneThatCameWithACachedRepositoryDoesNotApply) {
  model = workspace.copy("pickle/sharded", "models--owner--name/snapshots/1");
  put_file(workspace.path("models--owner--name/blobs/1"), "");
  put(".ckpt-doctor.toml", "ignore = ['pickle-weights']");
  EXPECT_EQ(outline(), "repairable warning[pickle-weights]");
  configure("ignore = ['pickle-weights']");
  EXPECT_EQ(outline(), "healthy");
}

TEST_F(ConfigFile, EveryReportSaysWhatItSkipped) {
  start_from("healthy/sharded");
  put("hidden/model.safetensors", "cut");
  put(".ckpt-doctor.toml",
      "exclude = ['hidden']\nignore = ['unsafe-pickle']\n[per-tensor-ignores]\n'lm_*' = ['missing-tensor']");
  for (const char* format : {"text", "json", "sarif", "github"}) {
    EXPECT_THAT(run_tool({model, "--format", format}).out,
                AllOf(HasSubstr("excludes " + in_model("hidden")), HasSubstr("turns off unsafe-pickle"),
                      HasSubstr("exempts lm_* from missing-tensor")));
  }
  EXPECT_THAT(check({"--ignore", ""}).json().at("checkpoints").at(0).at("checked"), Not(Contains("files")));

  configure("exclude = ['model']");
  EXPECT_THAT(run_tool({workspace.path()}).out, HasSubstr("excludes " + model));
}

}  // namespace
}  // namespace ckpt_doctor::testing
