#include "analysis/comparison/side.hpp"

#include <unordered_set>

#include "analysis/comparison/schemes.hpp"
#include "analysis/context/models.hpp"
#include "analysis/loaders/module_names.hpp"
#include "analysis/loaders/name_tables.hpp"
#include "base/limits.hpp"
#include "formats/json/json.hpp"
#include "values/ggml_blocks.hpp"

namespace ckpt_doctor::comparison {
namespace {

std::string with_synonyms(std::string name) {
  if (!has(name, "_moe.") && !has(name, "switch_mlp.") && !has(name, ".experts.")) return name;
  for (const auto& synonym : comparison_table().at("synonyms").items()) {
    if (const std::size_t start = name.find(synonym.key()); start != std::string::npos)
      name.replace(start, synonym.key().size(), synonym.value().get<std::string>());
  }
  const std::string matrix(last_segment(owner_of(name)));
  const Json& matrices = comparison_table().at("expert_matrices");
  if (has(name, ".experts.") && matrices.contains(matrix))
    name.replace(name.rfind(matrix), matrix.size(), matrices.at(matrix).get<std::string>());
  return name;
}

class WeightLister {
 public:
  explicit WeightLister(Side& side) : side_(side), tensors_(side.context.tensors(side.set)) {}

  void list() {
    std::unordered_set<const Tensor*> packed;
    if (side_.converted_as().empty()) {
      for (const architecture::PackedGroup& group : packed_weights(side_.context, side_.set)) {
        for (const std::size_t place : group.members) add_packed(group, **packed.insert(tensors_.all()[place]).first);
      }
    }
    for (const Tensor* tensor : tensors_.all()) {
      const bool is_state =
          !packed.empty() && (architecture::is_quantizer_state(tensor->name) || tensor->name.ends_with(".scale"));
      if (packed.contains(tensor) || is_state || tensor->element_count() == 0) continue;
      if (tensor->blocks() != nullptr ? matrix_of_blocks(*tensor).has_value()
                                      : info(tensor->dtype).bits >= 8 && tensor->dtype != DType::c64) {
        add({tensor->name.str(), tensor}, tensor->shape());
      } else {
        side_.undecoded.emplace_back(tensor->name);
      }
    }
  }

 private:
  void add_packed(const architecture::PackedGroup& group, const Tensor& values) {
    const auto defect = defect_while([&] {
      const std::string module = group.module_of(values);
      const std::string_view ending = std::string_view(values.name).substr(module.size());
      // gpt-oss stores its blocks by output, and the tensor that they stand for by input.
      const bool is_blocks = ending == "_blocks";
      add({.key = ending.starts_with('.') ? module + ".weight"
                  : is_blocks             ? module
                                          : values.name.str(),
           .stored = &values,
           .packed = &group,
           .is_transposed = is_blocks},
          decoded_shape(group, values, tensors_));
    });
    if (defect) side_.undecoded.emplace_back(values.name);
  }

  void add(Weight weight, const Shape& shape) {
    weight.key =
        with_synonyms(may_be_wrapped(weight.key) ? without_wrappers(weight.key, Unwrapping::leading) : weight.key);
    weight.rank = static_cast<std::size_t>(std::ranges::count_if(shape, [](std::uint64_t size) { return size > 1; }));
    // A list of numbers is one row, whichever axis it lies on.
    weight.columns = weight.rank <= 1 ? product(shape) : shape.back();
    weight.stored_rows = product(shape) / weight.columns;
    const std::size_t experts = weight.key.rfind(".experts.");
    const std::size_t stack = experts != std::string::npos ? experts + 8
                              : has(weight.key, "_exps.")  ? weight.key.rfind('.')
                                                           : 0;
    constexpr std::uint64_t most_experts = 4096;
    if (stack == 0 || shape.size() != 3 || weight.rank != 3 || shape[0] > most_experts ||
        side_.weights.size() > limits::tensor_count.most)
      return add_matrix(std::move(weight));
    weight.rank = 2;
    weight.stored_rows = shape[1];
    // A stack that transformers multiplies as it is stands for modules, one for each expert.
    if (weight.key.ends_with("_proj") && has_experts_by_output(weight)) weight.key += ".weight";
    for (std::uint64_t expert = 0; expert < shape[0]; ++expert) {
      Weight own = weight;
      own.key.insert(stack, fmt::format(".{}", expert));
      own.first_stored_row = expert * shape[1];
      add_matrix(std::move(own));
    }
  }

  [[nodiscard]] bool has_experts_by_output(const Weight& weight) const {
    const std::uint64_t width = weight.key.ends_with("down_proj") ? weight.stored_rows : weight.columns;
    return json::find_unsigned(side_.settings, "/hidden_size").value_or(width) == width &&
           !contains(comparison_table().at("transposed_experts"), side_.settings.value("model_type", Json()));
  }

  void add_matrix(Weight weight) {
    weight.rows = weight.stored_rows;
    if (weight.is_transposed) std::swap(weight.rows, weight.columns);
    side_.weights.push_back(std::move(weight));
  }

  Side& side_;
  const TensorLookup& tensors_;
};

}  // namespace

const Json& comparison_table() { return json::table("comparison.json"); }

std::string_view Weight::module() const {
  std::string_view name = is_one_of(last_segment(key), {"weight", "bias"}) ? owner_of(key) : key;
  if (parse_number(last_segment(name))) name = owner_of(name);
  return last_segment(name);
}

bool Weight::is_table() const {
  return rank == 2 && (is_one_of(key, {"token_embd.weight", "output.weight"}) || is_embedding_or_head(key));
}

std::string Weight::encoding() const {
  if (packed != nullptr) return packed->scheme->name;
  return std::string(stored->blocks() != nullptr ? stored->type_name() : info(stored->dtype).torch_name);
}

Side::Side(const Context& of_context, const WeightSet& of_set, const Model* of_model)
    : context(of_context),
      set(of_set),
      model(of_model),
      settings(model != nullptr ? model->hyperparameters() : Json::object()) {
  if (converted_as().empty()) quantization = quantization_settings(context.checkpoint);
  WeightLister(*this).list();
}

Matrix Side::matrix_of(const Weight& weight) const {
  const Tensor& stored = *weight.stored;
  Matrix matrix = weight.packed != nullptr
                      ? decode_module(*weight.packed, stored, context.tensors(set), *quantization.value().settings)
                  : stored.blocks() != nullptr ? matrix_of_blocks(stored).value()
                  : weight.rank <= 1           ? ckpt_doctor::matrix_of(stored, stored.element_count())
                                               : ckpt_doctor::matrix_of(stored);
  if (weight.first_stored_row + weight.stored_rows > matrix.rows) malformed("its shape is not that of a matrix");
  matrix = rows_of(std::move(matrix), weight.first_stored_row, weight.stored_rows);
  if (weight.is_transposed) matrix = transposed(std::move(matrix));
  if (weight.first_row + weight.rows > matrix.rows || weight.columns != matrix.columns)
    malformed("its shape is not that of a matrix");
  matrix = rows_of(std::move(matrix), weight.first_row, weight.rows);
  if (const std::uint64_t size = weight.interleaved_head_size; size > 0)
    matrix = with_halves_interleaved(std::move(matrix), size);
  return weight.is_plus_one ? plus(std::move(matrix), 1) : matrix;
}

bool Side::is_calibrated() const {
  if (quantization) return !contains(comparison_table().at("rounding_methods"), Json(quantization->method));
  return model != nullptr && model->is_calibrated;
}

Side side_of(const Context& context, const WeightSet& set) {
  const auto& models = models_of(context);
  const auto model = std::ranges::find_if(models, [&](const auto& one) { return one->weights == &set; });
  return {context, set, model != models.end() ? model->get() : nullptr};
}

}  // namespace ckpt_doctor::comparison
