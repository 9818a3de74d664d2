#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "model/names.hpp"

namespace ckpt_doctor::architecture {

struct StoredTensor {
  std::string_view name;
  const Shape& shape;
  bool is_plain_float;  // F16, BF16, F32 or F64
};

// Tensors of one shape whose names differ in one number, such as a matrix of each expert in a layer.
struct Series {
  std::string name;  // with the mark in place of the number, which counts from 0
  std::size_t count;
  Shape shape;

  static constexpr std::string_view mark = "{";
  bool operator<(const Series& other) const {
    return std::tie(name, count, shape) < std::tie(other.name, other.count, other.shape);
  }
};

// The tensors that an audit is of, known by their places. It finds them by name, also under the modern forms of
// LayerNorm.gamma, weight_g and their like. It points to what it is made from.
class StoredTensors {
 public:
  using Aliases = std::vector<std::pair<std::string, std::size_t>>;

  // With the lookup's own list and index.
  explicit StoredTensors(const TensorLookup& lookup);
  // `names`, if there are any, stand for the tensors' own.
  explicit StoredTensors(std::vector<const Tensor*> tensors, std::vector<std::string_view> names = {});

  [[nodiscard]] std::size_t size() const { return all().size(); }
  StoredTensor operator[](std::size_t place) const {
    return {name(place), all()[place]->shape(), is_plain_float(all()[place]->dtype)};
  }
  [[nodiscard]] std::string_view name(std::size_t place) const {
    return names_.empty() ? std::string_view(all()[place]->name) : names_[place];
  }

  // Lets tensors be found under further names, where no stored tensor has those.
  void add_aliases(Aliases aliases);

  // Of a repeated name, the first.
  [[nodiscard]] std::optional<std::size_t> find(std::string_view wanted) const;
  [[nodiscard]] bool any_starts_with(std::string_view prefix) const;
  [[nodiscard]] bool may_end_with(std::string_view ending) const;

  // The places of a series; null unless all of it is stored, as plain floats. What is found is remembered, so versions
  // and classes that agree on a series search for it once.
  const std::vector<std::uint32_t>* find_series(const Series& series);

  // Of several spellings of an absent tensor, the one most like the stored names.
  const std::string& likeliest(std::span<const std::string> spellings);

 private:
  [[nodiscard]] const std::vector<const Tensor*>& all() const { return lookup_ != nullptr ? lookup_->all() : tensors_; }
  void survey_names();
  [[nodiscard]] std::size_t shared_segments(std::string_view name) const;

  const TensorLookup* lookup_ = nullptr;  // in place of the next three
  std::vector<const Tensor*> tensors_;
  std::vector<std::string_view> names_;
  NameIndex index_;
  std::string_view common_start_;
  bool has_other_names_ = false;  // than those of weights and biases
  Aliases aliases_;               // the one that counts is the last
  NameIndex alias_index_;
  std::map<Series, std::vector<std::uint32_t>> series_;
  std::vector<std::string_view> sorted_;  // filled when first needed
};

}  // namespace ckpt_doctor::architecture
