#include "api/bases.hpp"

#include "analysis/loaders/loaders.hpp"
#include "api/places.hpp"
#include "base/path.hpp"
#include "base/wording.hpp"
#include "formats/json/json.hpp"
#include "scan/scan.hpp"
#include "source/hub/cache.hpp"
#include "source/local_disk.hpp"

namespace ckpt_doctor {
namespace {

// The folders of models that a path in an adapter's config may mean. A relative one starts where the run was started,
// which is not recorded, and is usually above the adapter. Our own working directory must not change the result.
Strings folders_named(const std::string& path, const std::string& adapter) {
  Strings folders;
  if (has(path, {"\0", 1})) return folders;
  for (std::string start = adapter;; start = parent_of(start)) {
    const std::string folder = path.starts_with('/') ? path : join_path(start, path);
    if (status_of(join_path(folder, config_name())).exists()) {
      std::string resolved = resolved_path(folder);
      // Runs name their output folder after the base, and later merge into it.
      const bool is_output = path.starts_with('/') ? resolved == adapter : relative_path(resolved, adapter).has_value();
      if (!is_output && !contains(folders, resolved)) folders.push_back(std::move(resolved));
    }
    if (!start.starts_with('/') || start == parent_of(start)) return folders;
  }
}

// "owner/name" for .../models--owner--name/snapshots/COMMIT, and "" for any other folder.
std::string repository_of_snapshot(const std::string& folder) {
  constexpr std::string_view prefix = "models--";
  const std::string repository = parent_of(parent_of(folder));
  if (base_name(parent_of(folder)) != "snapshots" || !base_name(repository).starts_with(prefix)) return "";
  std::string id(base_name(repository).substr(prefix.size()));
  return has(id, "--") ? id.replace(id.find("--"), 2, "/") : id;
}

}  // namespace

Bases::Bases(const std::string& named, bool lends) : lends_(lends) {
  if (named.empty()) return;
  try {
    named_ = place_of(local_disk(), named);
  } catch (const Error& error) {
    fail("--base {}", error.what());
  }
  const FileType type = named_->source->status(named_->path).type;
  if (type != FileType::folder && !(type == FileType::regular && is_self_contained_name(named_->path)))
    fail("--base {}: it is neither a folder nor a GGUF file", named_->path);
  if (const Base& base = scanned(*named_->source, named_->path); !base.checkpoint)
    fail("--base {}; run ckpt-doctor check on it", base.obstacle);
}

const Base& Bases::scanned(const Source& source, const std::string& folder) {
  const auto [entry, is_new] = known_.try_emplace(folder);
  if (!is_new) return entry->second;
  auto checkpoint = std::make_shared<const Checkpoint>(
      source.status(folder).type == FileType::folder
          ? scan_checkpoint(source, folder)
          : scan_checkpoint(source, parent_of(folder), std::string(base_name(folder))));
  for (const char* pointer : {"/vocab_size", "/text_config/vocab_size"}) {
    if (const auto size = json::find_unsigned(checkpoint->config(), pointer)) entry->second.vocab_size = size;
  }
  const WeightSet* weights = primary_set(*checkpoint, Library::transformers);
  if (weights == nullptr || !checkpoint->describes(Library::transformers)) {
    entry->second.obstacle = folder + " does not hold the config and the weights of a model of transformers";
  } else if (!weights->is_intact()) {
    entry->second.obstacle = folder + " has weights that cannot be read whole";
  }
  const bool is_of_use =
      !checkpoint->self_contained.empty() || (lends_ && checkpoint->describes(Library::transformers));
  if (entry->second.obstacle.empty() || (named_ && folder == named_->path && is_of_use))
    entry->second.checkpoint = std::move(checkpoint);
  return entry->second;
}

Base Bases::recorded_base_of(const Checkpoint& checkpoint, bool is_local) {
  const Json& config = checkpoint.adapter_config();
  const std::string name = json::find_string(config, "/base_model_name_or_path").value_or("");
  if (name.empty()) return {nullptr, "the adapter names none; use --base DIR"};
  Strings folders = is_local ? folders_named(name, checkpoint.folder->resolved_path) : Strings();
  defect_while([&] {
    const auto snapshot = cached_snapshot(name, json::find_string(config, "/revision").value_or("main"));
    if (snapshot && !contains(folders, resolved_path(*snapshot))) folders.push_back(*snapshot);
  });
  if (folders.size() > 1) return {nullptr, fmt::format("it could be any of {}; use --base DIR", listing(folders))};
  return folders.empty() ? Base{nullptr, name.substr(0, 200) + " is not on this machine; use --base DIR"}
                         : scanned(local_disk(), folders[0]);
}

Base Bases::base_of(const Checkpoint& checkpoint, bool is_local) {
  const std::lock_guard lock(mutex_);
  if (!named_) return recorded_base_of(checkpoint, is_local);
  if (named_->is_local() ? is_local && status_of(named_->path).is_same_file(status_of(checkpoint.folder->path))
                         : named_->path == checkpoint.folder->path)
    return {nullptr, "it is this folder itself", true};
  Base base = known_.at(named_->path);
  base.is_named = true;
  base.repository = named_->address ? named_->address->id : repository_of_snapshot(resolved_path(named_->path));
  base.recorded = recorded_base_of(checkpoint, is_local).checkpoint;
  if (base.recorded && base.recorded->folder->resolved_path == base.checkpoint->folder->resolved_path)
    base.recorded.reset();
  return base;
}

}  // namespace ckpt_doctor
