#pragma once

#include <map>
#include <string>

#include "analysis/loaders/name_tables.hpp"

namespace ckpt_doctor::lora {

struct PeftTask {
  Globs classes;
  bool has_new_head = false;  // which PEFT adds to modules_to_save by itself
};

// What PEFT knows, from rules/data/peft.json.
struct PeftTable {
  Strings types;
  std::map<std::string, PeftTask> tasks;
  Globs classes_with_new_head;
  Strings heads;
  Strings merged_fields;          // of a config: a merge obeys them, or they do not affect it
  Strings plain_initialisations;  // that leave the base alone
  Strings variant_fields;         // that change which tensors there are, or how they are applied
  Strings conv1d_modules;
  Strings transposed_experts;  // model types that mark their fused experts so
};

const PeftTable& peft_table();

}  // namespace ckpt_doctor::lora
