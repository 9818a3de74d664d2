#include "model/checkpoint.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace ckpt_doctor {

std::vector<const WeightSet*> Checkpoint::all_sets() const {
  std::vector<const WeightSet*> all;
  for (const auto* kind : {&sets, &self_contained}) {
    for (const WeightSet& set : *kind) all.push_back(&set);
  }
  return all;
}

bool Checkpoint::has(Part part) const {
  const auto is_of_part = [&](const std::string& name) { return is_file_of(part, name); };
  const auto has_template = [](const Json& config) {
    return config.contains("chat_template") && !config["chat_template"].is_null();
  };
  return (folder->lone_file.empty() && std::any_of(folder->entries.begin(), folder->entries.end(), is_of_part)) ||
         (part == Part::chat_template &&
          (has_template(tokenizer_config()) || has_template(json(processor_config_name))));
}

bool Checkpoint::has_ranks() const {
  return std::ranges::any_of(sets, [](const WeightSet& set) { return set.distribution.has_value(); });
}

const JsonFile* Checkpoint::json_file(std::string_view name) const {
  const auto found = json_files.find(name);
  return found == json_files.end() ? nullptr : &*found->second;
}

const Json& Checkpoint::json(std::string_view name) const {
  static const Json empty = Json::object();
  const JsonFile* file = json_file(name);
  return file != nullptr && file->value && file->value->is_object() ? *file->value : empty;
}

bool Checkpoint::describes(Library library) const {
  if (folder->owner && !folder->owner->builds_from_config && library == Library::transformers) return false;
  const Json& content = json(config_name(library));
  // A broken config.json may be anyone's, but few tools besides PEFT write an adapter's.
  if (content.empty()) return library == Library::peft && has_config(library);
  const Strings& keys = info(library).config_keys;
  return std::any_of(keys.begin(), keys.end(), [&](const std::string& key) { return content.contains(key); });
}

bool Checkpoint::expects_weights() const {
  return describes(Library::transformers) || describes(Library::diffusers) || describes(Library::peft);
}

const RawFile* Checkpoint::raw_file(std::string_view name) const {
  const auto found = folder->raw_files.find(name);
  return found == folder->raw_files.end() ? nullptr : &*found->second;
}

std::vector<const WeightSet*> Checkpoint::candidates(Library library) const {
  std::vector<const WeightSet*> found;
  for (const WeightSet& set : sets) {
    if (set.library == library && set.variant.empty() && set.layout != Layout::distributed) found.push_back(&set);
  }
  return found;
}

const WeightSet* Checkpoint::find(Library library, Format format, Layout layout) const {
  for (const WeightSet* set : candidates(library)) {
    if (set->format == format && set->layout == layout) return set;
  }
  return nullptr;
}

}  // namespace ckpt_doctor
