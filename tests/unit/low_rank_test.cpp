#include "values/low_rank.hpp"

#include "support/lora_test.hpp"
#include "unit/all_kernels.hpp"
#include "values/product_kernel.hpp"
#include "values/reader.hpp"

namespace ckpt_doctor::testing {
namespace {

Tensor in_memory(const Array& array) {
  const auto compute = [=](const std::vector<Tensor>& /*inputs*/, std::uint64_t offset, std::span<char> into) {
    ASSERT_EQ(array.bytes.copy(into.data(), into.size(), offset), into.size());
  };
  return {.form = Shared(TensorForm{array.shape, {}, std::make_shared<const Formula>(Formula{{}, compute})})};
}

TEST(LowRank, EveryKernelGivesTheSameBits) {
  Dice dice(3);
  for (int round = 0; round < 40; ++round) {
    const std::size_t rows = dice.between(1, 9);
    const std::size_t rank = dice.between(1, 20);
    const std::size_t columns = dice.between(1, 70);
    const auto floats = [&](std::size_t count) {
      const std::vector<double> numbers = numbers_of(dice.floats({count}));
      return std::vector<float>(numbers.begin(), numbers.end());
    };
    const std::vector<float> left = floats(rows * rank);
    const std::vector<float> right = floats(tiled_size(rank, columns));
    const std::vector<float> start = floats(rows * columns);
    const auto sums_by = [&](const Kernels& kernels) {
      std::vector<float> sums = start;
      add_product({left.data(), right.data(), rows, rank, columns, 0.3F}, sums, kernels);
      return sums;
    };
    for (const Kernels& kernels : all_kernels()) EXPECT_EQ(sums_by(kernels), sums_by(scalar_kernels()));
  }
}

TEST(LowRank, AnyRangeIsThatOfTheWholeSum) {
  Dice dice(4);
  for (int round = 0; round < 12; ++round) {
    const std::uint64_t rows = dice.between(1, 400);
    const std::uint64_t columns = dice.between(1, 300);
    const std::uint64_t rank = dice.between(1, 5);
    const bool is_transposed = dice.flip();
    const Array weight = dice.floats({rows, columns});
    const Array left = dice.floats({rows * rank});
    const Array right = dice.floats({rank * columns});
    const MatrixView left_view =
        is_transposed ? MatrixView{in_memory(left), 1, rows} : MatrixView{in_memory(left), rank};
    const MatrixView right_view =
        is_transposed ? MatrixView{in_memory(right), 1, rank} : MatrixView{in_memory(right), columns};
    const Tensor sum = with_update(in_memory(weight), {left_view, right_view, rank, 2}, DType::f32);
    const std::uint64_t first = dice.between(0, rows * columns - 1);
    std::vector<float> found(dice.between(1, rows * columns - first));
    read_floats(sum, first, found);
    const auto [w, l, r] = std::tuple(numbers_of(weight), numbers_of(left), numbers_of(right));
    for (std::uint64_t at = first; at < first + found.size(); ++at) {
      double wanted = w[at];
      for (std::uint64_t k = 0; k < rank; ++k)
        wanted += 2 * l[at / columns * left_view.row_stride + k * left_view.column_stride] *
                  r[k * right_view.row_stride + at % columns * right_view.column_stride];
      ASSERT_NEAR(found[at - first], wanted, 1e-4) << round << " " << at;
    }
  }
}

}  // namespace

}  // namespace ckpt_doctor::testing
