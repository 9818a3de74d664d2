#include "analysis/context/audits.hpp"
#include "analysis/weights/siblings.hpp"
#include "engine/rule.hpp"
#include "engine/versions.hpp"
#include "rules/model/nearest_class.hpp"
#include "rules/model/stated_heads.hpp"

namespace ckpt_doctor::rules::shape_mismatch {
namespace {

// The one config field, and the one value for it, that would make every shape right.
std::optional<std::pair<std::string, std::uint64_t>> single_cause(const std::vector<const Tensor*>& tensors,
                                                                  const Audit& audit) {
  std::optional<std::pair<std::string, std::uint64_t>> cause;
  for (const architecture::Misshapen& wrong : audit.misshapen) {
    const Shape& stored = tensors[wrong.stored]->shape();
    if (stored.size() != wrong.expected.size() || stored.size() != wrong.axis_fields.size()) return std::nullopt;
    for (std::size_t axis = 0; axis < stored.size(); ++axis) {
      if (stored[axis] == wrong.expected[axis]) continue;
      const std::pair own(wrong.axis_fields[axis], stored[axis]);
      if (own.first.empty() || (cause && *cause != own)) return std::nullopt;
      cause = own;
    }
  }
  return cause;
}

Finding* report_shapes(const Context& context, const Model& model, const Audit& audit, Severity severity,
                       const std::string& qualifier, Findings& findings) {
  Strings names;
  Strings labels;
  for (const architecture::Misshapen& wrong : audit.misshapen) {
    const Tensor& tensor = *context.tensors(*model.weights).all()[wrong.stored];
    if (findings.ignores(tensor.name)) continue;
    names.emplace_back(tensor.name);
    labels.push_back(fmt::format("is {} and should be {}", shape_text(model.weights->listed(tensor.shape())),
                                 shape_text(model.weights->listed(wrong.expected))));
  }
  if (names.empty()) return nullptr;
  Finding& finding = findings.add(severity, model.weights->home_of(names), "{} not fit {}{}",
                                  count_of(names.size(), "tensor") + (names.size() == 1 ? " does" : " do"),
                                  model.settings_name, qualifier);
  finding.list_tensors(std::move(names), labels);
  return &finding;
}

bool report(const Context& context, const Model& model, const Audit& audit, Version version, Findings& findings) {
  Finding* reported =
      report_shapes(context, model, audit, severity_under(context, version), qualifier(context, version), findings);
  if (reported == nullptr) return false;
  Finding& finding = *reported;
  note_version(context, version, finding);
  const std::vector<const Tensor*>& tensors = context.tensors(*model.weights).all();
  const auto cause = single_cause(tensors, audit);
  if (!cause) return true;
  const edit::SetJson change{config_name(), cause->first, std::to_string(cause->second)};
  // If other tensors have the size that the config gives, the field is right and these tensors are not.
  if (!audit_with(context, *model.weights, change).misshapen.empty()) return true;
  finding.details.push_back(fmt::format("They would fit with {} set to {}.", cause->first.substr(1), cause->second));
  if (cause->first.ends_with("/vocab_size")) {
    finding.fix =
        Fix{fmt::format("set vocab_size to {}", cause->second),
            {change},
            "the embeddings were resized on purpose, and the tokenizer here is the one they were trained with"};
  }
  return true;
}

void check(const Context& context, const Model& model, Findings& findings) {
  const WeightSet& set = *model.weights;
  for_either_version(context, model, [&](const Audit& audit, Version version) {
    return report(context, model, audit, version, findings);
  });
  if (is_decided(model.audit(writer_version(context)))) return;
  if (model.own_files == nullptr) check_stated_heads(context, set, findings);
  if (const NearestClass nearest = nearest_class(context, set); nearest.has_same_tensors) {
    std::erase_if(findings.found, [](const Finding& finding) { return finding.severity == Severity::note; });
    if (!findings.found.empty()) return;
    const std::string qualifier = ", as " + nearest.audit->class_name + " reads it";
    if (Finding* finding = report_shapes(context, model, *nearest.audit, Severity::warning, qualifier, findings))
      finding->details.push_back(nearest.doubt);
    return;
  }
  const Strings odd = compare_siblings(model.layers()).odd_shapes;
  if (!odd.empty())
    findings
        .add(Severity::warning, set.home_of(odd), "one layer has other shapes than its siblings: {}",
             summarize_names(odd))
        .tensors = odd;
}

}  // namespace

Rule rule() {
  return {
      .name = "shape-mismatch",
      .stage = Stage::model,
      .summary = "A tensor has another shape than the config implies.",
      .explanation =
          "transformers and diffusers raise, or with `ignore_mismatched_sizes` replace the tensor by random values. "
          "The classifier of a timm model and the dense layer of a sentence-transformers model are compared too. For "
          "an unknown architecture, a layer whose shapes differ from all its siblings' is a warning. "
          "llama.cpp refuses a GGUF file whose keys imply another shape.",
      .cause =
          "The embeddings were resized and the config of the base model was saved, the config is from another "
          "model, or a conversion transposed a matrix.",
      .advice = "use the config.json that was saved with these weights",
      .repair = "When `vocab_size` alone explains every mismatch, an unsafe fix sets it to the number of rows stored.",
      .messages = {"binary_op: unsupported types", "size mismatch for", "Trying to set a tensor of shape",
                   "ignore_mismatched_sizes", "| MISMATCH", "Cannot load*because*expected shape",
                   "has wrong shape; expected"},
      .check = both(on_tensors(check), format_faults(FormatFault::encoding)),
  };
}

}  // namespace ckpt_doctor::rules::shape_mismatch
