#include "values/reader.hpp"

#include <gtest/gtest.h>

#include "support/state_dict.hpp"
#include "support/workspace.hpp"

namespace ckpt_doctor::testing {
namespace {

class StridedViews : public ::testing::Test {
 protected:
  void SetUp() override {
    put_file(workspace_.path("storage"), bytes_);
    storage_ =
        std::make_shared<const Storage>(Storage{local_disk().open(workspace_.path("storage")), 0, bytes_.size()});
  }

  // Reads the view whole and in a random window, and compares both with fetching one element at a time.
  void expect_naive_result(DType dtype, const Shape& shape, const Shape& strides) {
    SCOPED_TRACE(shape_text(shape) + " with strides " + shape_text(strides));
    const std::uint64_t unit = unit_size(dtype);
    const std::uint64_t offset = unit * dice.between(0, 9);
    const std::uint64_t count = product(shape);
    std::string wanted;
    for (std::uint64_t element = 0; element < count; ++element) {
      std::uint64_t place = 0;
      std::uint64_t rest = element;
      for (std::size_t axis = shape.size(); axis-- > 0; rest /= shape[axis])
        place += rest % shape[axis] * strides[axis];
      wanted.append(bytes_, offset + place * unit, unit);
    }

    Tensor tensor = make_tensor({}, dtype, shape);
    tensor.form.edit().pieces.push_back(make_piece(storage_, offset, {Shape(shape.size()), shape, strides}, shape));
    const auto expect_window = [&](std::uint64_t first, std::uint64_t size) {
      std::string found(size * unit, '\0');
      read_values(tensor, first * unit, found);
      EXPECT_TRUE(found == wanted.substr(first * unit, size * unit)) << size << " elements from " << first;
    };
    expect_window(0, count);
    const std::uint64_t first = dice.between(0, count - 1);
    expect_window(first, dice.between(1, count - first));
  }

  Dice dice{5};

 private:
  Workspace workspace_;
  std::string bytes_ = Dice(4).bytes(1 << 20);
  StoragePtr storage_;
};

TEST_F(StridedViews, RandomOnesMatchANaiveReader) {
  for (int round = 0; round < 400; ++round) {
    Shape shape(dice.between(0, 4));
    Shape strides;
    for (std::uint64_t& size : shape) {
      size = dice.between(1, 6);
      strides.push_back(dice.between(0, std::array{1U, 8U, 5000U}.at(dice.between(0, 2))));
    }
    expect_naive_result(std::array{DType::u8, DType::bf16, DType::f32, DType::i64}.at(dice.between(0, 3)), shape,
                        strides);
  }
}

TEST_F(StridedViews, LargeTransposesMatchANaiveReader) {
  for (const DType dtype : {DType::u8, DType::f16, DType::f32, DType::f64}) {
    expect_naive_result(dtype, {131, 257}, {1, 131});
    expect_naive_result(dtype, {3, 67, 70}, {67, 1, 300});
  }
}

}  // namespace
}  // namespace ckpt_doctor::testing
