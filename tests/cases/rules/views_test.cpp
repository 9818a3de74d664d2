#include "support/folder_test.hpp"

namespace ckpt_doctor::testing {
namespace {

class Views : public FolderTest {
 protected:
  // Two slices of the columns of one 6 by 8 matrix.
  void put_column_slices(std::uint64_t second_start) {
    put("config.json", R"({"model_type": "custom_net"})");
    TorchSave save;
    const std::string storage = save.storage(DType::f32, matrix_.bytes);
    put("pytorch_model.bin",
        save.archive(py::fields({{"q.weight", TorchSave::view(storage, 0, {6, 4}, {8, 1})},
                                 {"k.weight", TorchSave::view(storage, second_start, {6, 4}, {8, 1})}})));
  }

  [[nodiscard]] Array columns_from(std::uint64_t start) const {
    Array slice{DType::f32, {6, 4}, ""};
    for (std::uint64_t row = 0; row < 6; ++row) slice.bytes += matrix_.bytes.substr(4 * (8 * row + start), 16);
    return slice;
  }

 private:
  Array matrix_ = Dice(1).floats({6, 8});
};

TEST_F(Views, ColumnSlicesThatInterleaveAreNotShared) {
  put_column_slices(4);
  EXPECT_THAT(check().rules(), Not(Contains("shared-tensors")));
  expect_repair();
  EXPECT_EQ(load_saved(model), (StateDict{{"q.weight", columns_from(0)}, {"k.weight", columns_from(4)}}));
}

TEST_F(Views, ColumnSlicesWithACommonColumnAreSharedAndBothKept) {
  put_column_slices(3);
  EXPECT_THAT(check().rules(), Contains("shared-tensors"));
  expect_repair();
  EXPECT_EQ(load_saved(model), (StateDict{{"q.weight", columns_from(0)}, {"k.weight", columns_from(3)}}));
}

TEST_F(Views, SlicesFailMergekitsLazyReader) {
  put_column_slices(4);
  EXPECT_THAT(outline(), HasSubstr("warning[pickle-weights]"));
  EXPECT_THAT(outline({"--target", "mergekit"}), HasSubstr("warning[pickle-weights]"));
  EXPECT_THAT(outline({"--target", "mergekit-lazy"}), HasSubstr("error[pickle-weights]"));
}

}  // namespace
}  // namespace ckpt_doctor::testing
