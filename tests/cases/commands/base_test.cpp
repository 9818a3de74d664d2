#include "analysis/lora/base_model.hpp"
#include "support/lora_test.hpp"

namespace ckpt_doctor::testing {
namespace {

class AdapterBase : public LoraTest {
 protected:
  [[nodiscard]] nlohmann::json used_base(const Strings& flags = {}) const {
    return check(flags).json().at("checkpoints").at(0).at("base");
  }

  // Makes `model` a whole model.
  void put_model(const StateDict& tensors) {
    std::filesystem::remove(in_model("adapter_model.safetensors"));
    put_llama_config();
    put("model.safetensors", safetensors_of(tensors));
  }

  // The adapter's tensors in a model, under the names that they have in memory.
  [[nodiscard]] StateDict wrapped(const StateDict& weights) const {
    return merged(respelled(weights, "q_proj.", "q_proj.base_layer."),
                  respelled(adapter, ".weight", ".default.weight"));
  }
};

TEST_F(AdapterBase, IsTheNamedFolderOrElseTheConfigsOwn) {
  EXPECT_TRUE(used_base().is_null());
  EXPECT_THAT(check().out, HasSubstr("owner/name is not on this machine"));
  EXPECT_EQ(used_base(with_base), base);
  variables()["HF_HOME"] = workspace.path("home");
  put_file(workspace.path("home/hub/models--owner--name/refs/main"), "abc\n");
  const std::string snapshot = workspace.path("home/hub/models--owner--name/snapshots/abc");
  std::filesystem::create_directories(snapshot);
  EXPECT_THAT(check().out, HasSubstr("does not hold the config and the weights"));
  std::filesystem::copy(base, snapshot);
  EXPECT_EQ(used_base(), snapshot);
  EXPECT_EQ(used_base({"--base", "owner/name"}), snapshot);
  set_adapter(R"({"revision": "../refs/main"})");
  EXPECT_TRUE(used_base().is_null());
  set_adapter(nlohmann::json{{"base_model_name_or_path", base}}.dump());
  EXPECT_THAT(run_tool({model, "-v"}).out,
              AllOf(HasSubstr("layout and base model."), HasSubstr("against the base " + base)));
}

TEST_F(AdapterBase, ThatCannotBeUsedStopsTheRun) {
  EXPECT_THAT(outline({"--base", workspace.path("absent")}), HasSubstr("No such file"));
  std::filesystem::remove(base + "/model-00001-of-00003.safetensors");
  EXPECT_THAT(outline(with_base), HasSubstr("cannot be read whole"));
}

TEST_F(AdapterBase, MustHaveEachModuleInItsShape) {
  const StateDict sound = adapter;
  add_module(query, 8, 16);
  EXPECT_THAT(check(with_base).out, HasSubstr("[2, 16], where the base needs [2, 8]"));
  put_adapter(sound);
  add_module("model.layers.2.self_attn.q_proj", 8, 8);
  EXPECT_THAT(check(with_base).out, HasSubstr("1 module that the base's LlamaForCausalLM lacks"));
  expect_refusal({"--base", base, "--unsafe-fixes"});
  put_adapter(without("layers.1", sound));
  EXPECT_EQ(outline(), "healthy");
  EXPECT_EQ(outline(with_base), "damaged error[base-mismatch]");
}

TEST_F(AdapterBase, NamesAreMovedWhereTheyFit) {
  const StateDict sound = adapter;
  put_adapter(prefixed("language_model.", sound));
  expect_refusal(with_base);
  expect_repair({"--base", base, "--unsafe-fixes"});
  EXPECT_EQ(load_saved(model, "adapter_model"), prefixed("base_model.model.", sound));
}

TEST_F(AdapterBase, AModuleThatVersion5RenamesIsLostThere) {
  set_base_config(R"({"model_type": "gpt_neox", "architectures": ["GPTNeoXForCausalLM"]})");
  StateDict tensors;
  const auto base_model = lora::BaseModel(lora::Release::v4_57, "GPTNeoXForCausalLM",
                                          nlohmann::json::parse(read_whole_file(base + "/config.json")), {});
  for (const lora::Parameter& one : base_model.parameters.all) tensors[one.names.back()] = dice.floats(one.shape);
  put_file(base + "/model.safetensors", safetensors_of(tensors));
  set_adapter(R"({"target_modules": ["embed_out"]})");
  put_adapter({});
  add_module("embed_out", 20, 8);
  EXPECT_EQ(outline(with_base), "healthy warning[base-mismatch]");
  EXPECT_EQ(outline({"--base", base, "--target", "transformers5"}), "damaged error[base-mismatch]");
}

TEST_F(AdapterBase, OfAnUnknownClassIsNoEvidenceAgainstAName) {
  set_base_config(R"({"model_type": "toy", "architectures": ["Toy"]})");
  EXPECT_THAT(run_tool({model, "--base", base, "-v"}).out, HasSubstr("layout and base model."));
  add_module("model.extra.q_proj", 8, 8);
  EXPECT_EQ(outline(with_base), "healthy");
  EXPECT_THAT(merge().err, HasSubstr("not known whether the base has a module model.extra.q_proj"));
}

TEST_F(AdapterBase, NewTokensNeedRowsOnBothSides) {
  put_adapter(merged(adapter, {{"model.embed_tokens.weight", dice.floats({22, 8})}}));
  EXPECT_THAT(check(with_base).out, HasSubstr("no rows of lm_head.weight for 2 new tokens"));
  EXPECT_EQ(merge().status, 1);
  EXPECT_FALSE(status_of(output).exists());
  put_adapter(merged(adapter, {{"lm_head.weight", dice.floats({22, 8})}}));
  EXPECT_EQ(outline(with_base), "healthy warning[base-mismatch]");  // no tokenizer says what they are
}

TEST_F(AdapterBase, AModelThatEqualsItIsFoundAlsoAfterCasts) {
  std::filesystem::remove(in_model("adapter_config.json"));
  StateDict tensors = llama();
  for (auto& [name, array] : tensors) array = cast_to(DType::f32, cast_to(DType::f16, array));
  put_model(tensors);
  EXPECT_EQ(outline(), "healthy");
  EXPECT_EQ(outline(with_base), "damaged error[same-as-base]");
  EXPECT_THAT(run_tool({"diff", model, base}).out, HasSubstr("Equal but for rounding: 21 tensors cast"));
  tensors.at("model.norm.weight").bytes[3] ^= 1;
  put_model(tensors);
  EXPECT_EQ(outline(with_base), "healthy");
  EXPECT_THAT(run_tool({"diff", model, base}).out, HasSubstr("Different: 21 tensors changed"));
}

TEST_F(AdapterBase, ACastOfFloat64IsRoundingButTwoOfThemDiffer) {
  const auto saved = [&](const char* name, DType dtype, const std::string& bytes) {
    put(name, safetensors_of({{"weight", {dtype, {2}, bytes}}}));
    return in_model(name);
  };
  const std::string wide = saved("wide.safetensors", DType::f64, raw_bytes<double>({0.1, -3}));
  const auto diff = [&](DType dtype, const std::string& bytes) {
    return run_tool({"diff", wide, saved("other.safetensors", dtype, bytes)}).out;
  };
  EXPECT_THAT(diff(DType::f32, raw_bytes<float>({0.1F, -3})), HasSubstr("Equal but for rounding"));
  EXPECT_THAT(diff(DType::f32, raw_bytes<float>({0.1001F, -3})), HasSubstr("Different"));
  EXPECT_THAT(diff(DType::f64, raw_bytes<double>({0.1 + 1e-12, -3})), HasSubstr("Different"));
}

TEST_F(AdapterBase, ShowsWhetherAnUnmergedSaveHasItsUpdate) {
  ASSERT_EQ(merge().status, 0);
  const StateDict wanted = load_saved(output);
  const std::string config = read_whole_file(in_model("adapter_config.json"));
  for (const StateDict& weights : {llama(), wanted}) {
    put("adapter_config.json", config);
    put_model(wrapped(weights));
    EXPECT_EQ(outline(), "needs-choice error[unmerged-adapter]");
    expect_repair(with_base);
    EXPECT_EQ(load_saved(model), wanted);
    EXPECT_FALSE(status_of(in_model("adapter_config.json")).exists());
  }
}

TEST_F(AdapterBase, AnUnmergedSaveWithoutItsScaleIsLeftAlone) {
  std::filesystem::remove(in_model("adapter_config.json"));
  put_model(wrapped(llama()));
  EXPECT_EQ(outline(), "damaged error[unmerged-adapter]");
  expect_refusal({"--base", base, "--unsafe-fixes"});
  set_config(R"({"auto_map": {"AutoModelForCausalLM": "owner/name--own.Own"}})");
  EXPECT_THAT(outline(), Not(HasSubstr("unmerged-adapter")));
}

TEST_F(AdapterBase, ShowsForEachModuleWhetherItWasMerged) {
  set_adapter(R"({"target_modules": ["q_proj", "o_proj"]})");
  for (const char* layer : {"0", "1"}) add_module(fmt::format("model.layers.{}.self_attn.o_proj", layer), 8, 8);
  ASSERT_EQ(merge().status, 0);
  const StateDict wanted = load_saved(output);
  const std::string config = read_whole_file(in_model("adapter_config.json"));
  const std::string weight = std::string(query) + ".weight";
  for (const StateDict& weights :
       {merged(wanted, {{weight, llama().at(weight)}}), merged(llama(), {{weight, wanted.at(weight)}})}) {
    put("adapter_config.json", config);
    put_model(wrapped(weights));
    expect_repair(with_base);
    EXPECT_EQ(load_saved(model), wanted);
  }

  // A weight that was trained itself shows nothing, and the others are still not merged twice.
  const StateDict trained = merged(wanted, {{weight, retrained(wanted).at(weight)}});
  put("adapter_config.json", config);
  put_model(wrapped(trained));
  expect_refusal(with_base);
  expect_repair({"--base", base, "--unsafe-fixes"});
  EXPECT_EQ(load_saved(model), trained);
}

TEST_F(AdapterBase, AddingAnUpdateThatRoundingLosesIsUnsafe) {
  set_adapter(R"({"lora_alpha": 0.00005})");
  put_model(wrapped(llama()));
  expect_refusal(with_base);
  EXPECT_THAT(check(with_base).out, HasSubstr("of the update survives rounding"));
}

TEST_F(AdapterBase, ThatIsNotTheRecordedOneIsReported) {
  EXPECT_THAT(merge().out, HasSubstr("The adapter names owner/name as its base"));
  const std::string trained_on = workspace.copy("healthy/sharded", "trained-on");
  set_adapter(nlohmann::json{{"base_model_name_or_path", trained_on}}.dump());
  EXPECT_EQ(outline(with_base), "healthy");
  const std::string shard = trained_on + "/model-00002-of-00003.safetensors";
  put_file(shard, safetensors_of(retrained(load_safetensors(shard))));
  EXPECT_EQ(outline(with_base), "healthy warning[base-mismatch]");

  const Strings cached{"--base", workspace.copy("healthy/sharded", "models--maker--Toy-8B/snapshots/1")};
  for (const auto& [name, outcome] :
       {std::pair("maker/Toy-8B-Instruct", "healthy warning[base-mismatch]"),
        std::pair("mirror/toy-8b-bnb-4bit", "healthy"), std::pair("/data/models/pretrained", "healthy")}) {
    set_adapter(nlohmann::json{{"base_model_name_or_path", name}}.dump());
    EXPECT_EQ(outline(cached), outcome) << name;
  }
}

}  // namespace

}  // namespace ckpt_doctor::testing
