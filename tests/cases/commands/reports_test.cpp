#include <sstream>

#include "base/unicode.hpp"
#include "support/folder_test.hpp"
#include "write/disk.hpp"

namespace ckpt_doctor::testing {
namespace {

class Reports : public FolderTest {
 protected:
  [[nodiscard]] Result report(const std::string& format) const { return run_tool({model, "--format", format}); }

  [[nodiscard]] std::string on_terminal(const std::map<std::string, std::string>& variables) const {
    std::stringstream text;
    Disk disk;
    Environment environment{text, text, text, {.now_ns = 0, .disk = &disk}, true, true};
    environment.runtime.variable = [&](const char* name) { return variables.contains(name) ? variables.at(name) : ""; };
    run({model}, environment);
    return text.str();
  }
};

TEST_F(Reports, JsonKeepsItsPromisedFields) {
  start_from("layout/stray-from-accelerate");
  const nlohmann::json fields = check({"--fix"}).json().flatten();
  const nlohmann::json promised{{"/version", 1},
                                {"/checkpoints/0/path", model},
                                {"/checkpoints/0/verdict", "repaired"},
                                {"/checkpoints/0/written/0", "model.safetensors.index.json"},
                                {"/checkpoints/0/removed/0", "model.safetensors"},
                                {"/findings/0/rule", "stray-single-file"},
                                {"/findings/0/severity", "error"},
                                {"/findings/0/checkpoint", model},
                                {"/findings/0/file", "model.safetensors"},
                                {"/findings/0/tensors", nullptr},
                                {"/findings/0/message", "model.safetensors hides the 2 shards beside it"},
                                {"/findings/0/help", ""},
                                {"/findings/0/fix/safety", "safe"},
                                {"/findings/0/fix/summary", "move model.safetensors to the backup folder"},
                                {"/findings/0/fix/applied", true}};
  for (const auto& field : promised.items()) EXPECT_EQ(fields.at(field.key()), field.value()) << field.key();
}

TEST_F(Reports, SarifDeclaresItsRulesAndEncodesLocations) {
  model = workspace.copy("files/trailing-bytes", "my model#1");
  const Result result = report("sarif");
  EXPECT_EQ(result.status, 1);
  const nlohmann::json log = result.json();
  const nlohmann::json fields = log.at("runs").at(0).flatten();
  EXPECT_EQ(log.at("version"), "2.1.0");
  EXPECT_EQ(fields.at("/results/0/ruleId"), "trailing-bytes");
  EXPECT_EQ(fields.at("/results/0/level"), "error");
  EXPECT_THAT(fields.at("/results/0/locations/0/physicalLocation/artifactLocation/uri").get<std::string>(),
              ::testing::EndsWith("/my%20model%231/model.safetensors"));
  EXPECT_THAT(result.out, HasSubstr(R"("id": "trailing-bytes")"));
  EXPECT_TRUE(run_tool({model, "--fix", "--format", "sarif", "--ignore", "missing-file"})
                  .json()
                  .at("runs")
                  .at(0)
                  .at("results")
                  .empty());
}

TEST_F(Reports, GithubGetsOneAnnotationForEachFinding) {
  model = workspace.copy("model/unknown-class-with-gap", "a,b:c");
  EXPECT_THAT(report("github").out,
              ::testing::MatchesRegex("::warning file=[^,\n]*a%2Cb%3Ac/[^,\n]*,title=missing-tensor::[^\n]*\n"
                                      "::notice file=[^,\n]*,title=unknown-architecture::[^\n]*\n"
                                      "::notice file=[^,\n]*,title=missing-file::[^\n]*\n"));
}

TEST_F(Reports, NamesFromFilesCannotSteerATerminalOrForgeALine) {
  const std::string right_to_left_override{'\xE2', '\x80', '\xAE'};
  const std::string hostile = "x\x1B[2J\r\n::error::forged\xC2\x9B" + right_to_left_override;
  model = workspace.path(hostile + "\xFF");
  put_llama_config();
  StateDict tensors = llama();
  tensors[hostile] = tensors.at("lm_head.weight");
  put("model.safetensors", safetensors_of(tensors));
  put(hostile + "\xFE.onnx", "ONNX");

  const std::vector<Strings> commands{{model},
                                      {model, "--format", "github"},
                                      {model, "--format", "json"},
                                      {model, "--format", "sarif"},
                                      {"inspect", model},
                                      {"inspect", model, "--format", "json"},
                                      {"diff", model, fixture_path("healthy/sharded/model")},
                                      {"diff", model, fixture_path("healthy/sharded/model"), "--format", "json"},
                                      {"undo", model},
                                      {"clean", model}};
  for (const Strings& command : commands) {
    SCOPED_TRACE(printable(join(command, " ")));
    const Result result = run_tool(command);
    const std::string text = result.out + result.err;
    EXPECT_THAT(text, HasSubstr("forged"));
    EXPECT_TRUE(is_utf8(text));
    EXPECT_EQ(nlohmann::json::accept(result.out), is_one_of(command.back(), {"json", "sarif"}));
    for (const char* raw : {"\x1B", "\r", "\n::error::", "\xC2\x9B", right_to_left_override.c_str()})
      EXPECT_FALSE(has(text, raw));
  }
  EXPECT_EQ(check().json().at("findings").at(0).at("tensors").at(0), hostile);
}

TEST_F(Reports, ASuggestedCommandIsQuotedForTheShell) {
  model = workspace.copy("files/trailing-bytes", "a b;c");
  EXPECT_THAT(report("text").out, HasSubstr("Run: ckpt-doctor check '" + model + "' --fix\n"));
}

TEST_F(Reports, NoHelpSuggestsLoadingAPickleThatRunsCode) {
  start_from("pickle/code-in-weights");
  EXPECT_THAT(report("text").out, AllOf(HasSubstr("do not load it"), Not(HasSubstr("load it in Python"))));
}

TEST_F(Reports, ColourIsOnlyForATerminalThatWantsIt) {
  start_from("files/trailing-bytes");
  const std::string plain = report("text").out;
  EXPECT_THAT(plain, Not(HasSubstr("\x1B")));
  EXPECT_THAT(on_terminal({}), HasSubstr("\x1B[1;31merror[trailing-bytes]"));
  EXPECT_EQ(on_terminal({{"NO_COLOR", "1"}}), plain);
  EXPECT_EQ(on_terminal({{"TERM", "dumb"}}), plain);
}

}  // namespace
}  // namespace ckpt_doctor::testing
