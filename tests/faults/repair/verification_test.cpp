#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "engine/diagnose.hpp"
#include "faults/repair/subject.hpp"
#include "rules/registry.hpp"
#include "scan/scan.hpp"
#include "support/state_dict.hpp"
#include "write/copy_layout.hpp"
#include "write/output_folder.hpp"
#include "write/prediction.hpp"
#include "write/transaction.hpp"

namespace ckpt_doctor::testing {
namespace {

using Mistake = std::function<void(Plan&)>;

// The subject's repair, as a planner with this mistake would make it.
Plan mistaken_plan(const RepairCase& subject, const Mistake& mistake) {
  Plan plan = make_plan(diagnose(scan_checkpoint(local_disk(), subject.folder), {}, all_rules()).repaired.value(), {});
  mistake(plan);
  return plan;
}

const std::map<std::string, Mistake>& mistakes() {
  static const std::map<std::string, Mistake> by_complaint{
      {"missing-shard", [](Plan& plan) { plan.outputs.pop_back(); }},
      {"invalid-json", [](Plan& plan) { plan.outputs.front().text += ","; }},
      // Two 16-bit dtypes, so that every size stays right and no rule can tell.
      {"planned tensors",
       [](Plan& plan) { plan.outputs.back().text = replaced(plan.outputs.back().text, R"("BF16")", R"("F16" )"); }},
  };
  return by_complaint;
}

TEST(Verification, FilesThatDoNotBearThePlanOutCancelTheRepair) {
  for (const auto& [complaint, mistake] : mistakes()) {
    RepairCase subject;
    const Plan plan = mistaken_plan(subject, mistake);
    EXPECT_THAT([&] { commit_repair(subject.disk, plan); },
                ::testing::ThrowsMessage<Error>(::testing::HasSubstr(complaint)));
    expect_untouched(subject);
  }
}

TEST(Verification, TheyCancelACopyToo) {
  for (const auto& [complaint, mistake] : mistakes()) {
    RepairCase subject;
    const OutputFolder output = output_folder_at(subject.workspace.path("copy"), subject.folder, subject.folder);
    const Copy copy = lay_out_copy(subject.folder, {{{}, mistaken_plan(subject, mistake)}});
    EXPECT_THAT([&] { publish(subject.disk, copy.plan, output); },
                ::testing::ThrowsMessage<Error>(::testing::HasSubstr(complaint)));
    EXPECT_FALSE(status_of(subject.workspace.path("copy")).exists());
  }
}

TEST(Verification, TheCommandReadsItsStagedFilesAgain) {
  RepairCase subject;
  // After the writer has read its own output back, and before anything moves.
  subject.disk.at(Action::sync_file, "new/",
                  [&] { put_file(subject.in_backup("1/new/model.safetensors.index.json"), "{"); });
  EXPECT_TRUE(ended(subject.fix(), 2, "did not predict"));
  expect_untouched(subject);
}

TEST(Verification, WithoutLocksASecondCopyLeavesTheFirstAlone) {
  RepairCase subject;
  const Strings flags{"--output", subject.workspace.path("copy")};
  WatchedDisk first({.locking = Disk::Locking::unsupported});
  WatchedDisk second({.locking = Disk::Locking::unsupported});
  first.at(Action::create, "00002-of-00002",
           [&] { EXPECT_TRUE(ended(subject.fix(second, flags), 2, "another ckpt-doctor")); });
  EXPECT_TRUE(ended(subject.fix(first, flags), 0));
  EXPECT_EQ(load_saved(flags[1]), load_saved(fixture_path("pickle/sharded/want")));
}

TEST(Verification, AnotherConfigOrAnotherErrorOfTheSameRuleIsNoMatch) {
  const Workspace workspace;
  const std::string folder = workspace.copy("healthy/sharded");
  const auto scan_with = [&](const std::string& settings) {
    put_file(folder + "/generation_config.json", settings);
    return scan_checkpoint(local_disk(), folder);
  };
  const std::string planned = R"({"do_sample": true, "top_k": -1, "top_p": 0.5})";
  const Prediction prediction = predict({scan_with(planned)}, {});
  EXPECT_NO_THROW(require_match(prediction, scan_with(planned)));
  for (const auto& [settings, complaint] :
       {std::pair(replaced(planned, "0.5", "0.6"), "generation_config.json would not be as planned"),
        std::pair(replaced(planned, "-1", "-2"), "generation_config.json would not be as planned"),
        std::pair(replaced(planned, "0.5", R"(0.5, "num_beams": 0)"), "did not predict")}) {
    const Checkpoint written = scan_with(settings);
    EXPECT_THAT([&] { require_match(prediction, written); },
                ::testing::ThrowsMessage<Error>(::testing::HasSubstr(complaint)));
  }
}

}  // namespace
}  // namespace ckpt_doctor::testing
