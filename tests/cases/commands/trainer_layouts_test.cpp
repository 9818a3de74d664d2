// Random models are cut by each trainer's layout, and must come back bit for bit.
#include <fmt/format.h>

#include "cases/commands/trainer_saves.hpp"
#include "support/folder_test.hpp"

namespace ckpt_doctor::testing {
namespace {

class TrainerLayouts : public FolderTest {
 protected:
  // `save` gets a model whose sizes divide by `parts`. The families take turns.
  void expect_round_trips(const Strings& families,
                          const std::function<void(const RandomModel&, std::uint64_t parts, Dice&)>& save,
                          const Strings& flags = {}) {
    for (unsigned seed = 0; seed < 12; ++seed) {
      SCOPED_TRACE(fmt::format("seed {}", seed));
      Dice dice(seed);
      const std::uint64_t parts = dice.between(2, 3);
      const RandomModel random(families[seed % families.size()], parts, dice.between(1, 3), dice);
      model = workspace.path(std::to_string(seed));
      put("config.json", random.config.dump());
      save(random, parts, dice);
      expect_repair(flags);
      EXPECT_TRUE(load_saved(model) == random.as_saved());
    }
  }

  const Strings all_families{"llama", "mistral", "qwen2", "qwen3", "mixtral", "qwen3_moe"};
};

TEST_F(TrainerLayouts, Verl) {
  expect_round_trips(all_families, [&](const RandomModel& random, std::uint64_t /*parts*/, Dice& dice) {
    const std::uint64_t replicas = dice.between(1, 2);
    const std::uint64_t shards = dice.between(1, 7);
    save_like_verl(random.as_saved(), replicas, shards, dice, model);
  });
}

TEST_F(TrainerLayouts, FusedExpertsOfFsdpAreSplitOnlyForATarget) {
  Dice dice(1);
  RandomModel random("qwen3_moe", 2, 2, dice);
  random.config["transformers_version"] = "5.27.1";
  put("config.json", random.config.dump());
  const StateDict fused = save_like_fsdp(random, dice, in_model("pytorch_model_fsdp_0"));
  const std::string split = workspace.path("split");
  EXPECT_EQ(run_tool({model, "--fix", "--target", "transformers4", "--output", split}).status, 0);
  EXPECT_TRUE(load_saved(split) == random.as_saved());
  expect_repair();
  EXPECT_TRUE(load_saved(model) == fused);
}

TEST_F(TrainerLayouts, MegatronInRankFolders) {
  expect_round_trips(all_families, [&](const RandomModel& random, std::uint64_t parts, Dice& dice) {
    const MegatronSizes sizes{dice.flip() ? parts : 1, dice.between(1, 3), dice.between(1, 2),
                              random.experts > 0 ? dice.between(1, 2) : 1};
    save_in_rank_folders(random, sizes, dice, in_model("iter_0000001"));
    put("latest_checkpointed_iteration.txt", "1");
  });
}

TEST_F(TrainerLayouts, MegatronAsTorchDist) {
  expect_round_trips(all_families, [&](const RandomModel& random, std::uint64_t /*parts*/, Dice& dice) {
    save_as_torch_dist(random, dice, in_model("release"));
    put("latest_checkpointed_iteration.txt", "release\n");
  });
}

TEST_F(TrainerLayouts, Torchtitan) {
  const auto save = [&](const RandomModel& random, std::uint64_t /*parts*/, Dice& dice) {
    save_like_torchtitan(random, dice, model);
  };
  expect_round_trips({"llama", "qwen3", "qwen3_moe"}, save, {"--unsafe-fixes"});
}

TEST_F(TrainerLayouts, Meta) {
  expect_round_trips({"llama"}, [&](const RandomModel& random, std::uint64_t parts, Dice& dice) {
    const std::uint64_t ranks = dice.between(0, 3) == 0 ? 1 : parts;
    save_like_meta(random, ranks, dice.flip(), model);
  });
}

TEST_F(TrainerLayouts, AutoTp) {
  expect_round_trips({"llama", "mistral", "qwen2", "qwen3"},
                     [&](const RandomModel& random, std::uint64_t parts, Dice& dice) {
                       save_with_autotp(random, parts, dice.flip(), in_model("global_step1"));
                     });
}

TEST_F(TrainerLayouts, AutoEp) {
  expect_round_trips({"mixtral", "qwen3_moe"}, [&](const RandomModel& random, std::uint64_t /*parts*/, Dice& /*dice*/) {
    save_with_autoep(random, in_model("global_step1"));
  });
}

TEST_F(TrainerLayouts, Universal) {
  expect_round_trips(all_families, [&](const RandomModel& random, std::uint64_t /*parts*/, Dice& dice) {
    save_as_universal(random, dice.flip(), in_model("global_step1_universal"));
    put("latest_universal", "global_step1_universal");
  });
}

}  // namespace
}  // namespace ckpt_doctor::testing
