#include "ckpt_doctor/rules/registry.hpp"

#include <set>

#include "ckpt_doctor/engine/rule.hpp"
#include "fixtures/cases.hpp"
#include "support/folder_test.hpp"

namespace ckpt_doctor::testing {
namespace {

TEST(Registry, EveryRuleIsUniquelyNamedAndDocumented) {
  std::set<std::string_view> names;
  for (const Rule& rule : all_rules()) {
    SCOPED_TRACE(rule.name);
    EXPECT_TRUE(names.insert(rule.name).second);
    EXPECT_THAT(std::string(rule.name), ::testing::MatchesRegex("[a-z]+(-[a-z]+)+"));
    EXPECT_NE(rule.check, nullptr);
    for (const std::string_view text : {rule.summary, rule.explanation, rule.cause}) {
      EXPECT_TRUE(text.ends_with('.')) << text;
      EXPECT_EQ(std::count(text.begin(), text.end(), '`') % 2, 0) << text;
    }
  }
}

TEST(Registry, EveryRuleHasAFixtureOrANamedTest) {
  // These need a link, a repository or an earlier run, which a committed folder cannot hold.
  const std::map<std::string_view, std::pair<std::string, std::string>> tests{
      {"cast-overflow", {"distributed/zero_test.cpp", "RefusesACastThatOverflows"}},
      {"interrupted-repair", {"rules/files_test.cpp", "AHalfMovedFolderHasOnlyThatFault"}},
      {"kept-originals", {"rules/files_test.cpp", "KeptOriginalsAreNotedUntilCleaned"}},
      {"not-in-lfs", {"rules/files_test.cpp", "AStagedFileOutsideLfsIsAnError"}},
      {"stale-consolidation", {"distributed/zero_test.cpp", "FollowsLatestAsItMovesOn"}},
      {"unreadable-file", {"rules/files_test.cpp", "ADanglingLinkIsUnreadable"}}};
  Strings in_fixtures;
  for (const std::string& name : fixture_names()) {
    for (const std::string& rule : case_of(name).at("rules").get<Strings>()) in_fixtures.push_back(rule);
  }
  for (const Rule& rule : all_rules()) {
    if (contains(in_fixtures, rule.name)) continue;
    ASSERT_TRUE(tests.contains(rule.name)) << rule.name << " has no fixture";
    const auto& [file, test] = tests.at(rule.name);
    const std::string source = read_whole_file(CKPT_DOCTOR_SOURCE "/tests/" + file);
    EXPECT_TRUE(has(source, test) && has(source, rule.name)) << file << " has no test of " << rule.name;
  }
}

TEST(Registry, TheGeneratedReferenceIsCurrent) {
  for (const auto& [format, path] : {std::pair("markdown", CKPT_DOCTOR_SOURCE "/docs/rules.md"),
                                     std::pair("man", CKPT_DOCTOR_SOURCE "/man/ckpt-doctor-rules.7")}) {
    EXPECT_EQ(read_whole_file(path), run_tool({"explain", "--format", format}).out) << "Run ./dev docs.";
  }
}

}  // namespace
}  // namespace ckpt_doctor::testing
