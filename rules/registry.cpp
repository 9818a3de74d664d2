#include "rules/registry.hpp"

#include "base/known_names.hpp"

// One line for each rule: the namespace of its source file. Within a stage, the first rule with a fix goes first.
#define CKPT_DOCTOR_RULES(RULE)   \
  RULE(interrupted_repair)        \
  RULE(unsafe_pickle)             \
  RULE(unreadable_file)           \
  RULE(lfs_pointer)               \
  RULE(malformed_file)            \
  RULE(truncated_file)            \
  RULE(trailing_bytes)            \
  RULE(invalid_json)              \
  RULE(not_in_lfs)                \
  RULE(partial_tensor)            \
  RULE(zero_size_tensor)          \
  RULE(unchecked_format)          \
  RULE(kept_originals)            \
  RULE(unconsolidated_checkpoint) \
  RULE(stale_consolidation)       \
  RULE(missing_rank)              \
  RULE(stray_single_file)         \
  RULE(orphan_shard)              \
  RULE(stale_index)               \
  RULE(missing_index)             \
  RULE(missing_shard)             \
  RULE(index_mismatch)            \
  RULE(conflicting_weights)       \
  RULE(stray_adapter)             \
  RULE(empty_adapter)             \
  RULE(no_weights)                \
  RULE(unmerged_adapter)          \
  RULE(duplicate_prefix)          \
  RULE(wrapper_prefix)            \
  RULE(missing_prefix)            \
  RULE(adapter_keys)              \
  RULE(shared_tensors)            \
  RULE(nested_state_dict)         \
  RULE(unconvertible_pickle)      \
  RULE(unsupported_pickle_opcode) \
  RULE(unsupported_pickle_global) \
  RULE(compressed_archive)        \
  RULE(oversized_storage)         \
  RULE(pickle_weights)            \
  RULE(missing_format_metadata)   \
  RULE(misnamed_tensors)          \
  RULE(quantization_mismatch)     \
  RULE(adapter_mismatch)          \
  RULE(base_mismatch)             \
  RULE(same_as_base)              \
  RULE(config_mismatch)           \
  RULE(tie_mismatch)              \
  RULE(shape_mismatch)            \
  RULE(missing_tensor)            \
  RULE(unexpected_tensor)         \
  RULE(tokenizer_mismatch)        \
  RULE(unknown_architecture)      \
  RULE(unsupported_by_target)     \
  RULE(tokenizer_config)          \
  RULE(token_id_mismatch)         \
  RULE(generation_config)         \
  RULE(stop_token)                \
  RULE(chat_template)             \
  RULE(processor_config)          \
  RULE(pipeline_mismatch)         \
  RULE(missing_file)              \
  RULE(model_card)                \
  RULE(source_mismatch)           \
  RULE(checksum_mismatch)         \
  RULE(cast_overflow)             \
  RULE(non_finite_values)         \
  RULE(zeroed_weights)            \
  RULE(untrained_weights)         \
  RULE(load_failure)              \
  RULE(garbled_output)

#define CKPT_DOCTOR_DECLARE(name)      \
  namespace ckpt_doctor::rules::name { \
  Rule rule();                         \
  }
CKPT_DOCTOR_RULES(CKPT_DOCTOR_DECLARE)

const std::vector<ckpt_doctor::Rule>& ckpt_doctor::all_rules() {
#define CKPT_DOCTOR_LIST(name) rules::name::rule(),
  static const std::vector<Rule> list{CKPT_DOCTOR_RULES(CKPT_DOCTOR_LIST)};
  return list;
}

ckpt_doctor::Strings ckpt_doctor::rule_names() {
  Strings names;
  for (const Rule& rule : all_rules()) names.emplace_back(rule.name);
  return names;
}

const ckpt_doctor::Rule& ckpt_doctor::rule_named(const std::string& name) {
  require_known("rule", name, rule_names(), "explain");
  return *std::ranges::find_if(all_rules(), [&](const Rule& rule) { return rule.name == name; });
}

std::string ckpt_doctor::rule_for(Concern concern) {
  return std::string(std::ranges::find(all_rules(), std::optional(concern), &Rule::concern)->name);
}
