#include "api/bases.hpp"

#include "api/paths.hpp"
#include "base/path.hpp"
#include "formats/json.hpp"
#include "loaders/loaders.hpp"
#include "scan/scan.hpp"
#include "source/hub_cache.hpp"
#include "source/local_disk.hpp"

namespace ckpt_doctor {

Bases::Bases(const std::string& named) {
  if (named.empty()) return;
  const FileStatus status = status_of(named);
  const auto snapshot = status.exists() ? std::nullopt : cached_snapshot(named, "main");
  if (!snapshot && status.type != FileType::folder && !(status.type == FileType::regular && is_gguf_name(named))) {
    fail("--base {}: {}", named,
         status.error == 0 ? "it is neither a folder nor a GGUF file"
         : is_repository_id(named) && has(named, "/")
             ? "there is no such folder, and no such model in the Hugging Face cache"
             : system_message(status.error));
  }
  named_ = snapshot.value_or(without_trailing_slashes(named));
  if (const Base& base = scanned(named_); !base.checkpoint)
    fail("--base {}; run ckpt-doctor check on it", base.obstacle);
}

const Base& Bases::scanned(const std::string& folder) {
  const auto [entry, is_new] = known_.try_emplace(folder);
  if (!is_new) return entry->second;
  auto checkpoint = std::make_shared<const Checkpoint>(
      status_of(folder).type == FileType::folder
          ? scan_checkpoint(local_disk(), folder)
          : scan_checkpoint(local_disk(), parent_of(folder), std::string(base_name(folder))));
  const WeightSet* weights = primary_set(*checkpoint, Library::transformers);
  if (weights == nullptr || !checkpoint->describes(Library::transformers)) {
    entry->second.obstacle = folder + " does not hold the config and the weights of a model of transformers";
  } else if (!weights->is_intact()) {
    entry->second.obstacle = folder + " has weights that cannot be read whole";
  }
  if (entry->second.obstacle.empty() || (folder == named_ && !checkpoint->gguf_sets.empty()))
    entry->second.checkpoint = std::move(checkpoint);
  return entry->second;
}

Base Bases::base_of(const Checkpoint& checkpoint, bool is_local) {
  const auto is_itself = [&](const std::string& folder) {
    return is_local && status_of(folder).is_same_file(status_of(checkpoint.folder));
  };
  if (!named_.empty())
    return is_itself(named_) ? Base{nullptr, "it is this folder itself", true}
                             : Base{scanned(named_).checkpoint, scanned(named_).obstacle, true};
  const Json& config = checkpoint.adapter_config();
  const std::string name = json::find_string(config, "/base_model_name_or_path").value_or("");
  if (name.empty()) return {nullptr, "the adapter names none; use --base DIR"};
  std::optional<std::string> folder;
  if (is_local && !has(name, {"\0", 1}) && status_of(name).type == FileType::folder && !is_itself(name))
    folder = without_trailing_slashes(name);
  if (!folder)
    defect_while([&] { folder = cached_snapshot(name, json::find_string(config, "/revision").value_or("main")); });
  return folder ? scanned(*folder) : Base{nullptr, name.substr(0, 200) + " is not on this machine; use --base DIR"};
}

}  // namespace ckpt_doctor
