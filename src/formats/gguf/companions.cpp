#include <nlohmann/json.hpp>

#include "formats/gguf/faults.hpp"
#include "formats/gguf/table.hpp"

namespace ckpt_doctor::gguf {
namespace {

constexpr std::string_view down_ending = ".lora_a";
constexpr std::string_view up_ending = ".lora_b";

std::uint64_t size_along(const Shape& dimensions, std::size_t axis) {
  return axis < dimensions.size() ? dimensions[axis] : 1;
}

std::string misfit_of_lora(const GgufModel& lora, const GgufModel& model) {
  if (lora.architecture != model.architecture)
    return fmt::format("it is for {}, and that is {}", lora.architecture.substr(0, 40),
                       model.architecture.substr(0, 40));
  for (const auto& [name, tensor] : lora.tensors) {
    const std::string weight(owner_of(name));
    const Shape* up = name.ends_with(down_ending) ? lora.dimensions_of(weight + std::string(up_ending)) : nullptr;
    if (up == nullptr) continue;
    const Shape* base = model.dimensions_of(weight);
    if (base == nullptr) return "that has no " + weight;
    const Shape adapted = weight == "token_embd.weight" ? Shape{size_along(*up, 1), size_along(tensor.dimensions, 1)}
                                                        : Shape{size_along(tensor.dimensions, 0), size_along(*up, 1)};
    if (adapted != Shape{size_along(*base, 0), size_along(*base, 1)})
      return fmt::format("it adapts {} as {}, and there it is {}", weight, shape_text(adapted), shape_text(*base));
  }
  return "";
}

std::optional<std::uint64_t> output_width_of(const GgufModel& projector) {
  const GgufHeader& header = projector.header;
  const std::string type =
      header.text("clip.projector_type").value_or(header.text("clip.vision.projector_type").value_or(""));
  const Json& outputs = model_table().at("projector_outputs");
  // Yi-VL's has the type of LLaVA's, and further layers.
  if (!outputs.contains(type) || (type == "mlp" && projector.tensors.contains("mm.3.weight"))) return std::nullopt;
  const Shape* last = projector.dimensions_of(outputs[type][0].get<std::string>());
  return last != nullptr ? std::optional(size_along(*last, outputs[type][1])) : std::nullopt;
}

}  // namespace

void check_lora(const GgufModel& lora, FindingList& findings) {
  for (const auto& [key, wanted] : {std::pair("general.type", "adapter"), std::pair("adapter.type", "lora")}) {
    if (lora.header.text(key) != wanted)
      findings.add(Severity::error, lora.name(), "{}: {} is not {}", lora.name(), key, wanted);
  }
  if (const GgufValue* alpha = lora.header.find("adapter.lora.alpha"); alpha != nullptr && !alpha->is(GgufScalar::f32))
    findings.add(Severity::error, lora.name(), "{}: adapter.lora.alpha is {}, and must be f32", lora.name(),
                 alpha->type_name());
  std::map<std::string_view, Strings> complaints;
  for (const auto& [name, tensor] : lora.tensors) {
    const std::string weight(owner_of(name));
    const bool is_down = name.ends_with(down_ending);
    const Shape* partner = lora.dimensions_of(weight + std::string(is_down ? up_ending : down_ending));
    if (!is_down && !name.ends_with(up_ending)) {
      if (!name.ends_with("_norm.weight")) complaints["that is neither a lora_a nor a lora_b"].push_back(name);
    } else if (partner == nullptr) {
      complaints["without the other matrix of its pair"].push_back(name);
    } else if (is_down && weight != "token_embd.weight" &&
               size_along(tensor.dimensions, 1) != size_along(*partner, 0)) {
      complaints["of another rank than its lora_b"].push_back(name);
    }
  }
  for (auto& [what, names] : complaints) {
    Finding& finding =
        findings.add(Severity::error, lora.name(), "{} has {} {}", lora.name(), count_of(names.size(), "tensor"), what);
    finding.list_tensors(std::move(names));
  }
}

std::optional<std::string> GgufModel::misfit_on(const Model& base) const {
  const auto* model = dynamic_cast<const GgufModel*>(&base);
  if (model == nullptr) return "that is no GGUF model";
  if (header.kind == GgufKind::lora) return misfit_of_lora(*this, *model);
  const auto given = output_width_of(*this);
  const auto width = model->number("*.embedding_length");
  if (!given) return std::nullopt;
  return !width || width == given ? "" : fmt::format("it gives vectors of {}, and that takes {}", *given, *width);
}

}  // namespace ckpt_doctor::gguf
