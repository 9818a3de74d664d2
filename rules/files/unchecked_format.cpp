#include "ckpt_doctor/engine/rule.hpp"
#include "ckpt_doctor/loaders/name_tables.hpp"

namespace ckpt_doctor::rules::unchecked_format {
namespace {

void check(const Context& context, Findings& findings) {
  const Checkpoint& checkpoint = context.checkpoint;
  std::map<std::string, Strings> by_format;
  for (const auto& [name, format] : checkpoint.unchecked) by_format[format].push_back(name);
  for (const auto& [format, names] : by_format) {
    findings.add(Severity::note, names[0], "{} went unchecked: this tool does not read {}", listing(names), format);
  }
  const auto is_standalone = [](const WeightSet& set) { return set.family == Family::standalone; };
  if (checkpoint.json_file("adapter_config.json") != nullptr && !checkpoint.describes_peft_adapter() &&
      std::all_of(checkpoint.sets.begin(), checkpoint.sets.end(), is_standalone)) {
    findings.add(Severity::note, "adapter_config.json",
                 "adapter_config.json is not PEFT's, so the weights were not compared with it");
  }
  Strings pickles;
  for (const WeightFile& file : checkpoint.other_pickles) {
    if (file.defects.empty() && !has(file.name, "/") && !checkpoint.unchecked.contains(file.name) &&
        !name_tables().is_training_state(file.name))
      pickles.push_back(file.name);
  }
  if (pickles.empty()) return;
  findings.add(Severity::note, pickles[0], "{}: searched for code, but not checked as weights", listing(pickles)).help =
      "ckpt-doctor check " + shell_path(join_path(checkpoint.folder, pickles[0]));
}

}  // namespace

Rule rule() {
  return {
      .name = "unchecked-format",
      .stage = Stage::files,
      .summary = "Weights in a format that this tool does not read went unchecked.",
      .explanation =
          "GGUF, ONNX, Flax, TensorFlow, CTranslate2 and other such files are not read, nor is a TorchScript program "
          "or a saved tensor that is named directly. A `.pt`, `.pth` or `.ckpt` file in a "
          "folder is only searched for code, since it may not be weights; name the file itself to have it "
          "checked in full.",
      .cause = "Nothing is wrong; the note only keeps silence from passing for health.",
      .check = check,
  };
}

}  // namespace ckpt_doctor::rules::unchecked_format
