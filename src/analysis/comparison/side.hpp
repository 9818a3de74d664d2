#pragma once

#include <nlohmann/json.hpp>

#include "analysis/context/quantization.hpp"
#include "model/model.hpp"
#include "values/matrix.hpp"

// Compares the values of two models across formats. docs/reference/source.md gives the method.
namespace ckpt_doctor::comparison {

const Json& comparison_table();

// A tensor or a part of one, such as an expert of a stack. Its steps apply in the order of its fields.
struct Weight {
  std::string key;  // equal for the same weight of two models
  const Tensor* stored = nullptr;
  const architecture::PackedGroup* packed = nullptr;
  std::size_t rank = 0;
  std::uint64_t first_stored_row = 0;
  std::uint64_t stored_rows = 0;
  bool is_transposed = false;
  std::uint64_t first_row = 0;
  std::uint64_t rows = 0;
  std::uint64_t columns = 0;
  std::uint64_t interleaved_head_size = 0;
  bool is_plus_one = false;
  bool is_tied_head = false;  // the embedding once more

  [[nodiscard]] std::string_view module() const;  // "q_proj"
  [[nodiscard]] bool is_table() const;            // with a row for each token
  [[nodiscard]] std::string encoding() const;     // "Q4_K", "bfloat16"
};

// The weights of one model of a comparison. It points to its context.
struct Side {
  // `of_model` is null for weights that have no settings.
  Side(const Context& of_context, const WeightSet& of_set, const Model* of_model);

  [[nodiscard]] Matrix matrix_of(const Weight& weight) const;  // throws FormatError
  [[nodiscard]] std::string converted_as() const { return model != nullptr ? model->converted_as : ""; }
  // Whether its quantizer may have done more than round each weight to the nearest level.
  [[nodiscard]] bool is_calibrated() const;

  const Context& context;
  const WeightSet& set;
  const Model* model;
  Json settings;
  std::optional<QuantizationSettings> quantization;
  std::vector<Weight> weights;
  Strings undecoded;
};

// The side that a checkpoint's set is.
Side side_of(const Context& context, const WeightSet& set);

}  // namespace ckpt_doctor::comparison
