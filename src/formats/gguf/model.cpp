#include "formats/gguf/model.hpp"

#include <algorithm>

#include "formats/gguf/audit.hpp"
#include "formats/gguf/faults.hpp"
#include "formats/gguf/table.hpp"

namespace ckpt_doctor::gguf {
namespace {

const GgufHeader& first_header(const WeightSet& set) {
  static const GgufHeader unread;
  const GgufHeader& header = gguf_header_of(set.files.at(0));
  return header.is_whole ? header : unread;
}

}  // namespace

GgufModel::GgufModel(const WeightSet& of_set)
    : set(of_set),
      header(first_header(set)),
      architecture(header.architecture()),
      audit_([this] { return audit_tensors(*this); }) {
  std::size_t place = 0;
  for (const WeightFile& file : set.files) {
    has_all_parts = has_all_parts && gguf_header_of(file).is_whole;
    for (const Tensor& tensor : file.tensors)
      tensors.emplace(tensor.name, Stored{place++, &tensor, header.listed(tensor.shape())});
  }
  has_all_parts =
      has_all_parts && std::max<std::uint64_t>(header.number("split.count").value_or(1), 1) == set.files.size();

  own_files = &set;
  weights = header.kind == GgufKind::model ? &set : nullptr;
  loader = "llama.cpp";
  settings_name = "its keys";
  is_companion = header.kind == GgufKind::lora || header.kind == GgufKind::projector;
  if (weights != nullptr && has_all_parts)
    family = fmt::format("{} {}", architecture, number("*.embedding_length").value_or(0));
  advice = fmt::format("convert it again with a current convert_{}_to_gguf.py, or download it again",
                       header.kind == GgufKind::lora ? "lora" : "hf");
  is_strict = true;
  converted_as = architecture.empty() ? "unknown" : architecture;
  is_calibrated = header.find("quantize.imatrix.file") != nullptr;
  jinja = JinjaEngine::llama_cpp;
  has_tokenizer = weights != nullptr;
  at_worst = header.has_known_architecture ? Severity::error : Severity::warning;
  tokenizer_ = {.vocabulary_file = name(), .vocabulary = header.tokens.get()};
  for (const TokenId& token : GgufModel::token_ids()) {
    if (const auto text = tokenizer_.text_of(token.id)) tokenizer_.specials.push_back({token.role, *text, name()});
  }
}

const Tensor* GgufModel::embedding() const {
  const auto found = tensors.find("token_embd.weight");
  const bool is_by_token = found != tensors.end() && found->second.tensor->shape().size() == 2 &&
                           !is_in_table("with_other_embeddings", architecture);
  return is_by_token ? found->second.tensor : nullptr;
}

std::string GgufModel::key(std::string_view pattern) const {
  return pattern.starts_with('*') ? architecture + std::string(pattern.substr(1)) : std::string(pattern);
}

const Shape* GgufModel::dimensions_of(std::string_view tensor) const {
  const auto found = tensors.find(tensor);
  return found == tensors.end() ? nullptr : &found->second.dimensions;
}

void GgufModel::find(FormatFault kind, FindingList& findings) const {
  if (kind == FormatFault::unread) note_gaps(*this, findings);
  if (kind == FormatFault::lost_part) check_name(set, findings);
  if (kind == FormatFault::parts) check_parts(set, findings);
  if (kind == FormatFault::adapter && header.kind == GgufKind::lora) check_lora(*this, findings);
  if (header.kind != GgufKind::model) return;
  if (kind == FormatFault::settings) check_keys(*this, findings);
  if (kind == FormatFault::architecture) note_architecture(*this, findings);
  if (kind == FormatFault::encoding) check_types(*this, findings);
  if (kind == FormatFault::tokenizer) check_vocabulary(*this, findings);
}

std::vector<Aspect> GgufModel::aspects() const {
  // A file that cannot be read is most likely a model.
  const GgufKind kind = !header.is_whole || header.kind == GgufKind::later_part ? GgufKind::model : header.kind;
  std::vector<Aspect> found{Aspect::layout, Aspect::values};
  if (kind != GgufKind::lora && kind != GgufKind::vocabulary) found.push_back(Aspect::architecture);
  if (kind == GgufKind::model || kind == GgufKind::vocabulary) found.push_back(Aspect::tokenizer);
  if (!templates().empty()) found.push_back(Aspect::chat_template);
  if (weights != nullptr && header.find("tokenizer.ggml.eos_token_id") != nullptr) found.push_back(Aspect::generation);
  if (is_companion) found.push_back(Aspect::base);
  return found;
}

}  // namespace ckpt_doctor::gguf
