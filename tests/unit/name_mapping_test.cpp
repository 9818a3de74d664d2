#include "analysis/weights/name_mapping.hpp"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <map>

namespace ckpt_doctor::testing {
namespace {

using NamePairs = std::map<std::string, std::string>;

std::vector<NamePattern> patterns_between(const Strings& stored, const Strings& wanted) {
  const auto unshaped = [](const std::string& name) { return NamedShape{name}; };
  return find_name_patterns(transformed(stored, unshaped), transformed(wanted, unshaped));
}

NamePairs mapping_between(const Strings& stored, const Strings& wanted) {
  NamePairs pairs;
  for (const NamePattern& pattern : patterns_between(stored, wanted)) {
    for (const auto& [from, to] : pattern.pairs) pairs[stored[from]] = wanted[to];
  }
  return pairs;
}

// A name for each of `layers` times `experts`.
Strings name_grid(const std::string& form, int layers, int experts) {
  Strings names;
  for (int at = 0; at < layers * experts; ++at)
    names.push_back(fmt::format(fmt::runtime(form), at / experts, at % experts));
  return names;
}

TEST(NameMapping, FollowsSegmentsAndNumbersWhereverTheyGo) {
  const Strings wanted = name_grid("model.layers.{0}.mlp.experts.{1}.w1.weight", 3, 3);
  for (const char* form :
       {"model.inner.layers.{0}.mlp.experts.{1}.w1.weight", "layers.{0}.experts.{1}.w1.weight",
        "model.layers.{0}.mlp.experts.w1.weight{1}", "model.layers_{0}.mlp.w1.experts.{1}.weight",
        "model.experts.{1}.layers.{0}.mlp.w1.weight", "model.layers.{0:02}.mlp.experts.w1.weight.{1}"}) {
    const Strings stored = name_grid(form, 3, 3);
    const NamePairs found = mapping_between(stored, wanted);
    ASSERT_EQ(found.size(), wanted.size()) << form;
    for (std::size_t at = 0; at < wanted.size(); ++at) EXPECT_EQ(found.at(stored[at]), wanted[at]);
    EXPECT_FALSE(patterns_between(stored, wanted).at(0).guesses_numbers) << form;
  }
}

TEST(NameMapping, NumbersThatNoSegmentTellsApartAreAGuessOnlyIfBothOrdersFit) {
  const auto guesses = [](int layers, int experts) {
    return patterns_between(name_grid("layers.experts.up.weight.{0}.{1}", layers, experts),
                            name_grid("layers.{0}.experts.{1}.up.weight", layers, experts))
        .at(0)
        .guesses_numbers;
  };
  EXPECT_TRUE(guesses(2, 2));
  EXPECT_FALSE(guesses(2, 3));
}

TEST(NameMapping, NeverChangesANumberOrTheModuleThatHoldsATensor) {
  EXPECT_THAT(mapping_between({"layers.2.q.weight"}, {"layers.0.q.weight"}), ::testing::IsEmpty());
  EXPECT_THAT(
      mapping_between({"x.layers.1.q.weight", "x.layers.2.q.weight"}, {"layers.0.q.weight", "layers.1.q.weight"}),
      ::testing::IsEmpty());
  EXPECT_THAT(mapping_between({"attention.wq.weight"}, {"attention.q_proj.weight"}), ::testing::IsEmpty());
  EXPECT_THAT(mapping_between({"mlp.w1.weight", "mlp.w3.weight"}, {"mlp.gate.weight", "mlp.up.weight"}),
              ::testing::IsEmpty());
  EXPECT_THAT(mapping_between({"x.norm.bias"}, {"norm.weight"}), ::testing::IsEmpty());
}

TEST(NameMapping, ShapesMustAgree) {
  const Shape wide{2, 4};
  const Shape tall{4, 2};
  EXPECT_THAT(find_name_patterns({{"x.up.weight", &wide}}, {{"up.weight", &tall}}), ::testing::IsEmpty());
  EXPECT_EQ(find_name_patterns({{"x.up.weight", &wide}}, {{"up.weight", &wide}}).size(), 1U);
}

TEST(NameMapping, TheSmallerChangeWinsAndAnEqualOneIsARival) {
  const Strings wanted{"decoder.fc.weight", "encoder.fc.weight"};
  const Strings stored{"x.encoder.fc.weight", "x.decoder.fc.weight"};
  EXPECT_EQ(mapping_between(stored, wanted), (NamePairs{{stored[0], wanted[1]}, {stored[1], wanted[0]}}));
  EXPECT_EQ(patterns_between(stored, wanted).at(0).rival, "");
  EXPECT_EQ(patterns_between({"fc.weight"}, wanted).at(0).rival, wanted[1]);
  EXPECT_EQ(patterns_between({"a.fc.weight", "b.fc.weight"}, {"fc.weight"}).at(0).rival, "b.fc.weight");
}

TEST(NameMapping, GivesUpOnNamesThatAllResembleEachOther) {
  EXPECT_THAT(patterns_between(name_grid("a{0}x.fc.weight", 5000, 1), name_grid("b{0}x.fc.weight", 5000, 1)),
              ::testing::IsEmpty());
}

}  // namespace
}  // namespace ckpt_doctor::testing
