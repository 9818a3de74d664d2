#include <filesystem>
#include <sstream>

#include "base/unicode.hpp"
#include "base/wording.hpp"
#include "source/process.hpp"
#include "support/folder_test.hpp"

namespace ckpt_doctor::testing {
namespace {

class Advice : public FolderTest {
 protected:
  void put_cut_model(const std::string& name = "model.safetensors") const {
    put(name, safetensors_of(llama()).substr(0, 3000));
  }

  [[nodiscard]] std::string report_at(std::int64_t now_ns) const {
    std::istringstream in;
    std::ostringstream out;
    Environment environment{in, out, out, {.now_ns = now_ns}};
    run({model}, environment);
    return out.str();
  }
};

TEST_F(Advice, DamageThatIsMinutesOldMayBeASaveInProgress) {
  put_llama_config();
  put_cut_model();
  constexpr std::int64_t minute = 60'000'000'000;
  const std::int64_t written = status_of(in_model("model.safetensors")).modified_ns;
  EXPECT_THAT(report_at(written + minute), HasSubstr("may be in progress"));
  EXPECT_THAT(report_at(written + 60 * minute), Not(HasSubstr("may be in progress")));
}

TEST_F(Advice, APipelinesOwnFaultDoesNotHideAComponents) {
  put("unet/config.json", R"({"_class_name": "UNet2DModel"})");
  put("model_index.json", "\xEF\xBB\xBF{\"_class_name\": \"ToyPipeline\", \"unet\": [\"diffusers\", \"UNet2DModel\"]}");
  put_cut_model("unet/diffusion_pytorch_model.safetensors");
  EXPECT_EQ(outline(), "damaged damaged error[invalid-json] error[truncated-file]");
  EXPECT_THAT(run_tool({model}).out, AllOf(HasSubstr("in: unet"), HasSubstr("1 subfolder: damaged")));
  EXPECT_EQ(check({"--fix"}).json().at("checkpoints").at(0).at("verdict"), "damaged");
}

TEST_F(Advice, TheCauseOfDamageIsAnErrorWithoutAFix) {
  put_llama_config();
  put("generation_config.json", "\xEF\xBB\xBF{}");
  put("model.safetensors", safetensors_of({*llama().begin()}));
  EXPECT_THAT(run_tool({model}).out, HasSubstr("explain missing-tensor\n"));
}

TEST_F(Advice, AnUploadOfAComponentGoesToItsPlaceInTheRepository) {
  put("model_index.json", R"({"text_encoder": ["transformers", "LlamaForCausalLM"]})");
  for (const std::string& named : {model, in_model("text_encoder")}) {
    std::filesystem::remove_all(in_model("text_encoder"));
    const std::string folder = workspace.copy("pickle/sharded", "model/text_encoder");
    EXPECT_THAT(run_tool({named, "--fix"}).out,
                HasSubstr("  ckpt-doctor check " + folder + " --upload-to hf://OWNER/NAME/text_encoder\n"));
  }
}

TEST_F(Advice, APrintedPathComesBackFromTheShell) {
  for (const std::string path :
       {"a b'c", "tab\there\nand 'there'", "\xFF\x1b[0m", "::error::x", "##[error]", "=ls", "~", "caf\xC3\xA9"}) {
    const std::string result = workspace.path("result");
    ASSERT_EQ(run_program({"bash", "-c", printable("printf %s " + shell_path(path))}, {.output = result}), 0);
    EXPECT_EQ(read_whole_file(result), path);
  }
  EXPECT_EQ(shell_path("-x"), "./-x");
}

TEST_F(Advice, NoNameFromAFileBecomesACommandToACiRunner) {
  put_llama_config();
  for (const char* name : {"::error::forged", "\xC2\xA0::error::forged", "a ##[error]forged"}) {
    put("model.safetensors", safetensors_of(merged(llama(), {{name, Dice(0).floats({2})}})));
    for (const char* command : {"check", "inspect"}) {
      const std::string report = run_tool({command, model}).out;
      EXPECT_THAT(report, AllOf(HasSubstr("forged"), Not(HasSubstr("::error")), Not(HasSubstr("##["))));
    }
  }
}

TEST_F(Advice, BracketsInATensorPatternAreASetOrThemselves) {
  put_llama_config();
  put(".ckpt-doctor.toml", "[per-tensor-ignores]\n\"heads.[0-3].*\" = \"unexpected-tensor\"\n");
  for (const std::string name : {"heads.2.weight", "heads.[0-3].weight", "heads.4.weight"}) {
    put("model.safetensors", safetensors_of(merged(llama(), {{name, Dice(0).floats({2})}})));
    EXPECT_EQ(outline(), name == "heads.4.weight" ? "healthy warning[unexpected-tensor]" : "healthy") << name;
  }
}

TEST_F(Advice, OnlyTensorsWithoutAProvenDuplicateAreNamedAsLeftBehind) {
  put_llama_config();
  put_in_shards(llama());
  StateDict older =
      merged(llama(), {{"copy.weight", llama().at("lm_head.weight")}, {"own.weight", Dice(0).floats({3})}});
  older.at("model.norm.weight").bytes[0] ^= 1;
  put("model.safetensors", safetensors_of(older));
  const Strings flags{model, "--fix", "--keep", "model.safetensors.index.json"};
  EXPECT_EQ(check({"--fix", "--keep", flags[3], "--dry-run"}).json().at("checkpoints").at(0).at("left_behind"),
            R"([{"file": "model.safetensors", "names": ["model.norm.weight", "own.weight"]}])"_json);
  EXPECT_THAT(run_tool(flags).out, HasSubstr("Left behind in model.safetensors: model.norm.weight and own.weight.\n"));
}

}  // namespace
}  // namespace ckpt_doctor::testing
