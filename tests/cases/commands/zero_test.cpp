#include <fmt/format.h>
#include <sys/resource.h>

#include <filesystem>

#include "base/limits.hpp"
#include "cases/commands/zero_save.hpp"
#include "support/folder_test.hpp"

namespace ckpt_doctor::testing {
namespace {

class Zero : public FolderTest {
 protected:
  static StateDict weights_at(unsigned step) {
    Dice dice(step);
    return {{"proj.weight", dice.floats({5, 3})}, {"proj.bias", dice.floats({5})}};
  }

  void save_step(unsigned step, ZeroSave save = {}) const {
    if (save.groups.empty()) save.groups = {weights_at(step)};
    save.write(in_model(fmt::format("global_step{}", step)));
    put("latest", fmt::format("global_step{}", step));
  }
};

TEST_F(Zero, RandomModelsComeBackFromRandomPartitions) {
  for (unsigned seed = 0; seed < 45; ++seed) {
    Dice dice(seed);
    ZeroSave save{.stage = 1 + seed % 3, .rank_count = dice.between(1, 13), .alignment = seed % 2 == 0 ? 1U : 4U};
    SCOPED_TRACE(fmt::format("seed {}: stage {}, {} ranks", seed, save.stage, save.rank_count));
    StateDict wanted;
    const auto add_parameters = [&](StateDict& into, std::uint64_t count) {
      for (; count > 0; --count) {
        Shape shape(dice.between(0, 3));
        for (std::uint64_t& size : shape) size = dice.between(2, 7);
        const std::string name = fmt::format("part_{}.weight", wanted.size());
        wanted[name] = into[name] = dice.floats(shape);
      }
    };
    save.groups.resize(dice.between(1, 3));
    for (StateDict& group : save.groups) add_parameters(group, dice.between(1, 4));
    add_parameters(save.frozen, dice.between(0, 2));
    if (dice.flip()) wanted["steps"] = save.buffers["steps"] = {DType::i64, {1}, dice.bytes(8)};
    if (dice.flip()) {
      save.more_model_fields = {{"shared_params", py::fields({{"alias.weight", py::text("part_0.weight")}})}};
      wanted["alias.weight"] = wanted.at("part_0.weight");
    }

    model = workspace.path(std::to_string(seed));
    save_step(1, save);
    const auto rank_files = snapshot(in_model("global_step1"));
    expect_repair();
    EXPECT_EQ(load_saved(model), wanted);
    EXPECT_TRUE(snapshot(in_model("global_step1")) == rank_files);
  }
}

TEST_F(Zero, TiesCannotMultiplyPiecesWithoutBound) {
  constexpr std::uint64_t ranks = 100;
  py::Items aliases;
  for (std::uint64_t i = 0; i <= limits::aliased_pieces.most / ranks; ++i)
    aliases.emplace_back(fmt::format("alias_{}", i), py::text("owner"));
  save_step(1, {.stage = 2,
                .rank_count = ranks,
                .groups = {{{"owner", Dice(1).floats({2 * ranks})}}},
                .more_model_fields = {{"shared_params", py::fields(aliases)}}});
  EXPECT_THAT(check().out, HasSubstr(limits::aliased_pieces.complaint()));
}

TEST_F(Zero, FollowsLatestAsItMovesOn) {
  save_step(20);
  save_step(3);
  EXPECT_THAT(check().out, HasSubstr("Other steps here: global_step20"));
  expect_repair();
  EXPECT_EQ(load_saved(model), weights_at(3));
  EXPECT_EQ(check({"--strict"}).status, 0);

  put("latest", "global_step20\n");
  EXPECT_THAT(outline(), HasSubstr("repairable error[stale-consolidation]"));
  expect_repair();
  EXPECT_EQ(load_saved(model), weights_at(20));
}

TEST_F(Zero, ReplacingTheOnlyCopyOfAStepIsUnsafe) {
  save_step(1);
  expect_repair();
  save_step(2);
  std::filesystem::remove_all(in_model("global_step1"));
  expect_only_unsafe_repair();
  EXPECT_EQ(load_saved(model), weights_at(2));
}

TEST_F(Zero, WithoutLatestTheHighestStepIsAGuess) {
  save_step(9);
  save_step(10);
  std::filesystem::remove(in_model("latest"));
  put("config.json", R"({"model_type": "custom_net"})");
  expect_only_unsafe_repair();
  EXPECT_EQ(load_saved(model), weights_at(10));
}

TEST_F(Zero, ATagFolderCanBeNamedDirectly) {
  save_step(1);
  model = in_model("global_step1");
  expect_repair();
  EXPECT_EQ(load_saved(model), weights_at(1));
}

TEST_F(Zero, RefusesACastThatOverflows) {
  save_step(1, {.groups = {{{"w.weight", {DType::f32, {2}, raw_bytes<float>({1.0F, 65536.0F})}}}}});
  expect_refusal({"--dtype", "float16"});
  EXPECT_THAT(check({"--dtype", "float16", "--fix"}).rules(), Contains("cast-overflow"));
  EXPECT_THAT(check({"--dtype", "float16", "--deep"}).rules(), Contains("cast-overflow"));
  expect_repair({"--dtype", "bfloat16"});
  EXPECT_EQ(load_saved(model).at("w.weight"), (Array{DType::bf16, {2}, raw_bytes<std::uint16_t>({0x3F80, 0x4780})}));
}

TEST_F(Zero, NamesTheAbsentRank) {
  save_step(1, {.stage = 2, .rank_count = 3});
  std::filesystem::remove(in_model("global_step1/zero_pp_rank_2_mp_rank_00_optim_states.pt"));
  EXPECT_EQ(outline(), "damaged error[missing-rank]");
  EXPECT_THAT(check().out, HasSubstr("zero_pp_rank_2_mp_rank_00_optim_states.pt"));
  expect_refusal();
}

TEST_F(Zero, PointsToOtherStepsWhenLatestNamesAnAbsentOne) {
  save_step(1);
  put("latest", "global_step2");
  EXPECT_THAT(check().out,
              AllOf(HasSubstr("`latest` names global_step2"), HasSubstr("Other steps here: global_step1")));
  expect_refusal();
}

TEST_F(Zero, ADamagedRankFileIsAnErrorUnlessTheFolderHasWeights) {
  save_step(1);
  std::filesystem::resize_file(in_model("global_step1/zero_pp_rank_1_mp_rank_00_optim_states.pt"), 100);
  EXPECT_THAT(outline(), HasSubstr("damaged error[truncated-file]"));
  put("model.safetensors", safetensors_of(weights_at(1)));
  EXPECT_THAT(outline(), HasSubstr("healthy warning[truncated-file]"));
}

TEST_F(Zero, RefusesRanksOfTwoSaves) {
  save_step(1, {.rank_count = 3});
  save_step(1, {.rank_count = 2});
  EXPECT_THAT(check().out, HasSubstr("from one save"));
  expect_refusal();
}

TEST_F(Zero, RefusesOtherParallelLayoutsAndNamesATool) {
  struct Layout {
    std::string file;
    py::Items fields;
    std::string reason;
  };
  const std::vector<Layout> layouts{
      {"mp_rank_01_model_states.pt", {}, "tensor parallelism"},
      {"", {{"mp_world_size", py::integer(2)}}, "tensor parallelism"},
      {"layer_01-model_00-model_states.pt", {}, "pipeline parallelism"},
      {"", {{"checkpoint_parallel_dimensions", py::fields({{"pp_degree", py::integer(2)}})}}, "pipeline parallelism"},
      {"layer_0_expert_1_mp_rank_00_model_states.pt", {}, "expert parallelism"},
      {"expp_rank_0_mp_rank_00_optim_states.pt", {}, "expert parallelism"},
      {"offloaded_tensors/rank0/0.swp", {}, "NVMe"}};
  for (const Layout& layout : layouts) {
    std::filesystem::remove_all(model);
    save_step(1, {.stage = 2, .more_model_fields = layout.fields});
    if (!layout.file.empty()) put("global_step1/" + layout.file, torch_file_of({}));
    EXPECT_THAT(check().out,
                AllOf(HasSubstr(layout.reason), ::testing::ContainsRegex("converter|gathered model|save_16bit_model")));
    expect_refusal();
  }
}

TEST_F(Zero, AThousandRanksNeedFewOpenFiles) {
  const StateDict wanted{{"proj.weight", Dice(1).floats({50, 41})}};
  save_step(1, {.rank_count = 1024, .groups = {wanted}});
  rlimit usual{};
  ASSERT_EQ(::getrlimit(RLIMIT_NOFILE, &usual), 0);
  const rlimit few{256, usual.rlim_max};
  ASSERT_EQ(::setrlimit(RLIMIT_NOFILE, &few), 0);
  expect_repair();
  ASSERT_EQ(::setrlimit(RLIMIT_NOFILE, &usual), 0);
  EXPECT_EQ(load_saved(model), wanted);
}

TEST_F(Zero, BeforeStage3TheModelFileAloneHoldsTheModel) {
  save_step(1, {.stage = 2});
  std::filesystem::remove(in_model("global_step1/zero_pp_rank_0_mp_rank_00_optim_states.pt"));
  EXPECT_THAT(outline(), HasSubstr("error[missing-rank]"));
  std::filesystem::remove(in_model("global_step1/zero_pp_rank_1_mp_rank_00_optim_states.pt"));
  expect_repair();
  EXPECT_EQ(load_saved(model), weights_at(1));
}

TEST_F(Zero, RefusesAnOptionThatItDoesNotKnow) {
  const py::Items unknown{{"interleave_rows", py::integer(2)}};
  for (const ZeroSave& save : {ZeroSave{.more_optimizer_fields = unknown}, ZeroSave{.stage = 2, .options = unknown}}) {
    std::filesystem::remove_all(model);
    save_step(1, save);
    EXPECT_THAT(check().out, HasSubstr("interleave_rows"));
    expect_refusal();
  }
  std::filesystem::remove_all(model);
  save_step(1, {.options = {{"interleave_rows", py::integer(0)}, {"stage3_max_live_parameters", py::integer(9)}}});
  expect_repair();
}

TEST_F(Zero, RefusesPaddingsOfOtherParameters) {
  const std::string paddings = py::list({py::list({py::integer(1)})});
  save_step(1, {.stage = 2, .more_optimizer_fields = {{"param_alignment_paddings", paddings}}});
  EXPECT_THAT(check().out, HasSubstr("are not those of its parameters"));
  expect_refusal();
}

TEST_F(Zero, RefusesFrozenWeightsThatLostTheirScales) {
  save_step(1, {.frozen = {{"frozen.weight", {DType::i32, {4}, Dice(1).bytes(16)}}}});
  EXPECT_THAT(check().out, HasSubstr("frozen.weight quantized, and without its scales"));
  expect_refusal();
}

TEST_F(Zero, RefusesARankOfAnotherStep) {
  const auto at_step = [](std::uint64_t stage, unsigned step) {
    const std::string state = py::dict({{py::integer(0), py::fields({{"step", py::integer(step)}})}});
    return ZeroSave{.stage = stage,
                    .groups = {weights_at(step)},
                    .more_model_fields = {{"global_steps", py::integer(step)}},
                    .more_optimizer_fields = {{"optimizer_state_dict", py::fields({{"state", state}})}}};
  };
  for (const auto& [stage, file, words] :
       {std::tuple(2U, "optim", "hold different values"), std::tuple(3U, "optim", "is from step 7"),
        std::tuple(3U, "model", "is from step 7")}) {
    std::filesystem::remove_all(model);
    save_step(8, at_step(stage, 8));
    at_step(stage, 7).write(workspace.path("earlier"));
    const std::string name = fmt::format("zero_pp_rank_1_mp_rank_00_{}_states.pt", file);
    put("global_step8/" + name, read_whole_file(workspace.path("earlier/" + name)));
    EXPECT_THAT(check().out, HasSubstr(words));
    expect_refusal();
  }
}

}  // namespace
}  // namespace ckpt_doctor::testing
