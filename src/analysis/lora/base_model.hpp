#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "analysis/architecture/parameters.hpp"
#include "analysis/lora/config.hpp"

namespace ckpt_doctor::lora {

using architecture::Parameter;
using architecture::Release;

// A base's weights as one class of one release has them in memory. It points to the tensors.
class BaseModel {
 public:
  // Throws architecture::Undecidable.
  BaseModel(Release of_release, std::string of_class, const Json& config, std::vector<const Tensor*> stored);
  // For a class that the table lacks: each tensor under the name that it is stored by.
  BaseModel(const Json& config, std::vector<const Tensor*> stored);

  Release release = Release::v5_27;
  std::string class_name;        // empty for such a class
  bool is_part_of_base = false;  // as a vision tower is
  std::vector<const Tensor*> tensors;
  architecture::Parameters parameters;

  [[nodiscard]] const Parameter* find(const std::string& name) const;  // by any spelling
  [[nodiscard]] const Tensor* tensor_of(const Parameter& parameter) const;
  // Unpacked, if it is quantized. Empty when it is not known.
  [[nodiscard]] Shape shape_of(const Parameter& parameter) const;
  // Those that share its values, itself included.
  [[nodiscard]] std::vector<const Parameter*> tied_with(const Parameter& parameter) const;
  // Whether the weight is [in, out], as in GPT-2's Conv1D.
  [[nodiscard]] bool is_conv1d(const Parameter& weight) const;
  // Whether the table does not know the names at this path.
  [[nodiscard]] bool is_opaque(std::string_view path) const;

 private:
  void build_index();
  [[nodiscard]] bool has_bias_for_columns(const Parameter& weight) const;

  std::unordered_map<std::string, std::size_t> places_;
  bool has_conv1d_ = false;
};

// The classes that the adapter may be loaded on, the likeliest first.
Strings classes_for(const Config& adapter, const Json& base_config);

}  // namespace ckpt_doctor::lora
