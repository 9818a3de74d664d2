#include "engine/vetoes.hpp"

#include <set>
#include <unordered_set>

namespace ckpt_doctor {
namespace {

// Whether an edit moves or writes weight files of the set.
bool changes_weights_of(const Edit& edit, const WeightSet& set) {
  if (std::holds_alternative<edit::RebuildIndex>(edit)) return false;
  if (const auto* rewrite = std::get_if<edit::Rewrite>(&edit))
    return std::ranges::count(set.files, rewrite->file, &WeightFile::name) > 0;
  return set_named_by(edit) == set.id;
}

const WeightSet* set_sharing_files_with(const WeightSet& set, const Checkpoint& checkpoint) {
  std::set<std::string_view> names;
  for (const WeightFile& file : set.files) {
    if (file.file) names.insert(file.name);
  }
  for (const WeightSet& other : checkpoint.sets) {
    const auto is_shared = [&](const WeightFile& file) { return names.contains(file.name); };
    if (&other != &set && std::any_of(other.files.begin(), other.files.end(), is_shared)) return &other;
  }
  return nullptr;
}

// A name that two tensors would share after the edits; empty when there is none.
std::string name_taken_twice(const Fix& fix, const WeightSet& set) {
  std::unordered_set<std::string_view> dropped;
  const edit::Rename* rename = nullptr;
  bool joins_files = false;
  for (const Edit& edit : fix.edits) {
    if (!changes_weights_of(edit, set)) continue;
    if (const auto* drop = std::get_if<edit::Drop>(&edit)) dropped.insert(drop->names.begin(), drop->names.end());
    if (const auto* renaming = std::get_if<edit::Rename>(&edit)) rename = renaming;
    joins_files =
        joins_files || std::holds_alternative<edit::Consolidate>(edit) || std::holds_alternative<edit::Adopt>(edit);
  }
  if (rename == nullptr && !joins_files) return "";
  std::vector<std::string_view> taken;
  for (const Tensor* tensor : set.tensors()) {
    const Name* renamed = rename != nullptr ? rename->names.find(tensor->name) : nullptr;
    if (!dropped.contains(tensor->name)) taken.push_back(renamed != nullptr ? *renamed : tensor->name);
  }
  return std::string(first_repeated(taken).value_or(""));
}

// The parts of a split model are one model, so the first is not written while another is lost.
std::string veto_of_key(const edit::SetKey& change, const Checkpoint& checkpoint) {
  for (const WeightSet& set : checkpoint.self_contained) {
    if (!set.holds_file(change.file)) continue;
    if (!set.is_intact()) return set.files.size() > 1 ? "a part is absent or damaged" : "the file is damaged";
    // Ollama names a file by its checksum.
    if (format_of_name(change.file) != set.format)
      return fmt::format("its name does not end in {}", extension_of(set.format));
  }
  return "";
}

}  // namespace

std::string veto_of(const Fix& fix, const Checkpoint& checkpoint, const Settings& settings) {
  for (const Edit& edit : fix.edits) {
    if (const auto* key = std::get_if<edit::SetKey>(&edit)) {
      if (std::string veto = veto_of_key(*key, checkpoint); !veto.empty()) return veto;
    }
    const auto* change = std::get_if<edit::SetJson>(&edit);
    const JsonFile* file = change == nullptr ? nullptr : checkpoint.json_file(change->file);
    if (file != nullptr && (!file->parses() || !trim(file->text->view()).starts_with('{')))
      return fmt::format("{} is no valid JSON object", file->name);
  }
  for (const WeightSet& set : checkpoint.sets) {
    const auto removes_it = [&](const Edit& edit) {
      return std::holds_alternative<edit::RemoveSet>(edit) && changes_weights_of(edit, set);
    };
    if (std::any_of(fix.edits.begin(), fix.edits.end(), removes_it) && set.holds_file(settings.keep))
      return fmt::format("--keep names {}", settings.keep);
    const auto changes_it = [&](const Edit& edit) { return changes_weights_of(edit, set); };
    if (std::none_of(fix.edits.begin(), fix.edits.end(), changes_it)) continue;
    if (const WeightSet* other = set_sharing_files_with(set, checkpoint))
      return fmt::format("{} and {} name the same files", set.name(), other->name());
    if (const std::string name = name_taken_twice(fix, set); !name.empty())
      return fmt::format("two tensors would be named {}", name);
  }
  return "";
}

}  // namespace ckpt_doctor
