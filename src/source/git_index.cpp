#include "source/git_index.hpp"

#include <charconv>
#include <cstdlib>
#include <fstream>

#include "analysis/loaders/name_tables.hpp"
#include "base/reading.hpp"
#include "model/file_names.hpp"
#include "source/local_disk.hpp"
#include "source/process.hpp"

namespace ckpt_doctor {
namespace {

constexpr std::uint64_t largest_pointer = 1024;

std::uint64_t number_in(std::string_view text, std::string_view label, int base = 10) {
  const std::size_t start = text.find(label);
  std::uint64_t number = 0;
  if (start != std::string_view::npos)
    std::from_chars(text.data() + start + label.size(), text.data() + text.size(), number, base);
  return number;
}

constexpr std::uint32_t intent_to_add = 1U << 29;  // `git add -N` lists a name in the index, and a commit leaves it out
constexpr std::uint32_t skip_work_tree = 1U << 30;

}  // namespace

bool is_weight_file_name(std::string_view name) {
  return name.ends_with(".safetensors") || name.ends_with(".bin") || name.ends_with(".distcp") ||
         is_self_contained_name(name) || name_tables().pickle_files.match(name) || name_tables().unread_format(name);
}

bool GitIndex::Entry::is_as_staged(const FileStatus& status) const {
  // A git built without nanosecond times records zero for them.
  const std::int64_t seen =
      status.modified_ns - (modified_ns % 1'000'000'000 == 0 ? status.modified_ns % 1'000'000'000 : 0);
  return status.exists() && (status.size & 0xFFFFFFFF) == size && seen == modified_ns;
}

GitIndex::GitIndex(const std::string& folder) : scope_(resolved_path(folder)) {
  // In a hook, git may set GIT_DIR, and then takes the current folder for the top of the work tree.
  top_ = std::getenv("GIT_DIR") != nullptr ? "." : scope_;  // NOLINT(concurrency-mt-unsafe): nothing sets variables
  const auto top = git({"rev-parse", "--show-toplevel"});
  if (!top) fail("{} is not in a git work tree: {}", folder, last_complaint());
  top_ = resolved_path(std::string(trim(*top)));
  read_entries();
  read_blobs();
}

std::optional<std::string> GitIndex::git(const Strings& words, const std::string& input,
                                         const std::string& output_path) const {
  const Redirections files{scratch_.path() + "/input", output_path.empty() ? scratch_.path() + "/output" : output_path,
                           scratch_.path() + "/errors"};
  if (!(std::ofstream(files.input, std::ios::binary) << input).flush()) fail("cannot write {}", files.input);
  Strings command{"env", "GIT_ALLOW_PROTOCOL=none", "git", "--literal-pathspecs",
                  "-c",  "core.fsmonitor=false",    "-C",  top_};
  command.insert(command.end(), words.begin(), words.end());
  if (run_program(command, files) != 0) return std::nullopt;
  return output_path.empty() ? read_whole_file(local_disk(), files.output) : "";
}

std::string GitIndex::last_complaint() const {
  return std::string(trim(read_whole_file(local_disk(), scratch_.path() + "/errors")));
}

std::string GitIndex::required(const Strings& words, const std::string& input) const {
  auto output = git(words, input);
  if (!output) fail("cannot read git's index of {}: {}", top_, last_complaint());
  return std::move(*output);
}

// Each entry is "mode object stage\tpath\0", and then five lines of the file's status when it was staged.
void GitIndex::read_entries() {
  const std::string output = required({"ls-files", "--stage", "--debug", "-z", "--", scope_});
  for (std::string_view rest = output; has(rest, std::string_view("\0", 1));) {
    const std::string_view head = rest.substr(0, rest.find('\0'));
    rest.remove_prefix(head.size() + 1);
    const std::string_view status = rest.substr(0, rest.find('\n', rest.find("size: ")) + 1);
    rest.remove_prefix(status.size());
    const std::uint64_t flags = number_in(status, "flags: ", 16);
    if ((flags & intent_to_add) != 0) continue;
    const auto fields = split(head.substr(0, head.find('\t')), ' ');
    const std::string_view modified = status.substr(std::min(status.find("mtime: "), status.size()));
    Entry entry;
    entry.object = fields.at(1);
    entry.is_link = fields[0] == "120000";
    entry.is_submodule = fields[0] == "160000";
    entry.is_sparse = (flags & skip_work_tree) != 0;
    entry.size = number_in(status, "size: ");
    const std::uint64_t nanoseconds = modified.size() > 7 ? number_in(modified.substr(7), ":") : 0;
    entry.modified_ns = static_cast<std::int64_t>(number_in(modified, "mtime: ") * 1'000'000'000 + nanoseconds);
    entries_[join_path(top_, head.substr(head.find('\t') + 1))] = std::move(entry);
  }
}

void GitIndex::read_blobs() {
  std::vector<std::pair<std::string_view, Entry*>> files;
  std::string objects;
  for (auto& [path, entry] : entries_) {
    if (entry.is_link || entry.is_submodule || entry.is_sparse) continue;
    files.emplace_back(base_name(path), &entry);
    objects += entry.object + "\n";
  }
  if (files.empty()) return;
  const std::string sizes = required({"cat-file", "--batch-check=%(objectsize)"}, objects);
  const auto lines = split(sizes, '\n');
  std::vector<Entry*> weights;
  for (std::size_t i = 0; i < files.size(); ++i) {
    const auto& [name, entry] = files[i];
    const auto size = i < lines.size() ? parse_number(lines[i]) : std::nullopt;
    if (!size) fail("cannot read the staged object {} of {}", entry->object, name);
    entry->blob_size = *size;
    if (entry->blob_size > 0 && entry->blob_size <= largest_pointer && is_weight_file_name(name))
      weights.push_back(entry);
  }
  if (weights.empty()) return;
  objects.clear();
  for (const Entry* entry : weights) objects += entry->object + "\n";
  const std::string blobs = required({"cat-file", "--batch"}, objects);
  std::string_view rest = blobs;
  for (Entry* entry : weights) {
    rest.remove_prefix(rest.find('\n') + 1);
    entry->pointer = parse_lfs_pointer(rest.substr(0, entry->blob_size));
    rest.remove_prefix(std::min<std::size_t>(entry->blob_size + 1, rest.size()));
  }
}

std::string GitIndex::key_of(const std::string& path) {
  return join_path(resolved_path(parent_of(path)), base_name(path));
}

const GitIndex::Entry* GitIndex::find(const std::string& path) const {
  const auto found = entries_.find(key_of(path));
  return found == entries_.end() ? nullptr : &found->second;
}

Strings GitIndex::deleted_since_head() const {
  // Before the first commit, nothing can have been deleted.
  if (!git({"rev-parse", "--quiet", "--verify", "HEAD"})) return {};
  const std::string output = required(
      {"diff-index", "--cached", "--name-only", "--no-renames", "--diff-filter=D", "-z", "HEAD", "--", scope_});
  Strings paths;
  for (const std::string_view name : split(output, '\0')) {
    if (!name.empty()) paths.push_back(join_path(top_, name));
  }
  return paths;
}

// Each entry is "mode type object\tpath\0".
std::set<std::string> GitIndex::pushed_objects() const {
  std::optional<std::string> output;
  for (const char* branch : {"@{upstream}", "refs/remotes/origin/HEAD"}) {
    if (!output) output = git({"ls-tree", "-r", "-z", branch, "--", scope_});
  }
  std::set<std::string> objects;
  for (const std::string_view entry : split(output ? std::string_view(*output) : "", '\0')) {
    if (!entry.empty()) objects.emplace(split(entry.substr(0, entry.find('\t')), ' ').back());
  }
  return objects;
}

std::string GitIndex::content_of(const Entry& entry) const {
  std::string copy = join_path(scratch_.path(), entry.object);
  if (!status_of(copy).exists() && !git({"cat-file", "blob", entry.object}, "", copy))
    fail("cannot read the staged object {}", entry.object);
  if (status_of(copy).size > largest_pointer) return copy;

  // Not only weights are kept in Git LFS: a large tokenizer.json usually is too.
  const auto pointer = parse_lfs_pointer(read_whole_file(local_disk(), copy));
  if (!pointer || pointer->sha256.size() != 64 || has(pointer->sha256, "/")) return copy;
  const std::string& digest = pointer->sha256;
  const std::string git_folder(trim(git({"rev-parse", "--git-common-dir"}).value_or("")));
  const std::string object =
      fmt::format("{}/lfs/objects/{}/{}/{}", git_folder.starts_with('/') ? git_folder : join_path(top_, git_folder),
                  digest.substr(0, 2), digest.substr(2, 2), digest);
  return status_of(object).exists() ? object : copy;
}

}  // namespace ckpt_doctor
