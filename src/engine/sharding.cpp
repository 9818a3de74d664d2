#include "engine/sharding.hpp"

#include <fmt/format.h>

#include "analysis/architecture/quantized_modules.hpp"
#include "formats/json/json.hpp"
#include "formats/safetensors/safetensors.hpp"

namespace ckpt_doctor {
namespace {

// No less than a tensor adds to a file in which no offset has more than so many digits.
std::uint64_t size_with_entry(const Tensor& tensor, std::size_t digits) {
  constexpr std::string_view punctuation = R"(:{"dtype":"","shape":,"data_offsets":[,]},)";
  return tensor.byte_size() + punctuation.size() + json::quote(tensor.name).size() + info(tensor.dtype).name.size() +
         shape_text(tensor.shape()).size() + 2 * digits;
}

}  // namespace

std::vector<std::vector<Tensor>> deal_into_shards(const std::vector<const Tensor*>& tensors, const Metadata& metadata,
                                                  std::uint64_t largest_file) {
  // transformers 4 looks for the scales of a weight in the weight's own shard.
  const architecture::QuantizedModules quantized(tensors);
  using Unit = std::pair<std::string_view, const Tensor*>;
  std::vector<Unit> units = transformed(tensors, [&](const Tensor* tensor) {
    return Unit(quantized.module_of(tensor->name).value_or(tensor->name), tensor);
  });
  std::ranges::stable_sort(units, natural_less, &Unit::first);

  Metadata declared = metadata;
  declared.try_emplace("format", "pt");
  constexpr std::uint64_t most_padding = 8;
  const std::uint64_t empty_size = safetensors::format_header({}, declared).size() + most_padding;
  const std::size_t digits = fmt::format_int(largest_file).size();
  std::vector<std::vector<Tensor>> shards(1);
  std::uint64_t filled = empty_size;
  for (auto first = units.begin(); first != units.end();) {
    const auto end = std::find_if(first, units.end(), [&](const Unit& unit) { return unit.first != first->first; });
    std::uint64_t size = 0;
    for (const Unit& unit : std::span(first, end)) size += size_with_entry(*unit.second, digits);
    if (!shards.back().empty() && filled + size > largest_file) {
      shards.emplace_back();
      filled = empty_size;
    }
    filled += size;
    for (; first != end; ++first) shards.back().push_back(*first->second);
  }
  return shards;
}

}  // namespace ckpt_doctor
