#include "support/folder_test.hpp"

namespace ckpt_doctor::testing {
namespace {

class ZeroRuns : public FolderTest {
 protected:
  static constexpr std::uint64_t row = 1024;

  [[nodiscard]] Strings rules_with_zeros(const std::string& name, std::uint64_t from, std::uint64_t count) const {
    Dice dice(2);
    StateDict tensors{{"embed_tokens.weight", dice.floats({64, row / 4})},
                      {"proj.bias", dice.floats({row / 4})},
                      {"proj.weight", dice.floats({64, row / 4})}};
    tensors.at(name).bytes.replace(from, count, count, '\0');
    put("model.safetensors", safetensors_of(tensors));
    EXPECT_THAT(check().rules(), Not(Contains("zeroed-weights"))) << "a plain check reads no values";
    return check({"--deep"}).rules();
  }
};

TEST_F(ZeroRuns, ADownloadThatStoppedInARowIsDamage) {
  EXPECT_THAT(rules_with_zeros("proj.weight", 20 * row + 100, 44 * row - 100), Contains("zeroed-weights"));
}

TEST_F(ZeroRuns, AHoleInTheMiddleIsDamage) {
  EXPECT_THAT(rules_with_zeros("embed_tokens.weight", 3 * row + 200, 30 * row), Contains("zeroed-weights"));
}

TEST_F(ZeroRuns, ReservedRowsAndZeroBiasesAreFine) {
  EXPECT_THAT(rules_with_zeros("embed_tokens.weight", 32 * row, 32 * row), Not(Contains("zeroed-weights")));
  EXPECT_THAT(rules_with_zeros("proj.bias", 0, row), Not(Contains("zeroed-weights")));
}

}  // namespace
}  // namespace ckpt_doctor::testing
