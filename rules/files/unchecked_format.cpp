#include "analysis/loaders/name_tables.hpp"
#include "analysis/loaders/writers.hpp"
#include "engine/rule.hpp"

namespace ckpt_doctor::rules::unchecked_format {
namespace {

// Where such files are all the weights there are, nothing is known of the model.
void record_gap(const Checkpoint& checkpoint, const std::string& why, Findings& findings) {
  findings.unchecked(Aspect::files, why);
  findings.unchecked(Aspect::values, why);
  if (checkpoint.sets.empty()) findings.unchecked(Aspect::architecture, why);
}

void note_other_library(const OtherLibrary& owner, Findings& findings) {
  findings
      .add(Severity::note, owner.files.at(0), "{} {} for {}, {}", listing(owner.files),
           owner.files.size() == 1 ? "is" : "are", owner.name,
           owner.builds_from_config ? "and from_pretrained alone does not give the model"
                                    : "whose architectures ckpt-doctor does not know")
      .help = owner.help;
}

// Whether a trainer's reader has taken the file.
bool is_of_save(const Checkpoint& checkpoint, const std::string& name) {
  return contains(checkpoint.folder->training.names, name) ||
         std::ranges::any_of(checkpoint.sets, [&](const WeightSet& set) {
           return set.distribution && contains(set.distribution->own_files, name);
         });
}

void check(const Context& context, Findings& findings) {
  const Checkpoint& checkpoint = context.checkpoint;
  if (checkpoint.folder->owner) note_other_library(*checkpoint.folder->owner, findings);
  for (const NewerFile& file : newer_files(checkpoint)) {
    for (const Aspect aspect : {file.aspect, Aspect::targets})
      findings.unchecked(aspect, fmt::format("{} is from {}, which is newer than the tables", file.name, file.writer));
  }
  std::map<std::string, Strings> by_format;
  for (const auto& [name, format] : checkpoint.folder->unread_files) by_format[format].push_back(name);
  for (const auto& [format, names] : by_format) {
    findings.add(Severity::note, names[0], "{} was not checked: ckpt-doctor does not read {}", listing(names), format);
    record_gap(checkpoint, "ckpt-doctor does not read " + format, findings);
  }
  const auto is_standalone = [](const WeightSet& set) { return set.library == Library::none; };
  if (checkpoint.has_config(Library::peft) && !checkpoint.describes(Library::peft) &&
      std::ranges::all_of(checkpoint.sets, is_standalone)) {
    findings.add(Severity::note, config_name(Library::peft),
                 "adapter_config.json is not PEFT's, so the weights were not compared with it");
  }
  for (const std::string& name : checkpoint.folder->training.names) {
    if (name_tables().further_models.match(name))
      record_gap(checkpoint, name + " is another model; name it to have it checked", findings);
  }
  if (checkpoint.folder->unopened_count > 0)
    findings.unchecked(Aspect::files,
                       count_is(checkpoint.folder->unopened_count, "unrelated file") + " not searched for pickles");
  Strings pickles;
  for (const WeightFile& file : checkpoint.folder->other_pickles) {
    if (file.defects.empty() && !has(file.name, "/") && !checkpoint.folder->unread_files.contains(file.name) &&
        !name_tables().is_training_state(file.name) && !is_of_save(checkpoint, file.name))
      pickles.push_back(file.name);
  }
  if (pickles.empty()) return;
  record_gap(checkpoint,
             fmt::format("{} {} only searched for code", listing(pickles, 2), pickles.size() == 1 ? "is" : "are"),
             findings);
  std::erase_if(pickles, [&](const std::string& name) {
    return checkpoint.folder->owner && contains(checkpoint.folder->owner->files, name);
  });
  if (pickles.empty()) return;
  findings.add(Severity::note, pickles[0], "{}: searched for code, but not checked as weights", listing(pickles)).help =
      "ckpt-doctor check " + shell_path(join_path(checkpoint.folder->path, pickles[0]));
}

}  // namespace

Rule rule() {
  return {
      .name = "unchecked-format",
      .stage = Stage::files,
      .summary = "Weights were not checked, because ckpt-doctor does not read their format.",
      .explanation =
          "ONNX, Flax, TensorFlow, CTranslate2 and other such files are not read, nor is a TorchScript program or a "
          "saved tensor that is named directly. A `.pt`, `.pth` or `.ckpt` file in a folder is only searched for "
          "code, since it may not be weights; name the file itself to have it checked in full. The weights of another "
          "library, such as LitGPT or GLiNER, are not compared with an architecture. Nor is a GGUF tensor of a type "
          "that is not known.",
      .cause = "Nothing is wrong; the note only keeps silence from passing for health.",
      .advice = "update the loader, or convert the model again",
      .messages = {"has invalid ggml type"},
      .check = both(check, format_faults(FormatFault::unread)),
  };
}

}  // namespace ckpt_doctor::rules::unchecked_format
