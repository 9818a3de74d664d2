#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ckpt_doctor/options.hpp"
#include "ckpt_doctor/report.hpp"

namespace ckpt_doctor {

// The library's entry points. None prints or exits. Each throws Error when it cannot begin its job, as for an unknown
// rule or a path that does not exist.

// Reports on every checkpoint at or below the subject's paths, with the fixes that `repair` would apply.
Report check(const Subject& subject, const Options& options = {}, const Runtime& runtime = {});
// The same, and applies them. The subject must be on the local disk.
Report repair(const Subject& subject, const Options& options = {}, const Runtime& runtime = {});

struct Merged {
  // Of the folder that was written. If a finding stood in the way, of the adapter and its base instead.
  Report report;
  bool is_written = false;
  std::uint64_t updated_tensors = 0;
  std::uint64_t size = 0;
  // The share of the update that the written weights have, from 0 to 1. Nothing when the update is zero.
  std::optional<double> surviving_share;
};

// Adds a LoRA adapter to `options.base`, and writes the model to `options.output`. Without a base, the adapter's config
// names it. Throws Error for what cannot be merged exactly.
Merged merge(const std::string& adapter, const Options& options, const Runtime& runtime = {});
std::string json_report(const Merged& merged, std::string_view text = {});

// The folders at a path that hold the originals of repairs: its own, its components', and with `recursive` nested ones.
std::vector<std::string> folders_with_backups(const std::string& path, bool recursive);

struct Undone {
  Changes changes;                  // that the repair had made
  std::size_t earlier_repairs = 0;  // that can still be undone
};

// Takes back a folder's last repair, finished or not. Nothing when there is none. If the user `named` a file
// that is a model by itself, as a GGUF file is, the repair must be of that file.
std::optional<Undone> undo(const std::string& folder, const Runtime& runtime = {}, const std::string& named = "");

struct KeptFile {
  std::string path;
  std::uint64_t size = 0;
  bool is_only_copy = false;  // or cannot be shown not to be

  bool operator==(const KeptFile&) const = default;
};

struct Backups {
  std::vector<KeptFile> files;
  std::string reason_to_keep;  // a fault for which the model may need them; empty when there is none

  bool operator==(const Backups&) const = default;
};

Backups backups_of(const std::string& folder, const Runtime& runtime = {});
// Deletes a folder's backups, if they are still those `approved` and there is no reason to keep them.
void clean(const std::string& folder, const Backups& approved, const Runtime& runtime = {});

enum class Notation { text, json };

// What checkpoints hold, without judging it: files, tensors, aliases, and what each loader would read.
std::string inspect(const Subject& subject, Notation notation, const Runtime& runtime = {});
// The prompts that its chat templates give, and its stop tokens.
std::string inspect_chat(const Subject& subject, Notation notation, const Runtime& runtime = {});

struct Diff {
  bool is_equal = false;
  std::string description;
};

// Compares the weights at the subject's two paths.
Diff diff(const Subject& subject, Notation notation, const Runtime& runtime = {});

}  // namespace ckpt_doctor
