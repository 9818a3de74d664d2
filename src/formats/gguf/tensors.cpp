#include "formats/gguf/audit.hpp"
#include "formats/gguf/faults.hpp"
#include "formats/gguf/table.hpp"

namespace ckpt_doctor::gguf {
namespace {

// llama.cpp loads these, and aborts on the first token.
Strings of_unusable_types(const GgufModel& model) {
  Strings names;
  if (parts_of(model.architecture).empty()) return names;
  for (const auto& [name, stored] : model.tensors) {
    const std::string_view type = stored.tensor->type_name();
    if (stored.tensor->byte_size() > 0 &&
        (name.ends_with("_norm.weight") ? type != "F32" : is_one_of(type, {"I8", "I16", "I32", "I64", "F64"})))
      names.push_back(name);
  }
  return names;
}

}  // namespace

void check_types(const GgufModel& model, FindingList& findings) {
  Strings names = of_unusable_types(model);
  if (names.empty()) return;
  Finding& finding =
      findings.add(Severity::error, model.name(), "{} has {} of a type that llama.cpp cannot compute with",
                   model.name(), count_of(names.size(), "tensor"));
  finding.list_tensors(std::move(names));
}

void note_architecture(const GgufModel& model, FindingList& findings) {
  if (std::string why = model.audit({}).undecided; !why.empty())
    findings.unchecked(Aspect::architecture, std::move(why));
  if (model.header.has_known_architecture || model.architecture.empty()) return;
  findings
      .add(Severity::note, model.name(), "{} is of the architecture {}, which ckpt-doctor does not know", model.name(),
           model.architecture.substr(0, 40))
      .details = {"A newer llama.cpp or a fork may load it."};
}

}  // namespace ckpt_doctor::gguf
