#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "base/text.hpp"

namespace ckpt_doctor {

struct Globs {
  Strings patterns;
  [[nodiscard]] bool match(std::string_view text) const;
};

// The conventional names of files, modules and tensors, from rules/data/names.json.
struct NameTables {
  Globs optimizer_state{list("optimizer_state")};
  Globs other_training_state{list("other_training_state")};
  Globs pickle_files{list("pickle_files")};
  Strings skipped_folders = list("skipped_folders");
  std::map<std::string, std::string> unread_formats = map("unread_formats");
  Strings certain_wrappers = list("certain_wrappers");    // segments that no model uses for a module of its own
  Strings possible_wrappers = list("possible_wrappers");  // segments that some do
  Strings wrapper_classes = list("wrapper_classes");
  Globs inner_wrappers{list("inner_wrappers")};    // segments between a module and its own weight
  Globs not_the_weights{list("not_the_weights")};  // segments that lead to something else of a weight's name and shape
  Globs before_step_numbers{list("before_step_numbers")};  // in a file's name
  Strings embeddings = list("embeddings");
  Globs may_hold_infinity{list("may_hold_infinity")};
  Globs may_be_zero{list("may_be_zero")};  // matrices that start at zero, or have reserved rows that do
  Globs sine_tables{list("sine_tables")};
  Globs used_only_in_training{list("used_only_in_training")};
  // Parts that published checkpoints keep, though the class in their config has no use for them.
  Globs pretraining_parts{list("pretraining_parts")};
  // Model types in which tie_word_embeddings also scales the logits.
  Strings scale_output_when_tied = list("scale_output_when_tied");
  Globs further_models{list("further_models")};  // accelerate's files for each model after the first
  Globs turn_ends{list("turn_ends")};            // tokens that end a turn of a chat, in lower case
  Strings stack_names = list("stack_names");     // of lists whose members are much alike
  Globs layer_count_fields{list("layer_count_fields")};
  Globs further_layer_fields{list("further_layer_fields")};  // that count layers for multi-token prediction
  Globs layer_reuse_fields{list("layer_reuse_fields")};
  Globs language_model_configs{list("language_model_configs")};  // nested ones
  Strings lora_components = list("lora_components");  // with which the names in a diffusion model's LoRA file begin
  Strings layer_kinds = list("layer_kinds");          // as `layer_types` names them, one to a layer
  // By peft_type, how the names of its own attributes begin.
  std::map<std::string, std::string> adapter_types = map("adapter_types");

  [[nodiscard]] bool is_training_state(std::string_view file) const;
  [[nodiscard]] bool is_embedding(std::string_view tensor) const;
  [[nodiscard]] std::optional<std::string> unread_format(std::string_view file) const;

 private:
  static Strings list(const char* key);
  static std::map<std::string, std::string> map(const char* key);
};

const NameTables& name_tables();

inline bool is_virtual_environment(const Strings& entries) {
  return contains(entries, "pyvenv.cfg") || contains(entries, "conda-meta");
}

}  // namespace ckpt_doctor
