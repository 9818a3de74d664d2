#include "rules/gguf/model.hpp"

#include <algorithm>

namespace ckpt_doctor::rules::gguf {
namespace {

Check without_blocking(Check check) {
  return [check = std::move(check)](const Context& context, Findings& findings) {
    const std::size_t known = findings.found.size();
    check(context, findings);
    for (std::size_t i = known; i < findings.found.size(); ++i) {
      Finding& finding = findings.found[i];
      finding.blocks_repair = false;
      if (finding.help.empty() && finding.severity != Severity::note) finding.help = convert_again;
    }
  };
}

}  // namespace

GgufModel::GgufModel(const WeightSet& of_set)
    : set(of_set), header(*set.files.at(0).gguf), architecture(header.architecture()) {
  for (const WeightFile& file : set.files) {
    has_all_parts = has_all_parts && file.gguf && file.gguf->is_whole;
    for (std::size_t i = 0; file.gguf && i < file.tensors.size(); ++i)
      tensors.emplace(file.tensors[i].name, &file.gguf->tensors[i]);
  }
  has_all_parts =
      has_all_parts && std::max<std::uint64_t>(header.number("split.count").value_or(1), 1) == set.files.size();
}

std::string GgufModel::key(std::string_view pattern) const {
  return pattern.starts_with('*') ? architecture + std::string(pattern.substr(1)) : std::string(pattern);
}

const Shape* GgufModel::dimensions_of(std::string_view tensor) const {
  const auto found = tensors.find(tensor);
  return found == tensors.end() ? nullptr : &found->second->dimensions;
}

std::vector<GgufModel> models_in(const std::vector<WeightSet>& sets, GgufKind kind) {
  std::vector<GgufModel> models;
  for (const WeightSet& set : sets) {
    const auto& header = set.files[0].gguf;
    if (header && header->is_whole && header->kind == kind) models.emplace_back(set);
  }
  return models;
}

Check on_sets(SetCheck check) {
  return without_blocking([=](const Context& context, Findings& findings) {
    for (const WeightSet& set : context.checkpoint.self_contained) check(context, set, findings);
  });
}

Check on_kind(GgufKind kind, void (*check)(const Context&, const GgufModel&, Findings&)) {
  return without_blocking([=](const Context& context, Findings& findings) {
    for (const GgufModel& model : models_in(context.checkpoint.self_contained, kind)) check(context, model, findings);
  });
}

}  // namespace ckpt_doctor::rules::gguf
