#include "analysis/comparison/schemes.hpp"

#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "formats/json/json.hpp"
#include "values/quantized.hpp"
#include "values/reader.hpp"

namespace ckpt_doctor::comparison {
namespace {

std::uint64_t divided_up(std::uint64_t size, std::uint64_t parts) {
  return parts == 0 ? 0 : (size + parts - 1) / parts;
}

class ModuleDecoder {
 public:
  ModuleDecoder(const architecture::PackedGroup& group, const Tensor& values, const TensorLookup& tensors)
      : group_(group), values_(values), tensors_(tensors), module_(group.module_of(values)) {
    if (group.scheme == nullptr || !group.fit.faults.empty()) malformed("its scheme is not known");
    shape_ = group.fit.unpacked.empty() ? values.shape() : group.fit.unpacked;
    if (const Tensor* stated = find(".weight_shape"); stated != nullptr && stated->element_count() == 2) {
      shape_.clear();
      for (const float size : matrix_of(*stated, 2).values_in({0, 1, 0, 2}))
        shape_.push_back(size >= 1 && size < 0x1p24 ? static_cast<std::uint64_t>(size) : 0);
    }
    if (group.scheme->name == "bitsandbytes 4-bit") read_state();
    if (shape_.size() < 2 || contains(shape_, 0U)) malformed("its shape is not known");
    columns_ = shape_.back();
    rows_ = product(shape_) / columns_;
  }

  [[nodiscard]] const Shape& shape() const { return shape_; }

  Matrix decode(const Json& settings) {
    add_group_sizes(settings, 0);
    using Decoder = Quantized (ModuleDecoder::*)(const Json&) const;
    static const std::map<std::string, Decoder> decoders{{"GPTQ", &ModuleDecoder::gptq},
                                                         {"AWQ", &ModuleDecoder::awq},
                                                         {"bitsandbytes 4-bit", &ModuleDecoder::bitsandbytes_4},
                                                         {"bitsandbytes 8-bit", &ModuleDecoder::bitsandbytes_8},
                                                         {"FP8", &ModuleDecoder::float8},
                                                         {"compressed-tensors", &ModuleDecoder::compressed_tensors},
                                                         {"MXFP4", &ModuleDecoder::mxfp4},
                                                         {"NVFP4", &ModuleDecoder::nvfp4},
                                                         {"MLX", &ModuleDecoder::mlx}};
    const auto decoder = decoders.find(group_.scheme->name);
    if (decoder == decoders.end()) malformed("there is no decoder for {}", group_.scheme->name);
    Quantized parts = (this->*decoder->second)(settings);
    if (parts.codes.rows < rows_ || parts.codes.columns < columns_)
      malformed("it holds fewer values than its shape needs");
    parts.codes.rows = rows_;
    parts.codes.columns = columns_;
    return dequantized(std::move(parts));
  }

 private:
  [[nodiscard]] const Tensor* find(std::string_view ending) const {
    const Tensor* tensor = tensors_.find(module_ + std::string(ending));
    return tensor != nullptr && tensor->element_count() > 0 && info(tensor->dtype).bits >= 8 &&
                   tensor->dtype != DType::c64
               ? tensor
               : nullptr;
  }

  [[nodiscard]] const Tensor& need(std::string_view ending) const {
    const Tensor* tensor = find(ending);
    if (tensor == nullptr) malformed("it lacks {}", ending);
    return *tensor;
  }

  static std::vector<float> first_numbers(const Tensor& tensor, std::uint64_t most) {
    return matrix_of(tensor, tensor.element_count()).values_in({0, 1, 0, std::min(most, tensor.element_count())});
  }

  // bitsandbytes keeps the weight's shape as JSON in a tensor of bytes.
  void read_state() {
    const Tensor* nf4 = find(".weight.quant_state.bitsandbytes__nf4");
    const Tensor& stored = nf4 != nullptr ? *nf4 : need(".weight.quant_state.bitsandbytes__fp4");
    std::string text(std::min<std::uint64_t>(stored.byte_size(), 1024), ' ');
    read_values(stored, 0, text);
    state_ = Json::parse(text, nullptr, false);
    const auto size = [&](const char* pointer) {
      return std::min<std::uint64_t>(json::find_unsigned(state_, pointer).value_or(0), 1U << 30U);
    };
    shape_ = {size("/shape/0"), size("/shape/1")};
  }

  // The size of a field, where `count` of them fill that many units of the packed values.
  [[nodiscard]] unsigned bits_in(std::uint64_t units, std::uint64_t count) const {
    return static_cast<unsigned>(std::min<std::uint64_t>(units * info(values_.dtype).bits / count, 32));
  }

  // Those that the settings name anywhere, since a config may have them for each kind of module.
  void add_group_sizes(const Json& settings, int depth) {
    if (!settings.is_object() || depth > 3) return;
    for (const auto& member : settings.items()) {
      add_group_sizes(member.value(), depth + 1);
      if (!is_one_of(member.key(), {"group_size", "weight_block_size", "block_structure"})) continue;
      for (const Json& size : member.value()) {  // a number is a range of itself
        if (size.is_number_unsigned() && size < 1U << 30U) group_sizes_.insert(size.get<std::uint64_t>());
      }
    }
  }

  // The last group may be short, so their number does not always give their size.
  [[nodiscard]] Matrix for_each_weight(Matrix groups) const {
    const auto size_of = [&](std::uint64_t size, std::uint64_t count) {
      const auto stated =
          std::ranges::find_if(group_sizes_, [&](std::uint64_t one) { return divided_up(size, one) == count; });
      return stated != group_sizes_.end() ? *stated : divided_up(size, count);
    };
    const std::uint64_t group_rows = size_of(rows_, groups.rows);
    const std::uint64_t group_columns = size_of(columns_, groups.columns);
    const Tensor* index = find(".g_idx") != nullptr ? find(".g_idx") : find(".weight_g_idx");
    if (index != nullptr && group_rows == 1) return repeated_by_index(std::move(groups), *index);
    return repeated(std::move(groups), rows_, columns_, group_rows, group_columns);
  }

  // Bytes stand for a float of `kind`. A list has a scale for each row, or for each matrix of a stack.
  [[nodiscard]] Matrix scales_in(const Tensor& scales, DType kind = DType::f8_e8m0) const {
    if (scales.dtype == DType::u8) return for_each_weight(looked_up(fields_of(scales, {}), levels_of(kind)));
    return for_each_weight(scales.shape().size() < 2 ? matrix_of(scales, 1) : matrix_of(scales));
  }

  [[nodiscard]] Quantized gptq(const Json& settings) const {
    const unsigned bits = bits_in(values_.shape().at(0), columns_);
    // The first format stores each zero point less one.
    const bool is_first = json::find_string(settings, "/checkpoint_format")
                              .value_or(json::find_string(settings, "/format").value_or("")) != "gptq_v2";
    Levels zeros = counting_from(is_first ? 1 : 0);
    if (is_first && bits <= 8) zeros.at((1U << bits) - 1) = 0;
    return {transposed(fields_of(values_, {bits, true})), counting_from(0),
            for_each_weight(transposed(matrix_of(need(".scales")))),
            for_each_weight(rows_within(transposed(looked_up(fields_of(need(".qzeros"), {bits}), zeros))))};
  }

  // Packing pads the last word.
  [[nodiscard]] Matrix rows_within(Matrix matrix) const {
    matrix.rows = std::min(matrix.rows, rows_);
    return matrix;
  }

  [[nodiscard]] Quantized awq(const Json& /*settings*/) const {
    if (bits_in(values_.shape().at(1), rows_) != 4) malformed("AWQ is decoded only with 4 bits");
    const Packing packing{.bits = 4, .is_interleaved = true};
    return {transposed(fields_of(values_, packing)), counting_from(0),
            for_each_weight(transposed(matrix_of(need(".scales")))),
            for_each_weight(transposed(fields_of(need(".qzeros"), packing)))};
  }

  [[nodiscard]] Quantized bitsandbytes_4(const Json& /*settings*/) const {
    const Tensor& stored = need(".weight.absmax");
    Matrix scales = matrix_of(stored, stored.element_count());
    if (const Tensor* nested = find(".weight.nested_absmax")) {
      const Json* offset = json::find(state_, "/nested_offset");
      if (offset == nullptr || !offset->is_number()) malformed("it lacks the offset of its scales");
      const std::uint64_t count = stored.element_count();
      scales = plus(dequantized({fields_of(stored, {}, count), first_numbers(need(".weight.nested_quant_map"), 256),
                                 repeated_flat(matrix_of(*nested, nested->element_count()), 1, count,
                                               json::find_unsigned(state_, "/nested_blocksize").value_or(0))}),
                    offset->get<float>());
    }
    return {fields_of(values_, {.bits = 4, .is_high_first = true}, columns_),
            first_numbers(need(".weight.quant_map"), 16),
            repeated_flat(std::move(scales), rows_, columns_, json::find_unsigned(state_, "/blocksize").value_or(0))};
  }

  [[nodiscard]] Quantized bitsandbytes_8(const Json& /*settings*/) const {
    return {.codes = fields_of(values_, {}),
            .levels = levels_of(DType::i8),
            .scales = scales_in(need(".SCB")),
            .factor = 1.0F / 127};
  }

  [[nodiscard]] Quantized float8(const Json& /*settings*/) const {
    for (const std::string& ending : group_.scheme->companions.at(0).endings) {
      if (const Tensor* scales = find(ending))
        return {fields_of(values_, {}), levels_of(values_.dtype), scales_in(*scales)};
    }
    malformed("it lacks its scales");
  }

  [[nodiscard]] Quantized compressed_tensors(const Json& /*settings*/) const {
    const unsigned bits = bits_in(values_.shape().back(), columns_);
    const bool is_packed = values_.dtype == DType::i32;
    const Levels levels = is_packed && bits >= 1 && bits <= 8 ? counting_from(-(1 << (bits - 1)))
                          : values_.dtype == DType::u8        ? float4_levels()
                                                              : levels_of(values_.dtype);
    Quantized parts{fields_of(values_, {bits}), levels, scales_in(need(".weight_scale"))};
    if (const Tensor* global = find(".weight_global_scale")) parts.factor = 1 / first_numbers(*global, 1)[0];
    if (const Tensor* zeros = find(".weight_zero_point"))
      parts.zeros = is_packed && zeros->dtype == DType::i32
                        ? for_each_weight(rows_within(looked_up(fields_of(*zeros, {bits, true}), levels)))
                        : scales_in(*zeros);
    return parts;
  }

  [[nodiscard]] Quantized mxfp4(const Json& /*settings*/) const {
    return {fields_of(values_, {4}, columns_), float4_levels(), scales_in(need("_scales"))};
  }

  [[nodiscard]] Quantized nvfp4(const Json& /*settings*/) const {
    return {.codes = fields_of(values_, {4}),
            .levels = float4_levels(),
            .scales = scales_in(need(".weight_scale")),
            .factor = first_numbers(need(".weight_scale_2"), 1)[0]};
  }

  // Its modes differ in their companions: affine has biases, and nvfp4 has groups of 16.
  [[nodiscard]] Quantized mlx(const Json& /*settings*/) const {
    const unsigned bits = bits_in(values_.shape().back(), columns_);
    const Tensor& scales = need(".scales");
    if (const Tensor* biases = find(".biases"))
      return {fields_of(values_, {bits}), counting_from(0), scales_in(scales), std::nullopt, scales_in(*biases)};
    return {fields_of(values_, {bits}), bits == 4 ? float4_levels() : levels_of(DType::f8_e4m3),
            scales_in(scales, scales.element_count() * 16 == rows_ * columns_ ? DType::f8_e4m3 : DType::f8_e8m0)};
  }

  const architecture::PackedGroup& group_;
  const Tensor& values_;
  const TensorLookup& tensors_;
  std::string module_;
  Json state_;
  std::set<std::uint64_t> group_sizes_;
  Shape shape_;
  std::uint64_t rows_ = 0;
  std::uint64_t columns_ = 0;
};

}  // namespace

Matrix decode_module(const architecture::PackedGroup& group, const Tensor& values, const TensorLookup& tensors,
                     const Json& settings) {
  return ModuleDecoder(group, values, tensors).decode(settings);
}

Shape decoded_shape(const architecture::PackedGroup& group, const Tensor& values, const TensorLookup& tensors) {
  return ModuleDecoder(group, values, tensors).shape();
}

}  // namespace ckpt_doctor::comparison
