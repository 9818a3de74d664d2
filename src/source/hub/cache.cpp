#include "source/hub/cache.hpp"

#include "base/checksum.hpp"
#include "base/executor.hpp"
#include "base/path.hpp"
#include "base/text.hpp"
#include "source/hub/address.hpp"
#include "source/local_disk.hpp"

namespace ckpt_doctor {

std::string path_in_variable(const char* name, const std::string& fallback) {
  const auto& variable = RuntimeScope::current().variable;
  const std::string path = variable(name);
  if (path.empty()) return fallback;
  return path == "~" || path.starts_with("~/") ? variable("HOME") + path.substr(1) : path;
}

std::string hub_home() {
  const std::string caches = path_in_variable("XDG_CACHE_HOME", path_in_variable("HOME", "") + "/.cache");
  return path_in_variable("HF_HOME", join_path(caches, "huggingface"));
}

bool is_cache_snapshot(const std::string& folder) {
  for (std::string path = resolved_path(folder); path.size() > 1; path = parent_of(path)) {
    if (base_name(path) == "snapshots" && status_of(join_path(parent_of(path), "blobs")).type == FileType::folder)
      return true;
  }
  return false;
}

std::optional<KnownDigest> cache_digest_of(const std::string& path) {
  const auto target = link_target_of(path);
  if (!target || base_name(parent_of(*target)) != "blobs" || !is_hash(base_name(*target))) return std::nullopt;
  return KnownDigest{std::string(base_name(*target)), "its name in the Hugging Face cache"};
}

std::optional<std::string> cached_snapshot(const std::string& id, const std::string& revision) {
  if (!is_repository_id(id) || revision.empty() || !stays_inside(revision)) return std::nullopt;
  const std::string cache =
      path_in_variable("HF_HUB_CACHE", path_in_variable("HUGGINGFACE_HUB_CACHE", join_path(hub_home(), "hub")));
  std::string repository = join_path(cache, "models");
  for (const std::string_view name : split(id, '/')) repository.append("--").append(name);
  const std::string reference = join_path(repository, "refs/" + revision);
  constexpr std::uint64_t longest_commit = 128;
  const std::string commit = status_of(reference).type == FileType::regular
                                 ? std::string(trim(local_disk().open(reference)->peek(0, longest_commit)))
                                 : revision;
  const std::string snapshot = join_path(repository, "snapshots/" + commit);
  const bool is_there = !commit.empty() && stays_inside(commit) && status_of(snapshot).type == FileType::folder;
  return is_there ? std::optional(snapshot) : std::nullopt;
}

}  // namespace ckpt_doctor
