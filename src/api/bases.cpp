#include "api/bases.hpp"

#include "api/places.hpp"
#include "base/path.hpp"
#include "formats/json.hpp"
#include "loaders/loaders.hpp"
#include "scan/scan.hpp"
#include "source/hub_cache.hpp"
#include "source/local_disk.hpp"

namespace ckpt_doctor {

Bases::Bases(const std::string& named) {
  if (named.empty()) return;
  try {
    named_ = place_of(local_disk(), named);
  } catch (const Error& error) {
    fail("--base {}", error.what());
  }
  const FileType type = named_->source->status(named_->path).type;
  if (type != FileType::folder && !(type == FileType::regular && is_gguf_name(named_->path)))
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
  const WeightSet* weights = primary_set(*checkpoint, Library::transformers);
  if (weights == nullptr || !checkpoint->describes(Library::transformers)) {
    entry->second.obstacle = folder + " does not hold the config and the weights of a model of transformers";
  } else if (!weights->is_intact()) {
    entry->second.obstacle = folder + " has weights that cannot be read whole";
  }
  if (entry->second.obstacle.empty() || (named_ && folder == named_->path && !checkpoint->gguf_sets.empty()))
    entry->second.checkpoint = std::move(checkpoint);
  return entry->second;
}

Base Bases::base_of(const Checkpoint& checkpoint, bool is_local) {
  const auto is_itself = [&](const std::string& folder) {
    return is_local && status_of(folder).is_same_file(status_of(checkpoint.folder));
  };
  const std::lock_guard lock(mutex_);
  if (named_ && (named_->is_local() ? is_itself(named_->path) : named_->path == checkpoint.folder))
    return {nullptr, "it is this folder itself", true};
  if (named_) return {known_.at(named_->path).checkpoint, known_.at(named_->path).obstacle, true};
  const Json& config = checkpoint.adapter_config();
  const std::string name = json::find_string(config, "/base_model_name_or_path").value_or("");
  if (name.empty()) return {nullptr, "the adapter names none; use --base DIR"};
  std::optional<std::string> folder;
  if (is_local && !has(name, {"\0", 1}) && status_of(name).type == FileType::folder && !is_itself(name))
    folder = without_trailing_slashes(name);
  if (!folder)
    defect_while([&] { folder = cached_snapshot(name, json::find_string(config, "/revision").value_or("main")); });
  return folder ? scanned(local_disk(), *folder)
                : Base{nullptr, name.substr(0, 200) + " is not on this machine; use --base DIR"};
}

}  // namespace ckpt_doctor
