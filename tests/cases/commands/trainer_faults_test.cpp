// Trainers' saves that are damaged, that contradict their config, or that only look like one.
#include <fmt/format.h>

#include <filesystem>

#include "cases/commands/dcp_save.hpp"
#include "cases/commands/trainer_saves.hpp"
#include "support/folder_test.hpp"

namespace ckpt_doctor::testing {
namespace {

class TrainerFaults : public FolderTest {
 protected:
  void SetUp() override { put("config.json", random.config.dump()); }

  void expect_refusal_with(const std::string& words, Strings flags = {}) const {
    EXPECT_THAT(check(flags).out, HasSubstr(words));
    flags.emplace_back("--unsafe-fixes");
    expect_refusal(flags);
  }

  void start_afresh_from(const std::string& fixture) const { restart_from("trainers/" + fixture); }

  void save_megatron(const py::Items& arguments = {}) {
    save_in_rank_folders(random, {.tensor = 2}, dice, model, arguments);
  }

  [[nodiscard]] nlohmann::json config() const { return content_of("config.json"); }

  Dice dice{1};
  RandomModel random{"llama", 2, 2, dice};
};

const py::Items& rank_file_of_each_layout() {
  static const py::Items files{{"verl-hybrid", "model_world_size_4_rank_3.pt"},
                               {"megatron-rank-folders", "iter_0000002/mp_rank_00_001/model_optim_rng.pt"},
                               {"megatron-of-verl", "dist_ckpt/__1_0.distcp"},
                               {"torchtitan-experts", "__1_0.distcp"},
                               {"meta-two-ranks", "consolidated.01.pth"},
                               {"autotp-uneven", "global_step2/zero_pp_rank_0_mp_rank_01_optim_states.pt"},
                               {"autotp-uneven", "global_step2/mp_rank_01_model_states.pt"},
                               {"autoep", "global_step2/layer_1_expert_3_mp_rank_00_model_states.pt"},
                               {"universal-tied", "global_step2_universal/zero/model.norm.weight/fp32.pt"}};
  return files;
}

TEST_F(TrainerFaults, AnAbsentRankIsNamed) {
  for (const auto& [fixture, file] : rank_file_of_each_layout()) {
    SCOPED_TRACE(file);
    start_afresh_from(fixture);
    std::filesystem::remove(in_model(file));
    EXPECT_THAT(check().rules(), Contains("missing-rank"));
    expect_refusal_with(file.substr(file.size() - std::min<std::size_t>(file.size(), 20)));
  }
}

TEST_F(TrainerFaults, ACutRankIsNamed) {
  for (const auto& [fixture, file] : rank_file_of_each_layout()) {
    SCOPED_TRACE(file);
    start_afresh_from(fixture);
    std::filesystem::resize_file(in_model(file), std::filesystem::file_size(in_model(file)) / 2);
    expect_refusal_with(file);
  }
}

TEST_F(TrainerFaults, VerlsRanksMustBeInTheirPlaces) {
  save_like_verl(random.tensors, 1, 3, dice, model);
  put("model_world_size_3_rank_2.pt", read_whole_file(in_model("model_world_size_3_rank_1.pt")));
  expect_refusal_with("model_world_size_3_rank_2.pt holds the parts of rank 1");
}

TEST_F(TrainerFaults, AnUnknownPlacementIsNamed) {
  save_like_verl(random.tensors, 1, 2, dice, model, "_StridedShard");
  expect_refusal_with("with the placement _StridedShard");
}

TEST_F(TrainerFaults, VerlsRanksMustBeOfOneStep) {
  save_like_verl(random.tensors, 1, 2, dice, model);
  for (const std::uint64_t rank : {0U, 1U}) {
    put(fmt::format("extra_state_world_size_2_rank_{}.pt", rank),
        TorchSave().archive(py::fields({{"lr_scheduler", py::fields({{"last_epoch", py::integer(5 + rank)}})}})));
  }
  expect_refusal_with("extra_state_world_size_2_rank_1.pt is from step 6");
}

TEST_F(TrainerFaults, ReplicasThatDifferAreNamed) {
  Dice same = dice;
  save_like_verl(random.tensors, 2, 1, dice, model);
  save_like_verl(retrained(random.tensors), 2, 1, same, workspace.path("later"));
  put("model_world_size_2_rank_1.pt", read_whole_file(workspace.path("later/model_world_size_2_rank_1.pt")));
  expect_refusal_with("model_world_size_2_rank_0.pt and model_world_size_2_rank_1.pt hold different values");
}

TEST_F(TrainerFaults, LargeReplicasAreComparedInFullBeforeWriting) {
  put("config.json", R"({"model_type": "custom_net"})");
  Array large{DType::f32, {5 << 20}, std::string(20 << 20, '\x3f')};
  put("model_world_size_2_rank_0.pt", torch_file_of({{"proj.weight", large}}));
  large.bytes[1 << 20] = 0;
  put("model_world_size_2_rank_1.pt", torch_file_of({{"proj.weight", large}}));
  EXPECT_THAT(outline(), ::testing::StartsWith("repairable"));
  EXPECT_THAT(check({"--fix"}).out, HasSubstr("model_world_size_2_rank_1.pt holds other values than"));
  EXPECT_FALSE(status_of(in_model("model.safetensors")).exists());
}

TEST_F(TrainerFaults, ALoraWithoutItsAlphaIsRefused) {
  start_afresh_from("verl-lora");
  std::filesystem::remove(in_model("lora_train_meta.json"));
  expect_refusal_with("nothing here records its lora_alpha");
}

TEST_F(TrainerFaults, ACriticGetsItsOwnClass) {
  const std::uint64_t hidden = random.config.at("hidden_size");
  const StateDict critic = merged(without("lm_head", random.tensors),
                                  {{"score.weight", dice.floats({1, hidden})}, {"score.bias", dice.floats({1})}});
  set_config(R"({"id2label": {"0": "LABEL_0"}})");
  save_like_verl(critic, 1, 2, dice, model);
  expect_repair();
  EXPECT_EQ(config().at("architectures").at(0), "LlamaForTokenClassification");
}

TEST_F(TrainerFaults, VerlsOwnExportIsNoFault) {
  std::filesystem::remove(in_model("config.json"));
  save_like_verl(random.tensors, 1, 2, dice, model);
  put("huggingface/config.json", random.config.dump());
  put("huggingface/model.safetensors", safetensors_of(random.tensors));
  EXPECT_EQ(check({"--strict"}).status, 0);
  expect_repair({"--target", "transformers5"});
}

TEST_F(TrainerFaults, ALinkAmongVerlsSettingsDoesNotPublishItsTarget) {
  start_afresh_from("verl-hybrid");
  put_file(workspace.path("secret.json"), R"({"token": "secret"})");
  std::filesystem::remove(in_model("huggingface/generation_config.json"));
  std::filesystem::create_symlink(workspace.path("secret.json"), in_model("huggingface/generation_config.json"));
  EXPECT_EQ(check({"--fix", "--output", workspace.path("out")}).status, could_not_work);
  EXPECT_FALSE(status_of(workspace.path("out/generation_config.json")).exists());
}

TEST_F(TrainerFaults, MegatronsRanksMustBeOfOneStep) {
  random.config["step"] = 2U;
  Dice same = dice;
  save_in_rank_folders(random, {.tensor = 2}, same, workspace.path("later"));
  random.config["step"] = 1U;
  save_megatron();
  put("mp_rank_01/model_optim_rng.pt", read_whole_file(workspace.path("later/mp_rank_01/model_optim_rng.pt")));
  expect_refusal_with("mp_rank_01/model_optim_rng.pt is from step 2");
}

TEST_F(TrainerFaults, ASettingThatChangesTheModelIsRefusedByName) {
  save_megatron({{"rotary_interleaved", "\x88"}});
  expect_refusal_with("rotary_interleaved is true");
}

TEST_F(TrainerFaults, AFamilyWithoutAMapIsRefusedByName) {
  save_megatron();
  set_config(R"({"model_type": "gemma", "architectures": ["GemmaForCausalLM"]})");
  expect_refusal_with(R"(there is no tested map for \"gemma\")");
}

TEST_F(TrainerFaults, AConfigWithOtherHeadsOfTheSameSizeIsRefused) {
  save_megatron();
  const std::uint64_t heads = random.config.at("num_attention_heads");
  set_config(nlohmann::json{
      {"num_attention_heads", heads / 2}, {"num_key_value_heads", random.groups / 2}, {"head_dim", 2 * random.head_dim}}
                 .dump());
  expect_refusal_with("and config.json's is");
}

TEST_F(TrainerFaults, TheRunsRopeBaseReplacesTheConfigsOnlyAsAGuess) {
  save_megatron({{"rotary_base", py::integer(500'000)}});
  expect_only_unsafe_repair();
  EXPECT_EQ(config().at("rope_theta"), 500'000);
}

TEST_F(TrainerFaults, RowsOfRealTokensAreNotCutOff) {
  save_megatron(
      {{"tokenizer_type", py::text("NullTokenizer")}, {"vocab_size", py::integer(random.config.at("vocab_size"))}});
  set_config(R"({"vocab_size": 8})");
  expect_refusal_with("tokens, and config.json has 8");
}

TEST_F(TrainerFaults, BridgesSettingsAreReadFromItsYaml) {
  save_as_torch_dist(random, dice, model);
  std::filesystem::remove(in_model("common.pt"));
  put("run_config.yaml", "model:\n  transformer:\n    layernorm_zero_centered_gamma: true\n");
  expect_refusal_with("in run_config.yaml, layernorm_zero_centered_gamma is true");
}

TEST_F(TrainerFaults, AStepTakesTheConfigAboveItOrTheBases) {
  start_afresh_from("megatron-rank-folders");
  const std::string want = fixture_path("trainers/megatron-rank-folders/want");
  const std::string run = std::exchange(model, in_model("iter_0000002"));
  expect_repair({"--output", workspace.path("out")});
  EXPECT_TRUE(load_saved(workspace.path("out")) == load_saved(want));
  std::filesystem::remove(run + "/config.json");
  expect_refusal({});
  put_file(workspace.path("base/config.json"), read_whole_file(want + "/config.json"));
  put_file(workspace.path("base/model.safetensors"), safetensors_of(retrained(load_saved(want))));
  expect_repair({"--base", workspace.path("base"), "--unsafe-fixes"});
  EXPECT_TRUE(load_saved(model) == load_saved(want));
}

TEST_F(TrainerFaults, ALaterStepMakesAConsolidationStale) {
  for (const char* step : {"1", "2"}) {
    random.tensors = retrained(random.tensors);
    save_as_torch_dist(random, dice, in_model(fmt::format("iter_000000{}", step)));
    put("latest_checkpointed_iteration.txt", step);
    expect_repair();
    EXPECT_TRUE(load_saved(model) == random.tensors);
  }
}

TEST_F(TrainerFaults, TorchtitanNeedsAConfig) {
  start_afresh_from("torchtitan-experts");
  std::filesystem::remove(in_model("config.json"));
  expect_refusal_with("it has no config");
}

TEST_F(TrainerFaults, MetasAndMistralsFormatsAreFaultsOnlyForATarget) {
  for (const char* fixture : {"meta-two-ranks", "mixtral-consolidated"}) {
    start_afresh_from(fixture);
    const auto before = snapshot(model);
    EXPECT_EQ(check({"--strict", "--fix", "--unsafe-fixes"}).status, 0);
    EXPECT_TRUE(snapshot(model) == before);
    EXPECT_EQ(check({"--target", "transformers4"}).status, 1);
    const std::string output = workspace.path(fixture);
    expect_repair({"--target", "transformers5", "--unsafe-fixes", "--output", output});
    EXPECT_THAT(list_folder(output), ElementsAre("config.json", "model.safetensors"));
  }
  EXPECT_EQ(check({"--target", "vllm"}).status, 0);
}

TEST_F(TrainerFaults, AnUnknownKeyOfParamsIsRefusedByName) {
  start_afresh_from("mixtral-consolidated");
  set_members("params.json", R"({"yarn": {"factor": 16}})");
  expect_refusal_with("in params.json, yarn is", {"--target", "transformers5"});
}

TEST_F(TrainerFaults, MegatronsRanksMustBeInTheirPlaces) {
  for (const char* other : {"mp_rank_01_001", "mp_rank_00_002"}) {
    std::filesystem::remove_all(model);
    put("config.json", random.config.dump());
    save_in_rank_folders(random, {.tensor = 2, .stages = 4}, dice, model);
    std::filesystem::rename(in_model("mp_rank_00_001"), in_model("aside"));
    std::filesystem::rename(in_model(other), in_model("mp_rank_00_001"));
    std::filesystem::rename(in_model("aside"), in_model(other));
    expect_refusal_with("mp_rank_00_001/model_optim_rng.pt");
  }
}

TEST_F(TrainerFaults, ACopyOfAnotherRankIsNotJoined) {
  save_megatron();
  put("mp_rank_01/model_optim_rng.pt", read_whole_file(in_model("mp_rank_00/model_optim_rng.pt")));
  expect_refusal_with("hold the same values for different parts");
  start_afresh_from("meta-two-ranks");
  put("consolidated.01.pth", read_whole_file(in_model("consolidated.00.pth")));
  expect_refusal_with("consolidated.00.pth and consolidated.01.pth hold the same values",
                      {"--target", "transformers5"});
  for (const bool records_cuts : {false, true}) {
    std::filesystem::remove_all(model);
    put("config.json", random.config.dump());
    save_with_autotp(random, 2, records_cuts, model);
    put("mp_rank_01_model_states.pt", read_whole_file(in_model("mp_rank_00_model_states.pt")));
    expect_refusal_with("hold the same values for different parts");
  }
  start_afresh_from("autoep");
  put("global_step2/layer_1_expert_3_mp_rank_00_model_states.pt",
      read_whole_file(in_model("global_step2/layer_1_expert_2_mp_rank_00_model_states.pt")));
  expect_refusal_with("layer_1_expert_3_mp_rank_00_model_states.pt holds");
}

TEST_F(TrainerFaults, TheRunsActivationAndWindowReplaceTheConfigs) {
  save_megatron({{"swiglu", "\x88"}, {"seq_length", py::integer(8192)}});
  // Mistral has a window of 4096 unless its config says otherwise.
  set_config(R"({"model_type": "mistral", "architectures": ["MistralForCausalLM"], "hidden_act": "gelu"})");
  expect_only_unsafe_repair();
  EXPECT_EQ(config().at("hidden_act"), "silu");
  EXPECT_TRUE(config().at("sliding_window").is_null());
}

TEST_F(TrainerFaults, AWindowThatTheRunNeverReachedIsKept) {
  save_megatron({{"seq_length", py::integer(2048)}});
  set_config(R"({"model_type": "mistral", "architectures": ["MistralForCausalLM"], "sliding_window": 4096})");
  expect_repair();
  EXPECT_EQ(config().at("sliding_window"), 4096);
}

TEST_F(TrainerFaults, EachFieldOfTheRunsRopeScalingCounts) {
  save_megatron({{"use_rope_scaling", "\x88"}});
  set_config(
      R"({"rope_parameters": 1, "rope_scaling": {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 2.0,
                                  "original_max_position_embeddings": 8192}})");
  EXPECT_THAT(check().out, HasSubstr("high_freq_factor is 4.0, as in"));
  expect_refusal({});
}

TEST_F(TrainerFaults, AnotherActivationFunctionIsRefusedByName) {
  save_as_torch_dist(random, dice, model);
  std::filesystem::remove(in_model("common.pt"));
  put("run_config.yaml", "model:\n  activation_func:\n    _target_: torch.nn.functional.gelu\n");
  expect_refusal_with("activation_func is");
}

TEST_F(TrainerFaults, TheBasesConfigDoesNotProveThatRowsArePadding) {
  save_megatron();
  std::filesystem::create_directory(workspace.path("base"));
  std::filesystem::rename(in_model("config.json"), workspace.path("base/config.json"));
  put_file(workspace.path("base/model.safetensors"), safetensors_of(retrained(random.tensors)));
  EXPECT_THAT(check({"--base", workspace.path("base")}).out, HasSubstr("the run added no tokens"));
  expect_refusal({"--base", workspace.path("base")});
}

TEST_F(TrainerFaults, TheBasesConfigDoesNotRoundASaveThatNeedsNoMap) {
  std::filesystem::remove(in_model("config.json"));
  save_like_verl(random.tensors, 1, 2, dice, model);
  random.config["dtype"] = "bfloat16";
  put_file(workspace.path("base/config.json"), random.config.dump());
  put_file(workspace.path("base/model.safetensors"), safetensors_of(retrained(random.tensors)));
  expect_repair({"--base", workspace.path("base")});
  EXPECT_TRUE(load_saved(model) == random.tensors);
  EXPECT_EQ(config().at("dtype"), "float32");
}

TEST_F(TrainerFaults, OnlyVerlsConfigStandsInForMegatronsArguments) {
  start_afresh_from("megatron-of-nemo");
  expect_refusal({});
  model = in_model("weights");
  expect_refusal({});
}

TEST_F(TrainerFaults, Bfloat16WeightsAreNotCastToTheConfigsFloat16) {
  start_afresh_from("megatron-rank-folders");
  set_config(R"({"dtype": "float16"})");
  expect_repair();
  EXPECT_TRUE(load_saved(model) == load_saved(fixture_path("trainers/megatron-rank-folders/want")));
  EXPECT_EQ(config().at("dtype"), "bfloat16");
}

TEST_F(TrainerFaults, MegatronsFileNamesDoNotMakeASaveMegatrons) {
  DcpSave save(2);
  for (const auto& [name, array] : random.tensors) save.add(name, array, random_grid(array.shape, dice), "");
  save.write(model, "");
  put("metadata.json", R"({"epoch": 3})");
  put("common.pt", TorchSave().archive(py::fields({{"epoch", py::integer(3)}})));
  expect_repair();
  EXPECT_TRUE(load_saved(model) == random.tensors);
}

TEST_F(TrainerFaults, OtherTrainersRankFoldersLackNothing) {
  put("model.safetensors", safetensors_of(random.tensors));
  put("mp_rank_00/model_weights.ckpt", torch_file_of(random.tensors));
  EXPECT_THAT(check().rules(), Not(Contains("missing-rank")));
}

TEST_F(TrainerFaults, AConfigAboveStepsWithoutATrackerTakesTheLastAsAGuess) {
  for (const std::string stem : {"iter_000000", "step-"}) {
    std::filesystem::remove_all(model);
    const RandomModel qwen("qwen3", 2, 2, dice);
    put("config.json", qwen.config.dump());
    for (const char* step : {"1", "2"})
      (stem == "step-" ? save_like_torchtitan : save_as_torch_dist)(qwen, dice, in_model(stem + step));
    EXPECT_THAT(check().out, HasSubstr(stem + "2 is the step that you want"));
    expect_refusal({});
    const std::string output = workspace.path(stem);
    EXPECT_EQ(run_tool({"check", in_model(stem + "1"), "--fix", "--output", output}).status, 0);
    expect_repair({"--unsafe-fixes"});
    EXPECT_TRUE(load_saved(model) == qwen.tensors && load_saved(output) == qwen.tensors);
  }
}

TEST_F(TrainerFaults, ABrokenExportDoesNotExcuseVerlsRanks) {
  start_afresh_from("verl-hybrid");
  put("huggingface/model.safetensors", safetensors_of(random.tensors).substr(0, 100));
  EXPECT_THAT(outline(), AllOf(HasSubstr("error[unconsolidated-checkpoint]"), HasSubstr("error[truncated-file]")));
}

TEST_F(TrainerFaults, VerlsOptimizerAloneIsNoModel) {
  std::filesystem::remove(in_model("config.json"));
  put("optim_world_size_2_rank_0.pt", torch_file_of({}));
  EXPECT_THAT(outline(), HasSubstr("error[missing-rank]"));
}

TEST_F(TrainerFaults, VerlsTokenizerComesAlongWithAConfigFromElsewhere) {
  start_afresh_from("verl-hybrid");
  std::filesystem::rename(in_model("huggingface/config.json"), in_model("config.json"));
  expect_repair();
  EXPECT_TRUE(status_of(in_model("tokenizer.json")).exists());
}

TEST_F(TrainerFaults, APartOfASaveLeadsToTheWhole) {
  for (const auto& [fixture, part] :
       py::Items{{"verl-hybrid", "huggingface"},
                 {"megatron-rank-folders", "iter_0000002/mp_rank_00_001"},
                 {"megatron-rank-folders", "iter_0000002/mp_rank_00_001/model_optim_rng.pt"}}) {
    start_afresh_from(fixture);
    const Result result =
        run_tool({"check", in_model(part), "--fix", "--unsafe-fixes", "--output", workspace.path("out")});
    EXPECT_EQ(result.status, 1);
    EXPECT_THAT(result.out, HasSubstr("only a part of the trainer's save"));
    EXPECT_FALSE(status_of(workspace.path("out")).exists());
  }
}

TEST_F(TrainerFaults, VerlsStepFolderGivesNoEmptyCopy) {
  std::filesystem::remove(in_model("config.json"));
  put("data.pt", TorchSave().archive(py::fields({})));
  save_like_verl(random.tensors, 1, 2, dice, in_model("actor"));
  EXPECT_EQ(check({"--fix", "--output", workspace.path("out")}).status, could_not_work);
  EXPECT_FALSE(status_of(workspace.path("out")).exists());
}

TEST_F(TrainerFaults, MetasFormatBelowAModelIsNoFaultForATarget) {
  put("model.safetensors", safetensors_of(random.tensors));
  save_like_meta(random, 1, true, in_model("original"));
  EXPECT_EQ(check({"--target", "transformers5"}).status, 0);
  EXPECT_EQ(run_tool({"check", in_model("original"), "--target", "transformers5"}).status, 1);
}

TEST_F(TrainerFaults, AReleaseOfMetasFormatHoldsOnlyTheConvertedModel) {
  start_afresh_from("meta-two-ranks");
  expect_repair({"--unsafe-fixes", "--dtype", "float32", "--output", workspace.path("cast")});
  expect_repair({"--unsafe-fixes", "--target", "transformers5"});
  EXPECT_EQ(check({"--fix", "--output", workspace.path("copy")}).status, 0);
  for (const char* output : {"cast", "copy"})
    EXPECT_THAT(list_folder(workspace.path(output)), ElementsAre("config.json", "model.safetensors"));
}

TEST_F(TrainerFaults, TheNoteOnMistralsFormatGivesTheCommandOrTheObstacle) {
  start_afresh_from("mixtral-consolidated");
  EXPECT_THAT(check().out, HasSubstr("--fix --unsafe-fixes --target transformers5 converts them"));
  set_members("params.json", R"({"yarn": {"factor": 16}})");
  EXPECT_THAT(check().out, AllOf(HasSubstr("in params.json, yarn is"), Not(HasSubstr("converts them"))));
}

TEST_F(TrainerFaults, TheBasesWeightsBesideTheRanksDoNotPassForTheModel) {
  for (const bool is_verl : {false, true}) {
    std::filesystem::remove_all(model);
    put("config.json", random.config.dump());
    is_verl ? save_like_verl(random.tensors, 1, 2, dice, model) : save_megatron();
    put("model.safetensors", safetensors_of(random.tensors));
    EXPECT_EQ(check({"--strict"}).status, 0);
    put("model.safetensors", safetensors_of(retrained(random.tensors)));
    EXPECT_THAT(outline(), HasSubstr("warning[stale-consolidation]"));
    expect_only_unsafe_repair();
    EXPECT_TRUE(load_saved(model) == random.tensors);
  }
}

using TwoTrainers = FolderTest;

TEST_F(TwoTrainers, ChoosingOneOfTheirSavesIsAGuess) {
  start_from("distributed/zero2-3rank-frozen-tied");
  namespace fs = std::filesystem;
  fs::copy(workspace.copy("trainers/megatron-dense-then-experts", "other"), model,
           fs::copy_options::recursive | fs::copy_options::skip_existing);
  expect_only_unsafe_repair();
  EXPECT_EQ(check().status, 0);
}

}  // namespace
}  // namespace ckpt_doctor::testing
