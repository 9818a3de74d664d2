#include "rules/gguf/model.hpp"

#include <algorithm>

#include "rules/gguf/audit.hpp"
#include "rules/gguf/table.hpp"

namespace ckpt_doctor::rules::gguf {
namespace {

const GgufHeader& first_header(const WeightSet& set) {
  static const GgufHeader unread;
  const auto& header = set.files.at(0).gguf;
  return header && header->is_whole ? *header : unread;
}

}  // namespace

GgufModel::GgufModel(const WeightSet& of_set)
    : set(of_set),
      header(first_header(set)),
      architecture(header.architecture()),
      audit_([this] { return audit_tensors(*this); }) {
  std::size_t place = 0;
  for (const WeightFile& file : set.files) {
    has_all_parts = has_all_parts && file.gguf && file.gguf->is_whole;
    for (const Tensor& tensor : file.tensors)
      tensors.emplace(tensor.name, Stored{place++, &tensor, GgufModel::listed(tensor.shape())});
  }
  has_all_parts =
      has_all_parts && std::max<std::uint64_t>(header.number("split.count").value_or(1), 1) == set.files.size();

  own_files = &set;
  weights = header.kind == GgufKind::model ? &set : nullptr;
  loader = "llama.cpp";
  settings_name = "its keys";
  advice = "convert it again with a current convert_hf_to_gguf.py, or download it again";
  is_strict = true;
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

std::deque<GgufModel> models_in(const std::vector<WeightSet>& sets, GgufKind kind) {
  std::deque<GgufModel> models;
  for (const WeightSet& set : sets) {
    const auto& header = set.files[0].gguf;
    if (header && header->is_whole && header->kind == kind) models.emplace_back(set);
  }
  return models;
}

Check on_sets(SetCheck check) {
  return on_models([=](const Context& context, const Model& model, Findings& findings) {
    if (model.own_files != nullptr) check(context, *model.own_files, findings);
  });
}

Check on_kind(GgufKind kind, void (*check)(const Context&, const GgufModel&, Findings&)) {
  return on_models([=](const Context& context, const Model& model, Findings& findings) {
    const auto* own = dynamic_cast<const GgufModel*>(&model);
    if (own != nullptr && own->header.kind == kind) check(context, *own, findings);
  });
}

}  // namespace ckpt_doctor::rules::gguf
