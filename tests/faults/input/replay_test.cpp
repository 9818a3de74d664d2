#include <gtest/gtest.h>

#include "faults/input/inputs.hpp"
#include "fuzz/targets.hpp"
#include "support/workspace.hpp"

namespace ckpt_doctor::hostile {
namespace {

TEST(Replay, InputsThatOnceFoundAFault) {
  const std::string root = CKPT_DOCTOR_SOURCE "/tests/fuzz/found";
  ASSERT_FALSE(list_folder(root).empty());
  for (const std::string& target : list_folder(root)) {
    for (const auto& [name, input] : testing::snapshot(join_path(root, target)))
      EXPECT_NO_THROW(fuzz::target_named(target).run(input)) << target << "/" << name;
  }
}

TEST(Replay, EveryTargetAcceptsItsSeeds) {
  for (const fuzz::Target& target : fuzz::targets()) {
    const Strings seeds = target.seeds();
    ASSERT_FALSE(seeds.empty()) << target.name;
    EXPECT_NO_THROW(target.run(seeds.front())) << target.name;
    EXPECT_NO_THROW(target.run(seeds.back())) << target.name;
  }
}

TEST(Replay, SeededChangesBreakNoPromise) {
  fuzz::Random random(8);
  for (const fuzz::Target& target : fuzz::targets()) {
    if (target.mutate == nullptr) continue;
    const Strings seeds = target.seeds();
    for (int round = 0; round < (is_optimised ? 100 : 10); ++round) {
      const std::string input = target.mutate(target.mutate(fuzz::any_in(seeds, random), random), random);
      EXPECT_NO_THROW(target.run(input)) << target.name << ": " << input.substr(0, 300);
    }
  }
}

}  // namespace
}  // namespace ckpt_doctor::hostile
