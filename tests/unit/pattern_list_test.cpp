#include "analysis/lora/pattern_list.hpp"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <random>

namespace ckpt_doctor::lora {
namespace {

// PEFT's way: every key in turn.
PatternList::Match try_each(std::vector<Regex>& patterns, std::string_view path) {
  PatternList::Match match;
  for (std::size_t key = 0; key < patterns.size() && !match.key; ++key) {
    const auto result = patterns[key].matches(path);
    if (result == true) match.key = key;
    match.is_doubtful |= !result;
  }
  return match;
}

TEST(PatternList, FindsWhatTryingEveryKeyFinds) {
  const Strings letters{"a", "b", "1", ".", "a", "b", "A", "\xc3\xa9"};
  const Strings syntax{"\\.",   "\\d", "\\x61", "*",     "+", "?",   "{0}", "{1,2}", "{",
                       "(",     ")",   "(?:",   "(?i)",  "|", "^",   "$",   "[ab]",  "[]a]",
                       "(a|b)", ".*",  "[^.]",  "(?=a)", "]", "\\b", "[(]", "\\("};
  std::mt19937 random(1);
  const auto word = [&](unsigned syntax_in_ten) {
    std::string text;
    for (auto count = random() % 6; count > 0; --count) {
      const Strings& parts = random() % 10 < syntax_in_ten ? syntax : letters;
      text += parts[random() % parts.size()];
    }
    return text;
  };
  int matched = 0;
  for (unsigned round = 0; round < 1000; ++round) {
    const Strings keys{word(round % 6), word(round % 6), word(round % 6)};
    std::vector<Regex> patterns;
    for (const std::string& key : keys) patterns.emplace_back("(.*\\.)?(" + key + ")");
    PatternList list(keys);
    for (int i = 0; i < 40; ++i) {
      const std::string path = word(0);
      const PatternList::Match wanted = try_each(patterns, path);
      const PatternList::Match found = list.find(path);
      ASSERT_EQ(std::pair(found.key, found.is_doubtful), std::pair(wanted.key, wanted.is_doubtful))
          << join(keys, "  ") << " on " << path;
      matched += wanted.key ? 1 : 0;
    }
  }
  EXPECT_GT(matched, 2000);
}

TEST(PatternList, AKeyForEachModuleFindsItsOwn) {
  Strings keys;
  for (int layer = 0; layer < 300; ++layer) keys.push_back(fmt::format("^model\\.layers\\.{}\\..*(q|v)_proj", layer));
  PatternList list(keys);
  for (std::size_t layer = 0; layer < keys.size(); ++layer)
    EXPECT_EQ(list.find(fmt::format("model.layers.{}.self_attn.v_proj", layer)).key, layer);
  EXPECT_FALSE(list.find("model.layers.7.self_attn.k_proj").key);
}

TEST(PatternList, KeysOfDotsAreAllTried) {
  PatternList list({std::string(30, '.') + "b", std::string(30, '.') + "a"});
  EXPECT_EQ(list.find(std::string(60, '.') + "a").key, 1);
}

}  // namespace
}  // namespace ckpt_doctor::lora
