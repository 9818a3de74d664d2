#include "rules/registry.hpp"

#include <set>

#include "engine/diagnose.hpp"
#include "engine/pass.hpp"
#include "engine/rule.hpp"
#include "scan/scan.hpp"
#include "support/cases.hpp"
#include "support/folder_test.hpp"
#include "support/trained_model.hpp"

namespace ckpt_doctor::testing {
namespace {

TEST(Registry, EveryRuleIsUniquelyNamedAndDocumented) {
  std::set<std::string_view> names;
  for (const Rule& rule : all_rules()) {
    SCOPED_TRACE(rule.name);
    EXPECT_TRUE(names.insert(rule.name).second);
    EXPECT_THAT(std::string(rule.name), ::testing::MatchesRegex("[a-z]+(-[a-z]+)+"));
    EXPECT_TRUE(rule.check || rule.trial_check);
    for (const std::string_view text : {rule.summary, rule.explanation, rule.cause}) {
      EXPECT_TRUE(text.ends_with('.')) << text;
      EXPECT_EQ(std::count(text.begin(), text.end(), '`') % 2, 0) << text;
    }
  }
}

TEST(Registry, EveryConcernHasOneRule) {
  for (int number = 0; number <= static_cast<int>(Concern::rejected_card); ++number)
    EXPECT_EQ(std::ranges::count(all_rules(), std::optional(static_cast<Concern>(number)), &Rule::concern), 1)
        << number;
}

// Runs every rule on folders, and gathers which report a fault, and which offer a fix of their own.
class RuleCensus : public FolderTest {
 protected:
  void take(const Draft& draft, Settings settings = {}) {
    settings.deep = true;
    for (const Finding& finding : run_pass(Context(draft, settings), all_rules(), Allowed::none).findings) {
      reporting.insert(finding.rule);
      if (finding.fix) fixing.insert(finding.rule);
    }
  }

  // For the faults that need a link, a repository or an earlier run, which a committed folder cannot hold.
  void take_changed(const std::string& fixture, const std::function<void()>& change, const Settings& settings = {}) {
    model = workspace.copy(fixture, std::to_string(++copies_));
    change();
    const Checkpoint checkpoint = scan_checkpoint(local_disk(), model);
    take(diagnose(checkpoint, settings, all_rules()).repaired.value_or(Draft{checkpoint}), settings);
    take({checkpoint}, settings);
  }

  std::set<std::string, std::less<>> reporting;
  std::set<std::string, std::less<>> fixing;

 private:
  int copies_ = 0;
};

TEST_F(RuleCensus, EveryRuleFiresAndOffersAFixExactlyIfItDocumentsOne) {
  for (const std::string& name : fixture_names()) {
    Checkpoint checkpoint = scan_checkpoint(local_disk(), fixture_path(name + "/model"));
    take({checkpoint}, {.targets = {"transformers4"}});
    if (!checkpoint.sets.empty() && checkpoint.sets[0].is_intact())
      take({checkpoint}, {.keep = checkpoint.sets[0].name()});
  }
  const auto lender = std::make_shared<const Checkpoint>(
      scan_checkpoint(local_disk(), fixture_path("text/chat-model-saved-by-4/model")));
  take({scan_checkpoint(local_disk(), fixture_path("healthy/sharded/model"))},
       {.base = {.checkpoint = lender, .is_named = true}, .is_copied = true});
  Dice dice(1);
  TrainedModel trained(dice);
  trained.save(workspace.path("original"));
  trained.config["rope_theta"] = 10;
  trained.tensors["lm_head.weight"] = normal_numbers({128, 64}, 0.02F, dice);
  trained.save(model);
  take({scan_checkpoint(local_disk(), model)}, {.base = {.checkpoint = std::make_shared<const Checkpoint>(
                                                             scan_checkpoint(local_disk(), workspace.path("original"))),
                                                         .is_named = true}});
  Checkpoint staged = scan_checkpoint(local_disk(), fixture_path("healthy/sharded/model"));
  staged.folder.edit().staged = StagedFacts{{}, {"model-00001-of-00002.safetensors"}};
  take({staged});
  take_changed("healthy/sharded", [&] { std::filesystem::create_symlink("nowhere", in_model("model.safetensors")); });
  take_changed("healthy/sharded", [&] { put(join_path(backup_path, "1/journal.json"), "{}"); });
  take_changed("pickle/sharded", [&] { expect_repair(); });
  take_changed("targets/class-not-named", [] {}, {.targets = {"vllm"}});
  take_changed("healthy/tied-without-flag",
               [&] { std::filesystem::rename(in_model("model.safetensors"), in_model("mine.safetensors")); });
  take_changed("distributed/zero1-2rank-bf16opt", [&] {
    expect_repair();
    std::filesystem::copy(in_model("global_step1"), in_model("global_step2"));
    put("latest", "global_step2");
  });
  const auto enlarge_last_value = [&] {
    const std::string name = "shard-00001-model-00001-of-00001.safetensors";
    std::string bytes = read_whole_file(in_model(name));
    put(name, bytes.replace(bytes.size() - 4, 4, raw_bytes<float>({1e30F})));
  };
  take_changed("distributed/dcp-2rank-torch213-hfwriter", enlarge_last_value, {.dtype = DType::f16});

  const auto base_in = [](const std::string& fixture) {
    return Settings{
        .base = {std::make_shared<const Checkpoint>(scan_checkpoint(local_disk(), fixture_path(fixture + "/model"))),
                 "", true}};
  };
  take_changed(
      "healthy/sharded", [] {}, base_in("healthy/sharded"));
  const auto move_layers = [&] {
    const StateDict moved = respelled(load_saved(model, "adapter_model"), ".layers.", ".text.layers.");
    put("adapter_model.safetensors", safetensors_of(moved));
    expect_repair();
  };
  take_changed("adapter/type-absent", move_layers, base_in("healthy/sharded"));

  for (const Rule& rule : all_rules()) {
    if (!rule.check) continue;  // it needs a run; see cases/commands/run_test.cpp
    EXPECT_TRUE(reporting.contains(rule.name)) << rule.name << " fires on no fixture; add one";
    EXPECT_EQ(fixing.contains(rule.name), !rule.repair.empty())
        << rule.name << ": its `repair` text and its fixtures disagree";
  }
}

TEST(Registry, TheGeneratedReferenceIsCurrent) {
  for (const auto& [format, path] : {std::pair("markdown", CKPT_DOCTOR_SOURCE "/docs/reference/rules.md"),
                                     std::pair("man", CKPT_DOCTOR_SOURCE "/man/ckpt-doctor-rules.7")}) {
    EXPECT_EQ(read_whole_file(path), run_tool({"explain", "--format", format}).out) << "Run ./dev docs.";
  }
}

}  // namespace
}  // namespace ckpt_doctor::testing
