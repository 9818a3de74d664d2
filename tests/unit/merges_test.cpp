#include "formats/tokenizer/merges.hpp"

#include <fmt/core.h>
#include <gmock/gmock.h>

namespace ckpt_doctor::testing {
namespace {

TEST(Merges, TheFirstFaultIsFoundInWhicheverBatch) {
  const Runtime runtime{.jobs = 2};
  const RuntimeScope scope(runtime);
  Vocabulary vocabulary;
  for (const char* token : {"a", "b", "ab"}) vocabulary.add(token, vocabulary.size());
  vocabulary.build_index();
  for (const std::size_t sound : {0U, 31U, 16383U, 16384U, 40000U}) {
    std::string lines;
    for (std::size_t i = 0; i < sound; ++i) lines += "a b\n";
    EXPECT_EQ(fault_in_merges(lines, vocabulary), "");
    EXPECT_THAT(fault_in_merges(fmt::format("{0}b a\n{0}b b\nab\n", lines), vocabulary),
                ::testing::HasSubstr("needs \"ba\""));
    EXPECT_THAT(fault_in_merges(fmt::format("{0}ab\n{0}b b\n", lines), vocabulary), ::testing::HasSubstr("no pair"));
  }
}

}  // namespace

}  // namespace ckpt_doctor::testing
