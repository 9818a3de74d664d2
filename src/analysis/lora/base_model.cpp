#include "analysis/lora/base_model.hpp"

#include <nlohmann/json.hpp>

#include "analysis/architecture/quantization.hpp"
#include "analysis/loaders/loaders.hpp"
#include "formats/json/json.hpp"
#include "model/names.hpp"
#include "values/compare.hpp"

namespace ckpt_doctor::lora {
namespace {

// A part of a composite model can be loaded alone, and then has its own part of the config.
const Json& config_of_class(const std::string& class_name, const Json& config) {
  const std::string type = architecture::model_type_of(class_name);
  if (type.empty() || json::find_string(config, "/model_type") == type) return config;
  const auto nested = std::find_if(config.begin(), config.end(),
                                   [&](const Json& one) { return json::find_string(one, "/model_type") == type; });
  return nested != config.end() ? *nested : config;
}

}  // namespace

BaseModel::BaseModel(Release of_release, std::string of_class, const Json& config, std::vector<const Tensor*> stored)
    : release(of_release), class_name(std::move(of_class)), tensors(std::move(stored)) {
  is_part_of_base = &config_of_class(class_name, config) != &config;
  parameters = architecture::list_parameters(release, class_name, config_of_class(class_name, config),
                                             architecture::StoredTensors(tensors));
  build_index();
  // transformers 5 does not tie what is stored with two different values, as in Flan-T5.
  for (architecture::NeededTie& tie : parameters.ties) {
    const Tensor* source = find(tie.source) != nullptr ? tensor_of(*find(tie.source)) : nullptr;
    const Tensor* alias = find(tie.alias) != nullptr ? tensor_of(*find(tie.alias)) : nullptr;
    if (is_version_5(release) && tie.active != false && source != nullptr && alias != nullptr &&
        samples_differ(*source, *alias))
      tie.active = false;
  }
}

BaseModel::BaseModel(const Json& config, std::vector<const Tensor*> stored) : tensors(std::move(stored)) {
  Strings embeddings;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    parameters.all.push_back({{tensors[i]->name.str()}, {}, false, i, tensors[i]->name.str()});
    if (name_tables().is_embedding(tensors[i]->name)) embeddings.emplace_back(tensors[i]->name);
  }
  build_index();
  // Whether the class obeys the flag is not known, so the tie has none by which a merge could undo it.
  if (embeddings.size() == 1 && json::find_flag(config, "/tie_word_embeddings") != false) {
    const std::string head = "lm_head.weight";
    if (places_.try_emplace(head, parameters.all.size()).second) {
      parameters.all.push_back({{head}, tensor_of(*find(embeddings[0]))->shape(), false, std::nullopt, head});
      parameters.ties.push_back({embeddings[0], head, true, {}});
    }
  }
}

void BaseModel::build_index() {
  for (std::size_t place = 0; place < parameters.all.size(); ++place) {
    for (const std::string& name : parameters.all[place].names) places_.try_emplace(name, place);
  }
  for (std::size_t place = 0; place < parameters.all.size(); ++place)
    places_[parameters.all[place].names.back()] = place;
  has_conv1d_ = std::ranges::any_of(parameters.all, [&](const Parameter& weight) {
    return contains(peft_table().conv1d_modules, last_segment(owner_of(weight.names.back()))) &&
           has_bias_for_columns(weight);
  });
}

const Parameter* BaseModel::find(const std::string& name) const {
  const auto found = places_.find(name);
  return found == places_.end() ? nullptr : &parameters.all[found->second];
}

const Tensor* BaseModel::tensor_of(const Parameter& parameter) const {
  return parameter.stored ? tensors[*parameter.stored] : nullptr;
}

Shape BaseModel::shape_of(const Parameter& parameter) const {
  if (parameter.parts.empty()) {
    const Tensor* tensor = tensor_of(parameter);
    // bitsandbytes can pack its integers into one column of floats.
    const bool is_packed =
        tensor != nullptr && (architecture::is_quantized(tensor->name, tensor->dtype) ||
                              (tensor->shape().size() == 2 && tensor->shape()[1] == 1 && parameter.shape.size() == 2));
    return tensor == nullptr || is_packed ? parameter.shape : tensor->shape();
  }
  Shape whole{parameter.parts[0].size(), 0, 0};
  for (const auto& part : parameter.parts) {
    const Shape shape = part.size() == whole[0] && whole[0] > 1 ? shape_of(parameters.all[part[0]]) : Shape();
    const auto is_alike = [&](std::size_t piece) { return shape_of(parameters.all[piece]) == shape; };
    if (shape.size() != 2 || (whole[2] != 0 && whole[2] != shape[1]) || !std::ranges::all_of(part, is_alike)) return {};
    whole = {whole[0], whole[1] + shape[0], shape[1]};
  }
  return whole;
}

std::vector<const Parameter*> BaseModel::tied_with(const Parameter& parameter) const {
  std::vector<const Parameter*> group{&parameter};
  for (std::size_t done = 0; done < group.size(); ++done) {
    for (const architecture::NeededTie& tie : parameters.ties) {
      const std::string& name = group[done]->names.back();
      if (tie.active == false || (name != tie.source && name != tie.alias)) continue;
      const Parameter* other = find(name == tie.source ? tie.alias : tie.source);
      if (other != nullptr && !contains(group, other)) group.push_back(other);
    }
  }
  return group;
}

bool BaseModel::has_bias_for_columns(const Parameter& weight) const {
  const Shape shape = shape_of(weight);
  const Parameter* bias = find(std::string(owner_of(weight.names.back())) + ".bias");
  return shape.size() == 2 && shape[0] != shape[1] && bias != nullptr && shape_of(*bias) == Shape{shape[1]};
}

bool BaseModel::is_conv1d(const Parameter& weight) const {
  const Shape shape = shape_of(weight);
  if (shape.size() != 2 || shape[0] != shape[1]) return has_bias_for_columns(weight);
  // A square weight does not show it, but the others of such a model do.
  return has_conv1d_ && contains(peft_table().conv1d_modules, last_segment(owner_of(weight.names.back())));
}

bool BaseModel::is_opaque(std::string_view path) const {
  return class_name.empty() || std::ranges::any_of(parameters.opaque_modules, [&](const std::string& module) {
           return path == module || path.starts_with(module + '.');
         });
}

Strings classes_for(const Config& adapter, const Json& base_config) {
  const std::string own = class_named_in(base_config);
  Strings known = architecture::classes_of(type_named_in(base_config));
  if (architecture::is_known_class(own)) known.insert(known.begin(), own);
  if (&config_of_class(adapter.trained_class(), base_config) != &base_config) known.push_back(adapter.trained_class());
  Strings classes;
  const auto add_those = [&](auto test) {
    for (const std::string& name : known) {
      if (test(name) && !contains(classes, name)) classes.push_back(name);
    }
  };
  add_those([&](const std::string& name) { return name == adapter.trained_class(); });
  if (!classes.empty()) return classes;
  const PeftTask* task = adapter.task();
  if (task != nullptr) add_those([&](const std::string& name) { return task->classes.match(name); });
  // Only a task with a head of its own rules out the other classes, since PEFT wraps any model that it is given.
  if (task == nullptr || !task->has_new_head || classes.empty())
    add_those([&](const std::string& name) { return task == nullptr || name == own; });
  return classes;
}

}  // namespace ckpt_doctor::lora
