#include <set>

#include "cases/commands/dcp_save.hpp"
#include "support/folder_test.hpp"
#include "support/lora_test.hpp"

namespace ckpt_doctor::testing {
namespace {

class ReleaseTest : public FolderTest {
 protected:
  [[nodiscard]] Result release(Strings flags) const {
    std::filesystem::remove_all(copy);
    flags.insert(flags.begin(), {"check", model, "--fix", "--output", copy});
    return run_tool(flags);
  }
  void expect_release(const Strings& flags) const {
    const Result result = release(flags);
    ASSERT_EQ(result.status, 0) << result.out << result.err;
  }
  void expect_nothing_written(const Strings& flags, int status, const std::string& why) const {
    const Result result = release(flags);
    EXPECT_EQ(result.status, status);
    EXPECT_THAT(result.out + result.err, HasSubstr(why));
    EXPECT_FALSE(status_of(copy).exists());
  }
  [[nodiscard]] nlohmann::json copied_json(const std::string& name) const {
    return nlohmann::json::parse(read_whole_file(join_path(copy, name)));
  }
  static StateDict all_as(DType dtype, StateDict tensors) {
    for (auto& [name, array] : tensors) array = cast_to(dtype, array);
    return tensors;
  }

  std::string copy = workspace.path("copy");
};

TEST_F(ReleaseTest, ASoundModelIsCastAndShardedAndItsConfigFollows) {
  start_from("healthy/sharded");
  const auto before = snapshot(model);
  expect_release({"--dtype", "float32", "--max-shard-size", "1.5KB"});
  EXPECT_EQ(load_saved(copy), all_as(DType::f32, llama()));
  EXPECT_EQ(copied_json("config.json").at("dtype"), "float32");
  EXPECT_GT(saved_files(copy).size(), 3U);
  for (const std::string& path : saved_files(copy)) EXPECT_LE(status_of(path).size, 1500U);
  EXPECT_TRUE(snapshot(model) == before);

  expect_release({"--max-shard-size", "1GiB"});
  EXPECT_EQ(load_safetensors(copy + "/model.safetensors"), llama());
  EXPECT_FALSE(status_of(copy + "/model.safetensors.index.json").exists());
}

TEST_F(ReleaseTest, RankFilesAreShardedInACopyOrInPlace) {
  start_from("distributed/dcp-3rank-tied-bf16");
  const StateDict wanted = load_saved(fixture_path("distributed/dcp-3rank-tied-bf16/want"));
  expect_release({"--dtype", "float32", "--max-shard-size", "4KB"});
  EXPECT_EQ(load_saved(copy), wanted);
  EXPECT_GT(saved_files(copy).size(), 1U);
  expect_repair({"--dtype", "float32", "--max-shard-size", "4KB"});
  EXPECT_EQ(load_saved(model), wanted);
  EXPECT_GT(saved_files(model).size(), 1U);
}

TEST_F(ReleaseTest, RebuiltWeightsLoseTheNameOfTheAttributeThatHeldThem) {
  for (const char* attribute : {"model.", "net.", "model.model.", "policy.model."}) {
    std::filesystem::remove_all(model);
    put_llama_config();
    set_config(R"({"transformers_version": "5.27.1"})");
    DcpSave(2).add(prefixed(attribute, llama())).write(model);
    expect_release({});
    EXPECT_EQ(load_saved(copy), llama()) << attribute;
  }
}

TEST_F(ReleaseTest, AMergeIsSharded) {
  const Result result = run_tool({"merge", fixture_path("healthy/adapter/model"), "--output", copy, "--base",
                                  fixture_path("healthy/sharded/model"), "--max-shard-size", "1KB"});
  ASSERT_EQ(result.status, 0) << result.out << result.err;
  for (const std::string& path : saved_files(copy)) EXPECT_LE(status_of(path).size, 1000U);
}

TEST_F(ReleaseTest, AValueThatWouldBecomeInfiniteStopsTheCast) {
  put_llama_config();
  for (const Array& large : {Array{DType::f32, {8}, raw_bytes(std::vector<float>(8, 7e4F))},
                             Array{DType::f64, {8}, raw_bytes(std::vector<double>(8, 1e300))}}) {
    put("model.safetensors", safetensors_of(merged(llama(), {{"model.norm.weight", large}})));
    expect_nothing_written({"--dtype", "float16"}, 1, "error[cast-overflow]");
  }
}

TEST_F(ReleaseTest, QuantizedWeightsKeepTheirBytesAndStayWithTheirScales) {
  for (const char* fixture :
       {"awq", "compressed-int4", "fp4-in-bfloat16", "fp8", "gptq", "int8", "mlx", "mxfp4", "nf4", "nvfp4"}) {
    model = workspace.copy(join_path("quantized", fixture), fixture);
    expect_release({"--dtype", "float32", "--max-shard-size", "1"});
    const StateDict found = load_saved(copy);
    for (const auto& [name, array] : load_saved(model)) {
      if (has(name, "norm")) {
        EXPECT_EQ(found.at(name).dtype, DType::f32) << fixture;
      } else if (has(name, "down_proj") && !name.ends_with("bias")) {
        EXPECT_EQ(found.at(name), array) << fixture << " " << name;
      }
    }
    std::set<std::string> homes;
    for (const auto& [name, file] :
         copied_json("model.safetensors.index.json").at("weight_map").get<std::map<std::string, std::string>>()) {
      if (has(name, "layers.0.") && has(name, "down_proj")) homes.insert(file);
    }
    EXPECT_EQ(homes.size(), 1U) << fixture;
  }
}

TEST_F(ReleaseTest, TheClassKeepsSomeTensorsInFloat32) {
  start_from("model/trained-apart-where-the-flag-scales");
  expect_release({"--dtype", "float16", "--unsafe-fixes"});
  for (const auto& [name, array] : load_saved(copy))
    EXPECT_EQ(array.dtype, has(name, ".wo.") ? DType::f32 : DType::f16) << name;
}

TEST_F(ReleaseTest, OnlyFloatsOfSixteenBitsOrMoreAreCast) {
  start_from("pickle/every-dtype");
  expect_release({"--dtype", "float32"});
  const StateDict found = load_saved(copy);
  for (const auto& [name, array] : load_saved(fixture_path("pickle/every-dtype/want"))) {
    if (is_plain_float(array.dtype)) {
      EXPECT_EQ(found.at(name).dtype, DType::f32) << name;
    } else {
      EXPECT_EQ(found.at(name), array) << name;
    }
  }
}

TEST_F(ReleaseTest, OtherFormsOfTheWeightsDoNotKeepTheOldDtype) {
  start_from("healthy/sharded");
  put("pytorch_model.bin", torch_file_of(llama()));
  expect_release({"--dtype", "float32"});
  EXPECT_FALSE(status_of(copy + "/pytorch_model.bin").exists());
}

TEST_F(ReleaseTest, ALoneFileBecomesAFolder) {
  put_llama_config();
  put("last.pt", torch_file_of(llama()));
  model = in_model("last.pt");
  expect_release({"--dtype", "float32", "--max-shard-size", "2KB"});
  EXPECT_EQ(load_saved(copy), all_as(DType::f32, llama()));
  EXPECT_EQ(copied_json("config.json").at("dtype"), "float32");
}

TEST_F(ReleaseTest, WhatCannotBeObeyedIsRefused) {
  start_from("healthy/sharded");
  for (const char* size : {"0", "5XB", "-1", "1.5", "GB", "99999999999TB"})
    expect_nothing_written({fmt::format("--max-shard-size={}", size)}, 2, "takes a size");
  EXPECT_THAT(outline({"--fix", "--max-shard-size", "1KB"}), HasSubstr("only with --output"));
  model = workspace.copy("healthy/adapter", "adapter");
  expect_nothing_written({"--max-shard-size", "100"}, 2, "PEFT reads no shards");
  model = workspace.path("unnamed");
  put("last.pt", torch_file_of(llama()));
  expect_nothing_written({"--dtype", "float16"}, 2, "name that file");
  model = workspace.copy("healthy/gguf-only", "gguf");
  expect_nothing_written({"--dtype", "float16"}, 2, "--dtype does not apply");
}

class Completing : public ReleaseTest {
 protected:
  void SetUp() override { put("model.safetensors", safetensors_of(tuned)); }
  [[nodiscard]] std::string text_in(const std::string& folder, const char* name) const {
    return read_whole_file(join_path(folder, name));
  }

  std::string base = workspace.copy("text/chat-model-saved-by-4", "base");
  StateDict tuned = retrained(load_saved(base));
};

TEST_F(Completing, BareWeightsGetEverythingElseEvenFromABaseWithoutWeights) {
  const auto of_base = snapshot(base);
  std::filesystem::remove(base + "/model.safetensors");
  expect_release({"--base", base});
  EXPECT_EQ(load_saved(copy), tuned);
  auto copied = snapshot(copy);
  copied["model.safetensors"] = of_base.at("model.safetensors");
  EXPECT_TRUE(copied == of_base);
}

TEST_F(Completing, TheConfigStatesTheDtypeOfTheSave) {
  put("model.safetensors", safetensors_of(all_as(DType::f16, tuned)));
  expect_release({"--base", base});
  EXPECT_EQ(copied_json("config.json").at("dtype"), "float16");
}

TEST_F(Completing, WhatTheSaveHasStays) {
  put("config.json", text_in(base, "config.json"));
  set_config(R"({"use_cache": false})");
  const std::string own = "{# own #}" + text_in(base, "chat_template.jinja");
  put("chat_template.jinja", own);
  expect_release({"--base", base});
  EXPECT_EQ(text_in(copy, "config.json"), text_in(model, "config.json"));
  EXPECT_EQ(text_in(copy, "chat_template.jinja"), own);
  EXPECT_EQ(text_in(copy, "tokenizer.json"), text_in(base, "tokenizer.json"));
}

TEST_F(Completing, AConfigThatDoesNotFitIsRefused) {
  const std::string config = text_in(base, "config.json");
  for (const char* change :
       {R"({"num_hidden_layers": 0})", R"({"num_hidden_layers": 9})", R"({"intermediate_size": 99})",
        R"({"hidden_size": 64, "intermediate_size": 512, "vocab_size": 4096})"}) {
    nlohmann::json changed = nlohmann::json::parse(config);
    changed.update(nlohmann::json::parse(change));
    put_file(base + "/config.json", changed.dump());
    expect_nothing_written({"--base", base}, 2, "cannot complete");
  }
}

TEST_F(Completing, ATokenizerThatDoesNotFitIsRefused) {
  put_llama();
  expect_nothing_written({"--base", base}, 2, "with its tokenizer");
  set_config(R"({"model_type": "mistral", "architectures": ["MistralForCausalLM"]})");
  expect_nothing_written({"--base", base}, 2, "its model_type is");
}

}  // namespace
}  // namespace ckpt_doctor::testing
