#include "base/text.hpp"

#include <gtest/gtest.h>

namespace ckpt_doctor::testing {
namespace {

TEST(Glob, MatchesWholeNames) {
  EXPECT_TRUE(matches_glob("*h.*.attn?bias", "transformer.h.10.attn.bias"));
  EXPECT_FALSE(matches_glob("h.*.bias", "transformer.h.10.bias"));
  EXPECT_FALSE(matches_glob("*.bias", "a.bias.b"));
}

TEST(Glob, TakesARunOfDigitsForAHash) {
  EXPECT_TRUE(matches_glob("rank_#.pt", "rank_12.pt"));
  EXPECT_FALSE(matches_glob("rank_#.pt", "rank_.pt"));
  EXPECT_FALSE(matches_glob("rank_?.pt", "rank_12.pt"));
}

TEST(PercentEncoding, TreatsHighBytesAsUnsigned) {
  EXPECT_EQ(percent_encoded("a\xFF%", [](char letter) { return letter != 'a'; }), "a%FF%25");
}

}  // namespace
}  // namespace ckpt_doctor::testing
