#include "support/folder_test.hpp"
#include "support/gguf_file.hpp"

namespace ckpt_doctor::testing {
namespace {

class SampledFolder : public FolderTest {
 protected:
  static Array nans(const Shape& shape) { return {DType::f32, shape, std::string(4 * product(shape), '\xFF')}; }
};

TEST_F(SampledFolder, AnyOneTensorOfAModelIsAnError) {
  put_llama_config();
  for (const auto& [name, array] : llama()) {
    put_in_shards(merged(llama(), {{name, {array.dtype, array.shape, std::string(array.bytes.size(), '\xFF')}}}));
    EXPECT_EQ(outline(), "damaged error[non-finite-values]") << name;
  }
}

TEST_F(SampledFolder, AVectorThatMayBeAnUnfilledBufferIsAWarning) {
  for (const auto& [name, severity] : {std::pair("attention.in_proj_bias", "error"), std::pair("block.gamma", "error"),
                                       std::pair("norm.g", "error"), std::pair("masked_spec_embed", "warning")}) {
    put("model.safetensors", safetensors_of({{name, nans({8})}}));
    EXPECT_THAT(outline(), HasSubstr(std::string(severity) + "[non-finite-values]")) << name;
  }
}

TEST_F(SampledFolder, AStridedTensorShowsItsOwnValuesAndNotThoseInItsGaps) {
  const std::string row_of_nan = nans({8}).bytes;
  const std::string row_of_zeros(row_of_nan.size(), '\0');
  const auto is_reported = [&](const std::string& storage, const Shape& strides) {
    TorchSave save;
    const std::string view = TorchSave::view(save.storage(DType::f32, storage), 0, {8, 2}, strides);
    put("pytorch_model.bin", save.archive(py::fields({{"layer.weight", view}})));
    return has(outline(), "error[non-finite-values]");
  };
  EXPECT_TRUE(is_reported(row_of_zeros + row_of_nan, {1, 8}));
  EXPECT_FALSE(is_reported(row_of_zeros + row_of_nan + row_of_zeros, {1, 16}));
}

TEST_F(SampledFolder, ACompressedTensorShows) {
  const auto deflated = [](const std::string& bytes) {  // as one stored block
    const auto size = static_cast<std::uint16_t>(bytes.size());
    return "\x01" + raw_bytes<std::uint16_t>({size, static_cast<std::uint16_t>(~size)}) + bytes;
  };
  TorchSave save;
  const Array weight = nans({64, 64});
  const std::string pickle = py::dumps(save.state_dict({{"layer.weight", weight}}));
  put("pytorch_model.bin", zip_of({{"archive/data.pkl", pickle},
                                   {"archive/data/0", deflated(weight.bytes), weight.bytes.size()},
                                   {"archive/version", "3\n"}},
                                  {.has_crcs = false}));
  EXPECT_THAT(outline(), HasSubstr("error[non-finite-values]"));
}

TEST_F(SampledFolder, AnyOneTensorOfASmallGgufFileShows) {
  for (std::size_t place = 0; place < gguf_llama().tensors.size(); ++place) {
    GgufFile file = gguf_llama();
    file.tensors[place].bytes = nans(file.tensors[place].dimensions).bytes;
    put("model.gguf", file.bytes());
    EXPECT_EQ(outline(), "damaged error[non-finite-values]") << file.tensors[place].name;
  }
}

}  // namespace
}  // namespace ckpt_doctor::testing
