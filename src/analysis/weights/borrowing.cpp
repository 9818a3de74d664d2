#include "analysis/weights/borrowing.hpp"

#include <nlohmann/json.hpp>

#include "analysis/loaders/own_code.hpp"
#include "analysis/weights/casting.hpp"

namespace ckpt_doctor::rules {
namespace {

void add_named_code(const Checkpoint& checkpoint, const Checkpoint& lender, Strings& files) {
  Strings modules;
  for (const std::string& name : files) {
    if (!is_streamed_part(name))
      std::ranges::move(modules_in(lender.json(name).value("auto_map", Json())), std::back_inserter(modules));
  }
  while (!modules.empty()) {
    const std::string name = modules.back() + ".py";
    modules.pop_back();
    const RawFile* code = lender.raw_file(name);
    if (code == nullptr || code->defect || contains(files, name) || contains(checkpoint.folder->entries, name))
      continue;
    files.push_back(name);
    std::ranges::move(relative_imports(code->bytes.view()), std::back_inserter(modules));
  }
}

}  // namespace

edit::Borrow borrowing(const Checkpoint& checkpoint, std::shared_ptr<const Checkpoint> lender,
                       const std::vector<Part>& parts) {
  const auto is_wanted = [&](const std::string& name) {
    const auto file = part_of(name);
    if (!file || !contains(parts, file->part)) return false;
    if (file->part == Part::config) return name == config_name() && !checkpoint.has_config(Library::transformers);
    return !checkpoint.has(file->part) && !checkpoint.json_files.contains(name);
  };
  Strings files;
  for (const auto& [name, file] : lender->json_files) {
    if (is_wanted(name) && !file->defect) files.push_back(name);
  }
  for (const auto& [name, file] : lender->folder->raw_files) {
    if (is_wanted(name) && !file->defect) files.push_back(name);
  }
  add_named_code(checkpoint, *lender, files);
  return {std::move(lender), std::move(files)};
}

std::vector<Edit> borrowing_config(const Checkpoint& checkpoint, const std::shared_ptr<const Checkpoint>& lender,
                                   std::optional<DType> dtype) {
  std::vector<Edit> edits{borrowing(checkpoint, lender, {Part::config})};
  if (dtype) std::ranges::move(declaring_dtype(lender->config(), *dtype, false), std::back_inserter(edits));
  if (lender->config().contains("transformers_weights"))
    edits.emplace_back(edit::SetJson{config_name(), "/transformers_weights", std::nullopt});
  return edits;
}

}  // namespace ckpt_doctor::rules
