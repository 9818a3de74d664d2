#include "rules/files/defects.hpp"

#include "analysis/context/affected_loaders.hpp"
#include "analysis/loaders/name_tables.hpp"
#include "analysis/weights/rewriting.hpp"
#include "formats/json/json.hpp"
#include "rules/distributed/consolidation.hpp"

namespace ckpt_doctor::rules {

namespace {

// Whether a file stops the consolidation of a folder that has no other weights.
bool holds_only_weights(const Context& context, const WeightSet& ranks, const WeightFile& file) {
  return ranks.distribution && ranks.distribution->broken_file == file.name && !has_own_weights(context, ranks);
}

// Whether transformers takes the same from another file, and never opens this one.
bool is_superseded(const Checkpoint& checkpoint, const std::string& name) {
  if (is_file_of(Part::quantization, name)) return true;
  if (name == "vocab.json") return checkpoint.json_files.contains(tokenizer_name);
  return is_one_of(name, {token_map_name, "added_tokens.json"}) &&
         json::find(checkpoint.tokenizer_config(), "/added_tokens_decoder") != nullptr;
}

std::string effect_on_resuming(const std::string& name) {
  if (name.starts_with("random_states_")) return ". A resumed run silently goes on with other random numbers.";
  if (name == "training_args.bin") return ", and nor does resuming.";
  return name_tables().is_training_state(base_name(name)) ? ", but resuming raises." : "; resuming the training may.";
}

Severity severity_of_other_defect(const Checkpoint& checkpoint, const std::string& name) {
  if (is_raw_part(name)) {
    // tokenizer.json takes the place of the other vocabulary files, except for slow tokenizers and llama.cpp.
    const Part part = part_of(name).value().part;
    const bool is_spare =
        part == Part::tokenizer ? checkpoint.json_files.contains(tokenizer_name) : part != Part::chat_template;
    return is_spare ? Severity::warning : Severity::error;
  }
  const bool is_alternative = (name_tables().unread_format(name) || name.ends_with(".bin")) && !checkpoint.sets.empty();
  return is_alternative ? Severity::warning : Severity::error;
}

}  // namespace

void for_each_json_file(const Context& context, bool wants_tokenizers,
                        const std::function<void(const JsonFile&, Severity, bool)>& visit) {
  for (const auto& [name, file] : context.checkpoint.json_files) {
    if (!wants_tokenizers && is_streamed_part(name)) continue;
    visit(*file, is_superseded(context.checkpoint, name) ? Severity::warning : Severity::error,
          is_one_of(name, {config_name(), config_name(Library::peft)}));
  }
  for (const WeightSet& set : context.checkpoint.sets) {
    if (set.index) visit(set.index->json, severity_of_damage(context, set), true);
  }
}

void report_defects(const Context& context, Findings& findings, Defect::Kind kind, std::string_view help) {
  const auto report = [&](const std::string& name, const Defect& defect, Severity severity) -> Finding& {
    Finding& finding = findings.add(severity, name, "{} {}", name, defect.message);
    if (kind == Defect::Kind::unreadable || kind == Defect::Kind::lfs_pointer)
      findings.unchecked(Aspect::files, name + " could not be read");
    finding.help = help.empty() ? defect.help : help;
    if (!defect.tensors.empty()) finding.list_tensors(defect.tensors);
    return finding;
  };
  for (const WeightSet& set : context.checkpoint.sets) {
    for (const WeightFile& file : set.files) {
      const Defect* defect = file.defect(kind);
      if (defect == nullptr) continue;
      Finding& finding = report(file.name, *defect, severity_of_damage(context, set));
      if (finding.severity != Severity::error)
        finding.details.emplace_back("The model loads from other files, so this one may be a leftover.");
      if (file.is_intact() && set.format == Format::pickle && file.container == Container::torch_zip) {
        finding.fix = conversion(context, set);
      } else if (file.is_intact() && (set.format == Format::safetensors || can_be_rewritten(context, set))) {
        finding.fix = Fix{kind == Defect::Kind::trailing_bytes ? "write the file again, ending at its last tensor"
                                                               : "write its tensors to a valid safetensors file",
                          {edit::Rewrite{file.name}}};
        finding.help = defect->help;
      }
    }
  }
  for (const WeightSet& set : context.checkpoint.self_contained) {
    for (const WeightFile& file : set.files) {
      for (const Defect& defect : file.defects) {
        if (defect.kind != kind) continue;
        // A clone often fetches only the format that it needs.
        const bool is_spare = kind == Defect::Kind::lfs_pointer && !context.checkpoint.sets.empty();
        Finding& finding = report(file.name, defect, is_spare ? Severity::warning : Severity::error);
        if (kind == Defect::Kind::malformed || kind == Defect::Kind::truncated)
          finding.help = "download it again, or convert and quantize it again with a current llama.cpp";
      }
    }
  }
  const bool befalls_json = kind != Defect::Kind::truncated && kind != Defect::Kind::trailing_bytes;
  for_each_json_file(context, befalls_json && findings.are_reported(),
                     [&](const JsonFile& file, Severity severity, bool decides_model) {
                       if (!file.defect || file.defect->kind != kind) return;
                       Finding& finding = report(file.name, *file.defect, severity);
                       finding.blocks_repair = finding.blocks_repair && decides_model;
                     });
  for (const auto& [name, defect] : context.checkpoint.folder->other_defects) {
    if (defect.kind != kind) continue;
    Finding& finding = report(name, defect, severity_of_other_defect(context.checkpoint, name));
    finding.blocks_repair = finding.blocks_repair && !is_raw_part(name);
  }
  const WeightSet* ranks = distributed_set(context.checkpoint);
  for (const WeightFile& file : context.checkpoint.folder->other_pickles) {
    const Defect* defect = file.defect(kind);
    if (defect == nullptr) continue;
    const bool is_spare =
        !context.checkpoint.sets.empty() && !(ranks != nullptr && holds_only_weights(context, *ranks, file));
    Finding& finding = report(file.name, *defect, is_spare ? Severity::warning : Severity::error);
    if (is_spare)
      finding.details.push_back("Loading the model does not need this file" +
                                (defect->is_recoverable ? "." : effect_on_resuming(file.name)));
  }
}

Check file_defects(Defect::Kind kind, std::string_view help) {
  return [=](const Context& context, Findings& findings) { report_defects(context, findings, kind, help); };
}

}  // namespace ckpt_doctor::rules
