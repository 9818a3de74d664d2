#include "analysis/architecture/stored_tensors.hpp"

#include <gtest/gtest.h>

namespace ckpt_doctor::architecture {
namespace {

StoredTensors named(const std::vector<std::string_view>& names) {
  static const Tensor any{};
  return StoredTensors(std::vector(names.size(), &any), names);
}

TEST(StoredTensors, FindsOlderSpellings) {
  const StoredTensors names = named({"a.LayerNorm.gamma", "conv.weight_g", "b.gamma"});
  EXPECT_EQ(names.find("a.LayerNorm.weight"), 0U);
  EXPECT_EQ(names.find("conv.parametrizations.weight.original0"), 1U);
  EXPECT_EQ(names.find("b.gamma"), 2U);
  EXPECT_EQ(names.find("b.weight"), std::nullopt);
}

TEST(StoredTensors, PrefersTheNameAsItIsStored) {
  EXPECT_EQ(named({"LayerNorm.gamma", "LayerNorm.weight"}).find("LayerNorm.weight"), 1U);
}

TEST(StoredTensors, FindsTheFirstOfARepeatedName) {
  std::vector<Tensor> tensors(3);
  tensors[1].name = tensors[2].name = "twice";
  const TensorLookup lookup(pointers_to(tensors));
  EXPECT_EQ(StoredTensors(lookup).find("twice"), 1U);
}

}  // namespace
}  // namespace ckpt_doctor::architecture
