// The values of a model against those of its --source.
#include "support/likeness_test.hpp"

namespace ckpt_doctor::testing {
namespace {

using SourceValues = LikenessTest;

TEST_F(SourceValues, HonestCastsAndConversionsPass) {
  for (const Strings& flags : {Strings{}, with_base, Strings{"--deep", "--base", base}}) {
    for (const DType dtype : {DType::f32, DType::f16, DType::bf16}) {
      trained.save(model, dtype);
      EXPECT_THAT(faults(flags), IsEmpty());
    }
    std::filesystem::remove_all(model);
    for (const int bits : {32, 8, 4}) {
      put_gguf(trained.converted(bits));
      EXPECT_THAT(faults(flags), IsEmpty());
    }
  }
  EXPECT_THAT(check({"--source", source}).json().at("checkpoints").at(0).at("checked"), Contains("source"));
}

TEST_F(SourceValues, TheToleranceFollowsTheEncoding) {
  put_gguf(before.converted(8));
  expect_fault("and Q8_0 explains 0.5");
  // A change of 4% is within the error of 4 bits.
  put_gguf(before.converted(4));
  EXPECT_THAT(faults(), IsEmpty());
  EXPECT_THAT(check({"--source", source}).out, HasSubstr("A smaller change would not show"));
  expect_fault("this is the base model", with_base);
}

TEST_F(SourceValues, AHugeValueOnBothSidesHidesNoOther) {
  const std::string name = "model.layers.1.mlp.down_proj.weight";
  for (const float huge : {1e12F, -3e38F, -INFINITY}) {
    trained.tensors.at(name).values[0] = huge;
    trained.save(source);
    trained.save(model, DType::bf16);
    EXPECT_THAT(faults({"--deep"}), IsEmpty()) << huge;
    TrainedModel wrong = trained;
    std::vector<float>& values = wrong.tensors.at(name).values;
    std::reverse(values.begin() + 1, values.end());
    wrong.save(model);
    expect_fault("down_proj", {"--deep"});
  }
}

TEST_F(SourceValues, ValuesWhoseSquaresAreBeyondFloat32AreCompared) {
  const std::string name = "model.layers.1.mlp.down_proj.weight";
  for (const float scale : {1e-25F, 1e25F}) {
    TrainedModel scaled = trained;
    std::vector<float>& values = scaled.tensors.at(name).values;
    for (float& value : values) value *= scale;
    scaled.save(source);
    scaled.save(model, DType::bf16);
    EXPECT_THAT(faults({"--deep"}), IsEmpty()) << scale;
    std::ranges::reverse(values);
    scaled.save(model);
    expect_fault("down_proj", {"--deep"});
    EXPECT_THAT(check({"--source", source, "--deep"}).out, Not(HasSubstr("inf%")));
  }
}

TEST_F(SourceValues, TheBaseItselfIsCalledTheBase) {
  model = base;
  expect_fault("this is the base model", with_base);
}

TEST_F(SourceValues, AChangeBelowTheRoundingOfACastIsSeenWhereNothingWasCast) {
  trained.save(source, DType::bf16);
  trained.tuned(0.0005F, dice).save(model, DType::bf16);
  expect_fault("no cast explains that");
}

TEST_F(SourceValues, EachFaultOfAMergeIsNamedThroughEachEncoding) {
  const std::vector<std::pair<TrainedModel, std::string>> merges{
      {trained.towards(before, 1, "v_proj"), "equal the base's: 4 of the fine-tune's 30 changed tensors are absent"},
      {trained.towards(before, 1, "embed"), "the embedding equals the base's"},
      {before.towards(trained, 2), "the fine-tune's change was applied twice"},
      {before.towards(trained, 0.5), "the fine-tune's change is scaled by 0."}};
  for (const auto& [merged, cause] : merges) {
    std::filesystem::remove_all(model);
    merged.save(model, DType::bf16);
    expect_fault(cause, with_base);
    std::filesystem::remove_all(model);
    for (const int bits : {8, 4}) {
      put_gguf(merged.converted(bits));
      expect_fault(cause, with_base);
    }
  }
}

TEST_F(SourceValues, AChangeThatTheFilesCannotShowIsNotCalledChecked) {
  trained = before.tuned(0.0005F, dice);
  trained.save(source);
  put_gguf(before.converted(4));
  EXPECT_THAT(faults(with_base), IsEmpty());
  EXPECT_THAT(check({"--source", source, "--base", base}).out, HasSubstr("the files cannot tell"));
}

TEST_F(SourceValues, AChangeThatRoundingLosesIsNotBlamedOnTheScale) {
  before.save(base, DType::bf16);
  before.round_to_bfloat16();
  trained = before.tuned(0.0001F, dice);
  trained.save(source);
  trained.save(model, DType::bf16);
  expect_fault("lost to rounding", with_base);
}

TEST_F(SourceValues, TheBaseIsNamedThoughRoundingWouldLoseMostOfTheChange) {
  before.round_to_bfloat16();
  before.save(base, DType::bf16);
  const TrainedModel faint = before.tuned(0.0001F, dice);
  faint.towards(trained, 1, "v_proj").save(source);
  model = base;
  expect_fault("this is the base model", with_base);
}

TEST_F(SourceValues, RoundingDoesNotDistortTheScale) {
  before.round_to_bfloat16();
  before.save(base, DType::bf16);
  trained = before.tuned(0.004F, dice);
  trained.save(source);
  before.towards(trained, 0.5).save(model, DType::bf16);
  EXPECT_THAT(faults(with_base), ElementsAre(::testing::EndsWith("is scaled by 0.5")));
}

TEST_F(SourceValues, LayoutsAreNamed) {
  put_gguf(trained.converted(8, false));
  expect_fault("queries and keys are not permuted");
  std::filesystem::remove_all(model);
  for (float& value : trained.tensors.at("model.norm.weight").values) value += 1;
  trained.save(model);
  expect_fault("the weights of norm are one too large");
}

TEST_F(SourceValues, AnUnknownConvertersLayoutIsNotAFault) {
  GgufFile file = trained.converted(8, false);
  file.set("general.architecture", "newer");
  put_gguf(file);
  EXPECT_THAT(faults(), IsEmpty());
  file.tensor("blk.0.ffn_up.weight").bytes = file.tensor("blk.1.ffn_up.weight").bytes;
  put_gguf(file);
  EXPECT_THAT(faults(), IsEmpty());
  EXPECT_THAT(check({"--source", source}).out, HasSubstr("it is not known how the converter lays out newer"));
}

TEST_F(SourceValues, FusedTensorsAndOtherPrefixesAreMatched) {
  TrainedModel fused = trained;
  for (int layer = 0; layer < 4; ++layer) {
    const auto name = [&](const char* module) {
      return fmt::format("model.layers.{}.mlp.{}_proj.weight", layer, module);
    };
    Numbers both = fused.tensors.extract(name("gate")).mapped();
    std::ranges::copy(fused.tensors.extract(name("up")).mapped().values, std::back_inserter(both.values));
    both.shape[0] *= 2;
    fused.tensors[name("gate_up")] = both;
  }
  fused.save(source);
  put_file(source + "/model.safetensors", safetensors_of(prefixed("wrapper.", load_saved(source))));
  trained.save(model);
  EXPECT_THAT(check({"--source", source}).json().at("checkpoints").at(0).at("checked"), Contains("source"));
  trained.towards(before, 1, "3.mlp.up_proj").save(model);
  expect_fault("the weights of up_proj differ");
}

TEST_F(SourceValues, AHeadThatBecameTheEmbeddingIsFound) {
  GgufFile file = trained.converted(32);
  std::erase_if(file.tensors, [](const GgufFile::Entry& entry) { return entry.name == "output.weight"; });
  put_gguf(file);
  expect_fault("the head has nothing in common");
}

TEST_F(SourceValues, ATrainedTensorThatIsLostIsAnError) {
  trained.save(model);
  trained.tensors["score.weight"] = normal_numbers({2, 64}, 1, dice);
  trained.save(source);
  EXPECT_THAT(faults(), IsEmpty());
  expect_fault("it lacks 1 tensor that the fine-tune trained", with_base);
}

TEST_F(SourceValues, OneRowOfALargeTableIsSampledOrRead) {
  constexpr std::size_t rows = 20'000;
  trained.config["vocab_size"] = rows;
  for (const char* name : {"model.embed_tokens.weight", "lm_head.weight"})
    trained.tensors[name] = {{rows, 64}, std::vector<float>(rows * 64, 0.5F)};
  trained.save(source, DType::bf16);
  for (const auto& [row, flags] : {std::pair(std::size_t{5}, Strings{}), {12'345, {"--deep"}}}) {
    TrainedModel changed = trained;
    changed.tensors.at("lm_head.weight").values[row * 64] = 1;
    changed.save(model, DType::bf16);
    expect_fault("the head differs", flags);
  }
}

TEST_F(SourceValues, AnUnrelatedModelGetsOneFinding) {
  TrainedModel other(dice);
  other.config["rope_theta"] = 5;
  other.save(model);
  expect_fault("it is another model than");
  source = fixture_path("healthy/sharded/model");
  expect_fault("it is another model than");
}

TEST_F(SourceValues, AnAdapterStandsForItsMerge) {
  source = fixture_path("healthy/adapter/model");
  with_base[1] = fixture_path("healthy/sharded/model");
  ASSERT_EQ(run_tool({"merge", source, "--base", with_base[1], "--output", model}).status, 0);
  EXPECT_THAT(faults(with_base), IsEmpty());
  expect_fault("is an adapter, and needs its base");
  put("model.safetensors", safetensors_of(llama()));
  expect_fault("this is the base model: it has none of the adapter's 5 updates", with_base);
}

TEST_F(SourceValues, RankFilesAreASourceAndAreComparedWithOne) {
  for (const std::string fixture :
       {"trainers/megatron-rank-folders", "trainers/verl-fused-experts", "trainers/torchtitan-experts"}) {
    for (const auto& [own, other] : {std::pair("/want", "/model"), {"/model", "/want"}}) {
      const nlohmann::json report =
          run_tool({"check", fixture_path(fixture + own), "--source", fixture_path(fixture + other), "--select",
                    "source-mismatch,unconsolidated-checkpoint", "--format", "json"})
              .json();
      EXPECT_THAT(report.at("checkpoints").at(0).at("checked"), Contains("source")) << fixture << own << report;
      for (const nlohmann::json& finding : report.at("findings"))
        EXPECT_TRUE(finding.at("rule") != "source-mismatch" ||
                    finding.at("message") == "it lacks the source's tokenizer")
            << finding;
    }
  }
}

TEST_F(SourceValues, EachQuantizedFixtureIsDecoded) {
  for (const std::string scheme : {"nf4", "fp4-in-bfloat16", "int8", "gptq", "awq", "fp8", "compressed-int4",
                                   "compressed-fp8", "compressed-mxfp4", "nvfp4", "mlx"}) {
    const std::string folder = fixture_path("quantized/" + scheme + "/model");
    const nlohmann::json report = run_tool({"diff", folder, folder, "--format", "json"}).json();
    EXPECT_THAT(report.at("not_compared"), IsEmpty()) << scheme;
    const auto is_decoded = [](const nlohmann::json& kind) {
      return kind.at("kind") == "down_proj" && kind.at("relative_error_of_encoding") > 0;
    };
    EXPECT_TRUE(std::any_of(report.at("kinds").begin(), report.at("kinds").end(), is_decoded)) << scheme;
  }
}

TEST_F(SourceValues, TheLastBlockOfScalesMayBeShort) {
  const std::string name = "model.layers.0.mlp.up_proj.weight";
  put("config.json", R"({"quantization_config": {"quant_method": "fp8", "weight_block_size": [4, 4]}})");
  constexpr char one = 0x38;
  put("model.safetensors", safetensors_of({{name, {DType::f8_e4m3, {6, 2}, std::string(12, one)}},
                                           {name + "_scale_inv", {DType::f32, {2, 1}, raw_bytes<float>({1, 8})}}}));
  put_file(source + "/model.safetensors",
           safetensors_of({{name, {DType::f32, {6, 2}, raw_bytes<float>({1, 1, 1, 1, 1, 1, 1, 1, 8, 8, 8, 8})}}}));
  EXPECT_THAT(run_tool({"diff", source, model}).out, HasSubstr("Equal but for the encodings: 1 weight."));
}

TEST_F(SourceValues, ASourceThatCannotBeReadIsNamed) {
  trained.save(model);
  std::filesystem::resize_file(source + "/model.safetensors", 5000);
  expect_fault("cannot read --source " + source + ": model.safetensors");
  std::filesystem::remove_all(source);
  expect_fault("--source " + source);
  EXPECT_EQ(check({"--source", source}).status, could_not_work);
}

TEST_F(SourceValues, TheSourceIsNeverRepaired) {
  put("model.gguf", trained.converted(8).bytes());
  source = in_model("source");
  put_file(source + "/pytorch_model.bin", torch_file_of(llama()));
  const auto files = snapshot(source);
  EXPECT_NE(check({"--source", source, "--fix", "--recursive"}).status, could_not_work);
  EXPECT_EQ(run_tool({"check", source, "--source", source, "--fix"}).status, could_not_work);
  EXPECT_TRUE(snapshot(source) == files);
}

TEST_F(SourceValues, DiffChartsTheChangeAcrossFormats) {
  put_gguf(trained.converted(8));
  EXPECT_THAT(run_tool({"diff", source, model}).out, HasSubstr("Equal but for the encodings: 39 weights."));
  put_gguf(trained.towards(before, 1, "2.mlp.up").converted(32));
  const Result text = run_tool({"diff", source, model});
  EXPECT_EQ(text.status, 1);
  EXPECT_THAT(text.out, ::testing::ContainsRegex("ffn_up +[12][.0-9]*%  ··█·\n"));
  const nlohmann::json kinds = run_tool({"diff", source, model, "--format", "json"}).json().at("kinds");
  const auto changed =
      std::find_if(kinds.begin(), kinds.end(), [](const nlohmann::json& kind) { return kind.at("kind") == "ffn_up"; });
  EXPECT_NEAR(changed->at("layers").at(2).at("relative_change").get<double>(), 0.04, 0.003);
}

}  // namespace
}  // namespace ckpt_doctor::testing
