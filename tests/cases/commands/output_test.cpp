#include <filesystem>

#include "support/folder_test.hpp"

namespace ckpt_doctor::testing {
namespace {

class Output : public FolderTest {
 protected:
  std::string output = workspace.path("out");
};

TEST_F(Output, GetsTheRepairAndTheOtherFilesAndLeavesTheSource) {
  start_from("tensors/wrapper-prefix-stacked");
  put("README.md", "a model card");
  const auto before = snapshot(model);
  expect_repair({"--output", output});
  EXPECT_TRUE(snapshot(model) == before);
  EXPECT_EQ(load_saved(output), load_saved(fixture_path("tensors/wrapper-prefix-stacked/want")));
  EXPECT_EQ(read_whole_file(output + "/README.md"), "a model card");
  EXPECT_EQ(run_tool({output, "--strict"}).status, 0);
}

TEST_F(Output, MakesARenameBesideOptimizerStateSafe) {
  start_from("tensors/wrapper-prefix-beside-optimizer");
  expect_repair({"--output", output});
  EXPECT_EQ(load_saved(output), load_saved(fixture_path("tensors/wrapper-prefix-beside-optimizer/want")));
  EXPECT_FALSE(status_of(output + "/optimizer.pt").exists());
}

TEST_F(Output, TurnsALoneTrainingFileIntoSafetensors) {
  for (const std::string extension : {"pt", "pth", "ckpt"}) {
    TorchSave save;
    const std::string root = py::fields({{"state_dict", save.state_dict(llama())}, {"epoch", py::integer(2)}});
    model = workspace.path("last." + extension);
    put_file(model, save.archive(root));
    output = workspace.path(extension);
    EXPECT_THAT(run_tool({model}).out, AllOf(HasSubstr("Run: ckpt-doctor check " + model + " --fix --output "),
                                             ::testing::EndsWith("-fixed\n")));
    expect_repair({"--output", output});
    EXPECT_THAT(list_folder(output), ElementsAre("model.safetensors"));
    EXPECT_EQ(load_saved(output), llama());
  }
}

TEST_F(Output, IsNotCreatedByADryRunOrARefusal) {
  start_from("pickle/sharded");
  EXPECT_EQ(check({"--fix", "--dry-run", "--output", output}).status, 0);
  EXPECT_EQ(run_tool({fixture_path("layout/missing-shard/model"), "--fix", "--output", output}).status, 1);
  EXPECT_FALSE(status_of(output).exists());
}

TEST_F(Output, TheReportDoesNotClaimThatTheSourceChanges) {
  start_from("pickle/sharded");
  EXPECT_THAT(run_tool({model, "--fix", "--dry-run", "--output", output}).out, HasSubstr("Would leave out"));
  EXPECT_THAT(run_tool({model, "--fix", "--output", output}).out, HasSubstr(": repaired into " + output + "."));
}

TEST_F(Output, MayStandBesideALoneFile) {
  put("last.pt", torch_file_of(llama()));
  for (const char* name : {"converted", "deeper/converted"}) {
    EXPECT_EQ(run_tool({in_model("last.pt"), "--fix", "--output", in_model(name)}).status, 0);
    EXPECT_THAT(list_folder(in_model(name)), ElementsAre("model.safetensors"));
  }
}

TEST_F(Output, GetsTheWholeModelWhenOneOfItsFilesIsNamed) {
  start_from("layout/index-lacks-metadata");
  ASSERT_EQ(run_tool({in_model("model.safetensors.index.json"), "--fix", "--output", output}).status, 0);
  expect_repair();
  EXPECT_TRUE(snapshot(output) == snapshot(model));
}

TEST_F(Output, IsNeverInsideTheModel) {
  start_from("pickle/sharded");
  EXPECT_THAT(outline({"--fix", "--output", in_model("inner")}), HasSubstr("lies inside"));
  EXPECT_FALSE(status_of(in_model("inner")).exists());
}

TEST_F(Output, NeverReplacesAFile) {
  start_from("pickle/sharded");
  put_file(output + "/config.json", "mine");
  EXPECT_THAT(outline({"--fix", "--output", output}), HasSubstr("not an empty folder"));
  EXPECT_THAT(snapshot(output), ElementsAre(::testing::Pair("config.json", "mine")));
}

TEST_F(Output, GetsShardsThatAreNamedLikeTrainingState) {
  model = workspace.path("odd");
  put_llama_config();
  put("model_0.safetensors", safetensors_of(llama()));
  put("model.safetensors.index.json", index_of({{"model_0.safetensors", llama()}}));
  for (const std::string& named : {model, in_model("config.json")}) {
    const std::string copy = workspace.path(named == model ? "first" : "second");
    EXPECT_EQ(run_tool({named, "--fix", "--output", copy}).status, 0);
    EXPECT_TRUE(snapshot(copy) == snapshot(model));
  }
}

TEST_F(Output, ALinkedComponentIsCheckedAndRepairedIntoTheCopyOnly) {
  model = workspace.path("pipeline");
  put("model_index.json", R"({"_class_name": "ToyPipeline", "text_encoder": ["transformers", "LlamaForCausalLM"]})");
  const std::string elsewhere = workspace.copy("pickle/sharded", "elsewhere");
  std::filesystem::create_directory_symlink(elsewhere, in_model("text_encoder"));
  std::filesystem::create_directory_symlink(elsewhere, in_model("data"));
  const auto before = snapshot(elsewhere);
  EXPECT_EQ(outline({"--fix"}), "repairable repairable warning[pickle-weights]");

  const Result result = check({"--fix", "--output", workspace.path("copy")});
  EXPECT_EQ(result.status, 0) << result.err;
  EXPECT_THAT(result.out, HasSubstr(R"("data/")"));
  EXPECT_EQ(load_saved(workspace.path("copy/text_encoder")), load_saved(fixture_path("pickle/sharded/want")));
  EXPECT_TRUE(snapshot(elsewhere) == before);
}

TEST_F(Output, GetsOnlyTheModelsOwnFilesAndNamesTheRest) {
  start_from("pickle/sharded");
  set_config(R"({"auto_map": {"AutoConfig": "settings.Own"}})");
  put("settings.py", "from .shared import name");
  for (const char* name : {"shared.py", "LICENSE.txt", "README.md"}) put(name, "");
  put("value_head.safetensors", safetensors_of({{"summary.weight", Dice(1).floats({1, 8})}}));
  put("latents.safetensors", safetensors_of({{"latents", Dice(1).floats({1, 8})}}));
  for (const char* name : {".env", "train.py", "train.jsonl", "wandb/files/config.json"}) put(name, "{}");
  for (const char* name : {"features.pt", "data/train.pt"}) put(name, torch_file_of({}));
  const Result result = check({"--fix", "--recursive", "--output", output});
  ASSERT_EQ(result.status, 0) << result.out << result.err;
  EXPECT_THAT(result.json().at("checkpoints").at(0).at("not_copied").get<Strings>(),
              ElementsAre(".env", "data/", "features.pt", "latents.safetensors", "train.jsonl", "train.py", "wandb/"));
  EXPECT_THAT(list_folder(output),
              ElementsAre("LICENSE.txt", "README.md", "config.json", "generation_config.json",
                          "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors",
                          "model.safetensors.index.json", "settings.py", "shared.py", "value_head.safetensors"));
}

TEST_F(Output, FollowsALinkOutOfTheFolderOnlyToAFileOfAModel) {
  start_from("healthy/sharded");
  const auto link = [&](const std::string& name, const std::string& target) {
    put_file(workspace.path(target), status_of(in_model(name)).exists() ? read_whole_file(in_model(name)) : "secret");
    std::filesystem::remove(in_model(name));
    std::filesystem::create_symlink(workspace.path(target), in_model(name));
  };
  const auto whole = snapshot(model);
  link("config.json", "blobs/" + std::string(40, 'a'));
  link("generation_config.json", "other/generation_config.json");
  link("model-00001-of-00003.safetensors", "store/1");
  link("README.md", "private/README.md");
  link("LICENSE", "private/key");
  EXPECT_THAT(run_tool({model, "--fix", "--output", output}).out, HasSubstr("own files: LICENSE and README.md."));
  EXPECT_TRUE(snapshot(output) == whole);

  link("chat_template.jinja", "private/token");
  EXPECT_THAT(outline({"--fix", "--output", output + "2"}), HasSubstr("private/token, which lies outside the folder"));
  EXPECT_FALSE(status_of(output + "2").exists());
}

TEST_F(Output, WritingNothingIsNeverASuccess) {
  model = workspace.path("cut");
  put_llama_config();
  put("model.safetensors", safetensors_of(llama()).substr(0, 3000));
  const Result result = check({"--fix", "--ignore", "truncated-file", "--output", workspace.path("copy")});
  EXPECT_EQ(result.status, 2);
  EXPECT_THAT(result.err, HasSubstr("nothing was written"));
}

TEST_F(Output, OfALoneFileIsTheWholeModelOrNothing) {
  put_llama_config();
  put("hf_model_0001_0.pt", torch_file_of(without("layers.1", llama())));
  const Result part = run_tool({in_model("hf_model_0001_0.pt"), "--fix", "--output", output});
  EXPECT_EQ(part.status, 1);
  EXPECT_THAT(part.out, HasSubstr("holds only a part of the LlamaForCausalLM"));
  EXPECT_FALSE(status_of(output).exists());

  put("whole.pt", torch_file_of(llama()));
  EXPECT_EQ(run_tool({in_model("whole.pt"), "--fix", "--output", output}).status, 0);
  EXPECT_THAT(list_folder(output), ElementsAre("config.json", "model.safetensors"));
}

TEST_F(Output, AShardIsKnownByItsNumberedNeighbour) {
  const StateDict first = without("layers.1", llama());
  StateDict second = llama();
  for (const auto& [name, array] : first) second.erase(name);
  put("part_1.pt", torch_file_of(merged(first, {{"step_count", Dice(1).floats({1})}})));
  put("part_2.pt", torch_file_of(second));
  const Strings arguments{in_model("part_1.pt"), "--fix", "--output", output};
  EXPECT_THAT(run_tool(arguments).out, HasSubstr("part_2.pt holds no other part of it"));
  EXPECT_FALSE(status_of(output + "/model.safetensors").exists());
  std::filesystem::remove_all(output);
  put_llama_config();
  EXPECT_THAT(run_tool(arguments).out, HasSubstr("holds only a part"));
  EXPECT_THAT(run_tool({model}).out, HasSubstr("the weights are in 2 numbered files"));

  for (const char* step : {"part_1.pt", "part_2.pt"}) put(step, torch_file_of(llama()));
  std::filesystem::remove(in_model("config.json"));
  EXPECT_EQ(run_tool(arguments).status, 0);
  EXPECT_TRUE(status_of(output + "/model.safetensors").exists());
}

TEST_F(Output, GetsThePackagesAndVocabulariesOfTheModelsCode) {
  start_from("healthy/sharded");
  set_config(R"({"auto_map": {"AutoConfig": "own.Own"}})");
  put("own.py",
      "from . import(plain as p)\nfrom .layers.norm import N\nopen('token.txt')\nopen(name_or_path / 'stats.json')");
  put("layers/norm.py", "from ..words import W");
  put("words.py", "VOCAB_FILES_NAMES = {\n  'vocab_file': 'words.dat', 'other': '.env'}");
  for (const char* name : {"plain.py", "layers/__init__.py", "words.dat", "stats.json"}) put(name, "");
  const auto whole = snapshot(model);
  for (const char* name : {"token.txt", ".env", "layers/train.py"}) put(name, "");
  ASSERT_EQ(check({"--fix", "--output", output}).status, 0);
  EXPECT_TRUE(snapshot(output) == whole);
}

TEST_F(Output, GetsTheSubfoldersThatLoadersKnowButNotWhatElseIsInThem) {
  start_from("healthy/sharded");
  for (const char* name : {"alphabet.json", "language_model/attrs.json", "language_model/5gram.arpa", "onnx/model.onnx",
                           "speaker_embeddings/a_fine_prompt.npy", "custom_generate/generate.py",
                           "controlnet_1/config.json", "tokenizer.4.0.0.json"})
    put(name, "{}");
  put("adapter.fra.bin", torch_file_of({}));
  const auto whole = snapshot(model);
  for (const char* name :
       {"onnx/aws_config.json", "onnx/train.py", "LICENSE_KEY.txt", "params.json", "openvino_data.jsonl"})
    put(name, "{}");
  put("samples.safetensors", safetensors_of({{"sample_weights", Dice(1).floats({8})}}));
  put_file(workspace.path("private/openvino_model.xml"), "");
  std::filesystem::create_directory_symlink(workspace.path("private"), in_model("openvino"));
  ASSERT_EQ(check({"--fix", "--output", output}).status, 0);
  EXPECT_TRUE(snapshot(output) == whole);
}

TEST_F(Output, OfALoneFileGetsTheModelsCodeAndLicence) {
  put_llama_config();
  set_config(R"({"auto_map": {"AutoTokenizer": "own.Own"}})");
  put("best.pt", torch_file_of(llama()));
  for (const char* name : {"own.py", "train.py", "LICENSE"}) put(name, "");
  ASSERT_EQ(run_tool({in_model("best.pt"), "--fix", "--output", output}).status, 0);
  EXPECT_THAT(list_folder(output), ElementsAre("LICENSE", "config.json", "model.safetensors", "own.py"));
}

TEST_F(Output, GetsTheSettingsOfAModuleWithItsOwnCode) {
  start_from("healthy/sharded");
  put("modules.json", R"([{"path": "", "type": "sentence_transformers.models.Transformer"},
                          {"path": "1_Scale", "type": "own.Scale"}])");
  for (const char* name : {"own.py", "1_Scale/scale.json"}) put(name, "{}");
  ASSERT_EQ(check({"--fix", "--output", output}).status, 0);
  EXPECT_TRUE(snapshot(output) == snapshot(model));
}

TEST_F(Output, NeverGetsATokenThatTheModelsCodeReads) {
  start_from("healthy/sharded");
  put("modules.json", R"([{"path": "", "type": "sentence_transformers.models.Transformer"},
                          {"path": "1_Scale", "type": "own.Scale"}])");
  put("own.py", "hf_hub_download('a/b', 'stats.json', token=open('hf_token.txt').read())");
  for (const char* name : {"stats.json", "1_Scale/scale.json"}) put(name, "{}");
  const auto whole = snapshot(model);
  for (const char* name : {"hf_token.txt", "1_Scale/token"}) put(name, "secret");
  ASSERT_EQ(check({"--fix", "--output", output}).status, 0);
  EXPECT_TRUE(snapshot(output) == whole);
}

}  // namespace
}  // namespace ckpt_doctor::testing
