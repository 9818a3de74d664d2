#include "values/ggml_blocks.hpp"

#include <memory>

#include "values/reader.hpp"

namespace ckpt_doctor {

std::optional<Matrix> matrix_of_blocks(const Tensor& tensor, const Kernels& kernels) {
  const BlockDecoder decode = kernels.decoder_of(tensor.blocks()->name);
  if (decode == nullptr || tensor.blocks()->bytes == 0 || tensor.element_count() == 0) return std::nullopt;
  const std::uint64_t columns = tensor.shape().back();
  const auto read_run = [=](std::uint64_t first, std::span<float> into) {
    const BlockEncoding& encoding = *tensor.blocks();
    const std::uint64_t skipped = first % encoding.values;
    const std::uint64_t count = (skipped + into.size() + encoding.values - 1) / encoding.values;
    const auto bytes = std::make_unique_for_overwrite<std::uint8_t[]>(count * encoding.bytes);
    read_values(tensor, first / encoding.values * encoding.bytes,
                {reinterpret_cast<char*>(bytes.get()), count * encoding.bytes});
    if (count * encoding.values == into.size()) return decode(bytes.get(), encoding, into);
    std::vector<float> whole(count * encoding.values);
    const double noise = decode(bytes.get(), encoding, whole);
    std::copy_n(&whole[skipped], into.size(), into.begin());
    return noise * static_cast<double>(into.size()) / static_cast<double>(whole.size());
  };
  return Matrix{tensor.element_count() / columns, columns, [=](const Tile& tile, std::span<float> into) {
                  const std::uint64_t run = tile.columns == columns ? tile.size() : tile.columns;
                  double noise = 0;
                  for (std::uint64_t done = 0; done < tile.size(); done += run)
                    noise +=
                        read_run((tile.row + done / tile.columns) * columns + tile.column, into.subspan(done, run));
                  return noise;
                }};
}

}  // namespace ckpt_doctor
