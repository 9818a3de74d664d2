#include "source/git.hpp"

#include <cerrno>
#include <mutex>
#include <set>

#include "analysis/loaders/name_tables.hpp"
#include "base/error.hpp"
#include "model/file_names.hpp"
#include "source/git_index.hpp"
#include "source/hub/cache.hpp"
#include "source/hub/refusals.hpp"
#include "source/local_disk.hpp"

namespace ckpt_doctor {
namespace {

class DiskWithCache : public LocalDisk {
 public:
  [[nodiscard]] std::optional<KnownDigest> digest_of(const std::string& path) const override {
    return cache_digest_of(path);
  }
};

class WorkTree : public DiskWithCache {
 public:
  explicit WorkTree(const std::string& folder) : index_(folder) {}

  [[nodiscard]] std::optional<KnownDigest> digest_of(const std::string& path) const override {
    const GitIndex::Entry* entry = index_.find(path);
    if (entry == nullptr || !entry->pointer) return cache_digest_of(path);
    return KnownDigest{entry->pointer->sha256, "its Git LFS pointer", !entry->is_as_staged(link_status_of(path))};
  }

 protected:
  [[nodiscard]] const GitIndex& index() const { return index_; }

 private:
  GitIndex index_;
};

class StagedSource final : public WorkTree {
 public:
  explicit StagedSource(const std::string& folder)
      : WorkTree(folder), scope_(with_slash(resolved_path(folder))), deleted_(index().deleted_since_head()) {
    find_refused_files();
  }

  [[nodiscard]] Strings list(const std::string& folder) const override {
    const std::string prefix = with_slash(resolved_path(folder));
    if (!is_in_scope(prefix)) return list_folder(folder);
    std::set<std::string> names;
    for (auto entry = index().entries().lower_bound(prefix);
         entry != index().entries().end() && entry->first.starts_with(prefix); ++entry) {
      if (!entry->second.is_submodule)
        names.insert(entry->first.substr(prefix.size(), entry->first.find('/', prefix.size()) - prefix.size()));
    }
    Strings sorted(names.begin(), names.end());
    std::sort(sorted.begin(), sorted.end(), natural_less);
    return sorted;
  }

  // The disk's listing says nothing of what is staged.
  [[nodiscard]] std::vector<FolderEntry> entries(const std::string& folder) const override {
    return Source::entries(folder);  // NOLINT(bugprone-parent-virtual-call)
  }
  [[nodiscard]] FilePtr open_regular(const std::string& path) const override { return open(path); }

  [[nodiscard]] FileStatus status(const std::string& path) const override {
    const FileStatus own = link_status(path);
    if (own.type != FileType::link) return own;
    if (index().find(path) == nullptr) return status_of(path);
    // A commit holds only the link, which leads nowhere in a clone unless its target is committed too.
    const std::string target = resolved_path(path);
    if (!relative_path(index().top(), target)) return {.error = ENOENT};
    return is_in_scope(target) && !has(target, "/.git/") && status_of(path).exists() ? link_status(target)
                                                                                     : status_of(path);
  }

  [[nodiscard]] FileStatus link_status(const std::string& path) const override {
    if (is_one_of(base_name(path), {".", ".."}) || !is_in_scope(GitIndex::key_of(path))) return link_status_of(path);
    if (const GitIndex::Entry* entry = index().find(path))
      return {entry->is_link ? FileType::link : FileType::regular, entry->size};
    const bool is_folder = link_status_of(path).type != FileType::link && !list(path).empty();
    return is_folder ? FileStatus{FileType::folder} : FileStatus{.error = ENOENT};
  }

  [[nodiscard]] FilePtr open(const std::string& path) const override {
    const GitIndex::Entry* entry = index().find(path);
    if (entry != nullptr && entry->is_link) {
      if (!status(path).exists()) fail_to_read(path, ENOENT);
      entry = index().find(resolved_path(path));
    }
    if (entry == nullptr || entry->is_link || entry->is_as_staged(status_of(path))) return LocalDisk::open(path);
    const std::lock_guard lock(git_mutex_);
    return LocalDisk::open(index().content_of(*entry));
  }

  [[nodiscard]] std::optional<StagedFacts> staged_facts(const std::string& folder) const override {
    StagedFacts facts;
    const std::string own = resolved_path(folder);
    for (const std::string& path : deleted_) {
      const std::string_view name = base_name(path);
      const bool is_model = name.ends_with(".safetensors") || is_self_contained_name(name) ||
                            name_tables().unread_format(name) || (is_weight_file_name(name) && has(name, "model"));
      if (parent_of(path) == own && is_model && !name_tables().is_training_state(name))
        facts.removed_weights.emplace_back(name);
    }
    // One such file anywhere stops the whole push, so the top folder speaks for all.
    if (with_slash(own) == scope_) facts.outside_lfs = outside_lfs_;
    return facts;
  }

 private:
  void find_refused_files() {
    std::optional<std::set<std::string>> pushed;
    for (const auto& [path, entry] : index().entries()) {
      if (entry.blob_size <= hub_refusals::largest_binary_file) continue;
      if (entry.blob_size <= hub_refusals::largest_file) {
        // The Hub once took larger binary files, and judges only what is new in a push.
        if (!pushed) pushed = index().pushed_objects();
        if (pushed->contains(entry.object) ||
            !hub_refusals::is_binary(StagedSource::open(path)->peek(0, hub_refusals::sample_size)))
          continue;
      }
      outside_lfs_.push_back(path.substr(scope_.size()));
    }
  }

  // git ignores the backup folder, and an interrupted repair must show all the same.
  [[nodiscard]] bool is_in_scope(const std::string& absolute) const {
    return absolute.starts_with(scope_) &&
           !contains(split(std::string_view(absolute).substr(scope_.size()), '/'), ".cache");
  }

  std::string scope_;
  Strings deleted_;
  Strings outside_lfs_;
  mutable std::mutex git_mutex_;
};

bool is_in_work_tree(const std::string& folder) {
  for (std::string path = resolved_path(folder);; path = parent_of(path)) {
    if (link_status_of(join_path(path, ".git")).exists()) return true;
    if (path.size() <= 1) return false;
  }
}

}  // namespace

std::unique_ptr<Source> staged_source(const std::string& folder) { return std::make_unique<StagedSource>(folder); }

std::unique_ptr<Source> disk_with_digests(const std::string& folder, std::string& remark) {
  try {
    if (is_in_work_tree(folder)) return std::make_unique<WorkTree>(folder);
  } catch (const Error&) {
    remark =
        "No file was compared with its Git LFS pointer, because git is not installed or cannot read this repository.";
  }
  return std::make_unique<DiskWithCache>();
}

}  // namespace ckpt_doctor
