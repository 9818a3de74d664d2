#include "ckpt_doctor/scan/git_trees.hpp"

#include <mutex>
#include <set>

#include "ckpt_doctor/loaders/name_tables.hpp"
#include "ckpt_doctor/scan/git.hpp"

namespace ckpt_doctor {
namespace {

constexpr std::uint64_t largest_outside_lfs = 10'000'000;  // the Hugging Face Hub refuses more

class WorkTree : public FileTree {
 public:
  explicit WorkTree(const std::string& folder) : index_(folder) {}

  [[nodiscard]] std::optional<KnownDigest> digest_of(const std::string& path) const override {
    const GitIndex::Entry* entry = index_.find(path);
    if (entry == nullptr || !entry->pointer) return FileTree::digest_of(path);
    return KnownDigest{entry->pointer->sha256, "its Git LFS pointer", !entry->is_as_staged(link_status_of(path))};
  }

 protected:
  [[nodiscard]] const GitIndex& index() const { return index_; }

 private:
  GitIndex index_;
};

class StagedTree final : public WorkTree {
 public:
  explicit StagedTree(const std::string& folder) : WorkTree(folder), deleted_(index().deleted_since_head()) {}

  [[nodiscard]] Strings list(const std::string& folder) const override {
    const std::string prefix = with_slash(resolved_path(folder));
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

  [[nodiscard]] FileType type_of(const std::string& path) const override {
    if (const GitIndex::Entry* entry = index().find(path)) return entry->is_link ? FileType::link : FileType::regular;
    return list(path).empty() ? FileType::absent : FileType::folder;
  }

  [[nodiscard]] std::string source_of(const std::string& path) const override {
    const GitIndex::Entry* entry = index().find(path);
    if (entry == nullptr || entry->is_link || entry->is_as_staged(link_status_of(path))) return path;
    const std::lock_guard lock(git_mutex_);
    return index().content_of(*entry);
  }

  [[nodiscard]] std::optional<StagedFacts> staged_facts(const std::string& folder) const override {
    StagedFacts facts;
    const std::string own = resolved_path(folder);
    for (const std::string& path : deleted_) {
      const std::string_view name = base_name(path);
      const bool is_model = name.ends_with(".safetensors") || name_tables().unread_format(name) ||
                            (is_weight_file_name(name) && has(name, "model"));
      if (parent_of(path) == own && is_model && !name_tables().is_training_state(name))
        facts.removed_weights.emplace_back(name);
    }
    for (const std::string& name : list(folder)) {
      const auto entry = index().entries().find(join_path(own, name));
      if (entry != index().entries().end() && entry->second.blob_size > largest_outside_lfs)
        facts.outside_lfs.push_back(name);
    }
    return facts;
  }

 private:
  Strings deleted_;
  mutable std::mutex git_mutex_;
};

bool is_in_work_tree(const std::string& folder) {
  for (std::string path = resolved_path(folder);; path = parent_of(path)) {
    if (link_status_of(join_path(path, ".git")).exists()) return true;
    if (path.size() <= 1) return false;
  }
}

}  // namespace

std::unique_ptr<FileTree> staged_tree(const std::string& folder) { return std::make_unique<StagedTree>(folder); }

std::unique_ptr<FileTree> tree_with_lfs_digests(const std::string& folder) {
  try {
    if (is_in_work_tree(folder)) return std::make_unique<WorkTree>(folder);
  } catch (const Error&) {
    // git is not installed, or distrusts another user's repository: there are then no pointers to be had.
  }
  return std::make_unique<FileTree>();
}

}  // namespace ckpt_doctor
