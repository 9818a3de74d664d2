#include "rules/gguf/audit.hpp"
#include "rules/gguf/checks.hpp"
#include "rules/gguf/table.hpp"

namespace ckpt_doctor::rules::gguf {
namespace {

Severity severity_for(const GgufModel& model) {
  return model.header.has_known_architecture ? Severity::error : Severity::warning;
}

// `what` has a place for the file and one for the count.
void report_names(const GgufModel& model, Severity severity, Strings names, const Strings& labels,
                  fmt::format_string<const std::string&, std::string> what, Findings& findings) {
  if (std::ranges::all_of(names, [&](const std::string& name) { return findings.ignores(name); })) return;
  const bool are_layers = matches_glob("blk.#", names[0]);
  Finding& finding =
      findings.add(severity, model.name(), what, model.name(), count_of(names.size(), are_layers ? "layer" : "tensor"));
  finding.details = {summarize_names(names, labels)};
  finding.tensors = std::move(names);
}

void check_missing(const Context& /*context*/, const GgufModel& model, Findings& findings) {
  TensorAudit audit = audit_tensors(model);
  std::ranges::sort(audit.missing, natural_less);
  report_names(model, severity_for(model), std::move(audit.missing), {}, "{} lacks {} that its keys call for",
               findings);
  report_names(model, Severity::warning, std::move(audit.absent_in_one_layer), {},
               "{} lacks {} that its other layers have", findings);
}

// llama.cpp loads these, and aborts on the first token.
Strings of_unusable_types(const GgufModel& model) {
  Strings names;
  if (parts_of(model.architecture).empty()) return names;
  for (const auto& [name, tensor] : model.tensors) {
    const std::string type = tensor->type_name();
    if (tensor->type != nullptr &&
        (name.ends_with("_norm.weight") ? type != "F32" : is_one_of(type, {"I8", "I16", "I32", "I64", "F64"})))
      names.push_back(name);
  }
  return names;
}

void check_shapes(const Context& /*context*/, const GgufModel& model, Findings& findings) {
  report_names(model, Severity::error, of_unusable_types(model), {},
               "{} has {} of a type that llama.cpp cannot compute with", findings);
  TensorAudit audit = audit_tensors(model);
  report_names(model, Severity::error, std::move(audit.misshapen), audit.shape_labels, "{} has {} of the wrong shape",
               findings);
  report_names(model, Severity::warning, std::move(audit.unlike_siblings), {},
               "{} has {} of another shape than in its other layers", findings);
}

void check_extras(const Context& /*context*/, const GgufModel& model, Findings& findings) {
  report_names(model, severity_for(model), audit_tensors(model).unexpected, {},
               "{} has {} for which its keys leave no place, so llama.cpp refuses it", findings);
}

void note_architecture(const Context& /*context*/, const GgufModel& model, Findings& findings) {
  if (std::string why = audit_tensors(model).undecided; !why.empty())
    findings.unchecked(Aspect::architecture, std::move(why));
  if (model.header.has_known_architecture || model.architecture.empty()) return;
  findings
      .add(Severity::note, model.name(), "{} is of the architecture {}, which ckpt-doctor does not know", model.name(),
           model.architecture.substr(0, 40))
      .details = {"A newer llama.cpp or a fork may load it."};
}

void check_rows(const Context& /*context*/, const GgufModel& model, Findings& findings) {
  const Shape* embedding = model.dimensions_of("token_embd.weight");
  if (!model.header.tokens || embedding == nullptr || embedding->size() != 2)
    return findings.unchecked(Aspect::tokenizer,
                              fmt::format("{} has no embedding and tokens to compare", model.name()));
  const std::uint64_t rows = (*embedding)[1];
  const std::uint64_t tokens = model.header.tokens->size();
  if (rows == tokens || is_in_table("with_other_embeddings", model.architecture)) return;
  // A few architectures add rows for images or sound, and each says how many in its own way.
  const bool is_certain = rows < tokens || audit_tensors(model).undecided.empty();
  Finding& finding = findings.add(is_certain ? severity_for(model) : Severity::warning, model.name(),
                                  "{} has {}, and its embedding has {}", model.name(), count_of(tokens, "token"),
                                  count_of(rows, "row"));
  finding.tensors = {"token_embd.weight"};
  finding.details = {"llama.cpp needs just as many."};
  finding.help = "make the source model's tokenizer, vocab_size and embedding agree, and convert it again";
}

}  // namespace

Check missing_tensor() { return on_kind(GgufKind::model, check_missing); }
Check shape_mismatch() { return on_kind(GgufKind::model, check_shapes); }
Check unexpected_tensor() { return on_kind(GgufKind::model, check_extras); }
Check unknown_architecture() { return on_kind(GgufKind::model, note_architecture); }
Check tokenizer_mismatch() { return on_kind(GgufKind::model, check_rows); }

}  // namespace ckpt_doctor::rules::gguf
