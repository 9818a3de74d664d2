#include "scan/lone_file.hpp"

#include <set>

#include "read/folder_reader.hpp"

namespace ckpt_doctor {
namespace {

std::string without_digits(std::string name) {
  std::erase_if(name, [](char letter) { return letter >= '0' && letter <= '9'; });
  return name;
}

}  // namespace

void note_config_beside(const Source& source, Checkpoint& lone) {
  Checkpoint around;
  FolderReader reader(source, lone.folder->path);
  for (const Library library : {Library::transformers, Library::diffusers, Library::peft}) {
    const std::string& name = config_name(library);
    if (contains(lone.folder->entries, name) && !around.has_config(library))
      around.json_files.emplace(name, reader.open_json(name));
    if (!around.describes(library)) continue;
    lone.folder.edit().lone_library = library;
    lone.folder.edit().config_beside = around.json_files.at(name);
    return;
  }
}

void note_shard_beside(const Source& source, Checkpoint& lone) {
  const std::string pattern = without_digits(lone.folder->lone_file);
  const auto other = std::ranges::find_if(lone.folder->entries, [&](const std::string& name) {
    return name != lone.folder->lone_file && without_digits(name) == pattern;
  });
  if (other == lone.folder->entries.end() || lone.sets.empty()) return;
  std::set<std::string_view> names;
  for (const Tensor* tensor : lone.sets[0].tensors()) names.insert(tensor->name);
  const WeightFile file = FolderReader(source, lone.folder->path).read_weights(*other);
  const auto is_shared = [&](const Tensor& tensor) { return names.contains(tensor.name); };
  // The saves of two steps have the same names. So do Meta's shards, each with a slice of every tensor.
  if (!file.tensors.empty() && (pattern == "consolidated..pth" || std::ranges::none_of(file.tensors, is_shared)))
    lone.folder.edit().shard_beside = *other;
}

}  // namespace ckpt_doctor
