#include <nlohmann/json.hpp>

#include "rules/gguf/checks.hpp"
#include "rules/gguf/table.hpp"

namespace ckpt_doctor::rules::gguf {
namespace {

constexpr std::string_view down_ending = ".lora_a";
constexpr std::string_view up_ending = ".lora_b";

std::uint64_t size_along(const Shape& dimensions, std::size_t axis) {
  return axis < dimensions.size() ? dimensions[axis] : 1;
}

void check_lora(const Context& /*context*/, const GgufModel& lora, Findings& findings) {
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
    finding.details = {summarize_names(names)};
    finding.tensors = std::move(names);
  }
  for (Finding& finding : findings.found) {
    if (finding.file == lora.name())
      finding.help = "convert the adapter again with convert_lora_to_gguf.py, or download it again";
  }
}

// Each gives why llama.cpp refuses the pair, or "".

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

std::string misfit_of_projector(const GgufModel& projector, const GgufModel& model) {
  const auto width = model.number("*.embedding_length");
  if (!width || width == output_width_of(projector)) return "";
  return fmt::format("it gives vectors of {}, and that takes {}", output_width_of(projector).value_or(0), *width);
}

void compare_with_models(const Context& context, const GgufModel& companion,
                         std::string (*misfit_of)(const GgufModel&, const GgufModel&), Findings& findings) {
  const Base& base = context.settings.base;
  const Checkpoint& own = context.checkpoint;
  const bool is_named = base.is_named && base.checkpoint;
  const std::deque<GgufModel> all = models_in(is_named                        ? base.checkpoint->self_contained
                                              : own.folder->lone_file.empty() ? own.self_contained
                                                                              : own.sets_beside,
                                              GgufKind::model);
  std::vector<std::reference_wrapper<const GgufModel>> models;
  std::ranges::copy_if(all, std::back_inserter(models), &GgufModel::has_all_parts);
  if (models.empty())
    return findings.unchecked(Aspect::base,
                              is_named ? "it is no GGUF model" : "no model lies beside it; use --base FILE");
  if (std::ranges::any_of(models, [&](const GgufModel& model) { return misfit_of(companion, model).empty(); })) return;
  // In a folder of several different models, the one that it is for may simply be elsewhere.
  const bool is_one_model = std::ranges::all_of(models, [&](const GgufModel& model) {
    return model.architecture == models[0].get().architecture &&
           model.number("*.embedding_length") == models[0].get().number("*.embedding_length");
  });
  findings
      .add(is_named || is_one_model ? Severity::error : Severity::warning, companion.name(), "{} does not fit {}: {}",
           companion.name(), models[0].get().name(), misfit_of(companion, models[0]))
      .help = "use the model that it was made for, which --base FILE names";
}

void compare_lora(const Context& context, const GgufModel& lora, Findings& findings) {
  compare_with_models(context, lora, misfit_of_lora, findings);
}

void compare_projector(const Context& context, const GgufModel& projector, Findings& findings) {
  if (!output_width_of(projector))
    return findings.unchecked(Aspect::base, fmt::format("the kind of projector in {} is not known", projector.name()));
  compare_with_models(context, projector, misfit_of_projector, findings);
}

}  // namespace

Check adapter_mismatch() { return on_kind(GgufKind::lora, check_lora); }
Check base_mismatch() {
  return both(on_kind(GgufKind::lora, compare_lora), on_kind(GgufKind::projector, compare_projector));
}

}  // namespace ckpt_doctor::rules::gguf
