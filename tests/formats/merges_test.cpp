#include "formats/merges.hpp"

#include <gmock/gmock.h>

namespace ckpt_doctor::testing {
namespace {

TEST(Merges, TheFirstFaultIsFoundInWhicheverBatch) {
  Vocabulary vocabulary;
  for (const char* token : {"a", "b", "ab"}) vocabulary.add(token, vocabulary.size());
  vocabulary.build_index();
  for (const std::size_t sound : {0U, 31U, 16383U, 16384U, 40000U}) {
    std::string lines;
    for (std::size_t i = 0; i < sound; ++i) lines += "a b\n";
    EXPECT_EQ(fault_in_merges(lines, vocabulary), "");
    EXPECT_THAT(fault_in_merges(lines + "b a\n" + lines + "b b\nab\n", vocabulary),
                ::testing::HasSubstr("needs \"ba\""));
    EXPECT_THAT(fault_in_merges(lines + "ab\n" + lines + "b b\n", vocabulary), ::testing::HasSubstr("no pair"));
  }
}

}  // namespace

}  // namespace ckpt_doctor::testing
