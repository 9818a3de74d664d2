#include "analysis/architecture/stored_tensors.hpp"

#include <gtest/gtest.h>

namespace ckpt_doctor::architecture {
namespace {

TEST(StoredTensors, FindsOlderSpellings) {
  const StoredTensor tensors[] = {{"a.LayerNorm.gamma", {}, true}, {"conv.weight_g", {}, true}, {"b.gamma", {}, true}};
  const StoredTensors names(tensors);
  EXPECT_EQ(names.find("a.LayerNorm.weight"), 0U);
  EXPECT_EQ(names.find("conv.parametrizations.weight.original0"), 1U);
  EXPECT_EQ(names.find("b.gamma"), 2U);
  EXPECT_EQ(names.find("b.weight"), std::nullopt);
}

TEST(StoredTensors, PrefersTheNameAsItIsStored) {
  const StoredTensor tensors[] = {{"LayerNorm.gamma", {}, true}, {"LayerNorm.weight", {}, true}};
  EXPECT_EQ(StoredTensors(tensors).find("LayerNorm.weight"), 1U);
}

}  // namespace
}  // namespace ckpt_doctor::architecture
