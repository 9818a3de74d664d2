#include "values/select.hpp"

#include <algorithm>

#include "values/reader.hpp"

namespace ckpt_doctor {

Tensor select_along(Tensor tensor, std::size_t axis, const std::vector<bool>& mask) {
  std::vector<std::uint64_t> kept;
  for (std::size_t index = 0; index < mask.size(); ++index) {
    if (mask[index]) kept.push_back(index);
  }
  Tensor selected = make_tensor(tensor.name, tensor.dtype, tensor.shape());
  selected.form.edit().shape.at(axis) = kept.size();
  const std::uint64_t step = contiguous_strides(tensor.shape()).at(axis) * unit_size(tensor.dtype);

  const auto compute = [=, length = mask.size()](const std::vector<Tensor>& inputs, std::uint64_t offset,
                                                 std::span<char> into) {
    // The input is read in order through a window, since a column has one element in each row.
    constexpr std::uint64_t window_size = 64 << 10;
    std::vector<char> window;
    std::uint64_t window_start = 0;
    while (!into.empty()) {
      const std::uint64_t slice = offset / step;
      const std::uint64_t from = (slice / kept.size() * length + kept[slice % kept.size()]) * step + offset % step;
      if (from >= window_start + window.size()) {
        window_start = from;
        window.resize(std::min(window_size, inputs[0].byte_size() - from));
        read_values(inputs[0], from, window);
      }
      const auto count =
          std::min<std::uint64_t>({into.size(), step - offset % step, window_start + window.size() - from});
      std::copy_n(window.data() + (from - window_start), count, into.data());
      into = into.subspan(count);
      offset += count;
    }
  };
  selected.form.edit().formula = std::make_shared<const Formula>(Formula{{std::move(tensor)}, compute});
  return selected;
}

}  // namespace ckpt_doctor
