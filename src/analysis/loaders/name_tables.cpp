#include "analysis/loaders/name_tables.hpp"

#include <nlohmann/json.hpp>

#include "formats/json/json.hpp"
#include "model/names.hpp"

namespace ckpt_doctor {

bool Globs::match(std::string_view text) const {
  return std::any_of(patterns.begin(), patterns.end(),
                     [&](const auto& pattern) { return matches_glob(pattern, text); });
}

bool NameTables::is_training_state(std::string_view file) const {
  return optimizer_state.match(file) || other_training_state.match(file);
}

bool NameTables::is_embedding(std::string_view tensor) const {
  return std::any_of(embeddings.begin(), embeddings.end(),
                     [&](const auto& end) { return ends_with_segments(tensor, end); });
}

std::optional<std::string> NameTables::unread_format(std::string_view file) const {
  for (const auto& [pattern, format] : unread_formats) {
    if (matches_glob(pattern, file)) return format;
  }
  return std::nullopt;
}

const NameTables& name_tables() {
  static const NameTables tables = [] {
    const Json table = json::table("names.json");
    NameTables read;
    read.optimizer_state = {json::find_strings(table, "/optimizer_state")};
    read.other_training_state = {json::find_strings(table, "/other_training_state")};
    read.pickle_files = {json::find_strings(table, "/pickle_files")};
    read.skipped_folders = json::find_strings(table, "/skipped_folders");
    read.certain_wrappers = json::find_strings(table, "/certain_wrappers");
    read.possible_wrappers = json::find_strings(table, "/possible_wrappers");
    read.wrapper_classes = json::find_strings(table, "/wrapper_classes");
    read.embeddings = json::find_strings(table, "/embeddings");
    read.may_hold_infinity = {json::find_strings(table, "/may_hold_infinity")};
    read.may_be_zero = {json::find_strings(table, "/may_be_zero")};
    read.layer_count_fields = {json::find_strings(table, "/layer_count_fields")};
    read.further_layer_fields = {json::find_strings(table, "/further_layer_fields")};
    read.layer_reuse_fields = {json::find_strings(table, "/layer_reuse_fields")};
    read.language_model_configs = {json::find_strings(table, "/language_model_configs")};
    read.stack_names = json::find_strings(table, "/stack_names");
    read.lora_components = json::find_strings(table, "/lora_components");
    read.sine_tables = {json::find_strings(table, "/sine_tables")};
    read.pretraining_parts = {json::find_strings(table, "/pretraining_parts")};
    read.used_only_in_training = {json::find_strings(table, "/used_only_in_training")};
    read.scale_output_when_tied = json::find_strings(table, "/scale_output_when_tied");
    read.further_models = {json::find_strings(table, "/further_models")};
    read.turn_ends = {json::find_strings(table, "/turn_ends")};

    read.layer_kinds = json::find_strings(table, "/layer_kinds");
    table.at("adapter_types").get_to(read.adapter_types);
    for (const auto& item : table.at("unread_formats").items())
      read.unread_formats.emplace_back(item.key(), item.value());
    return read;
  }();
  return tables;
}

}  // namespace ckpt_doctor
