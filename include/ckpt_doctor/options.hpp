#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ckpt_doctor/source.hpp"

namespace ckpt_doctor {

// What to check: folders or files, and where they are. With the local disk as the source, a path may also be an
// hf:// address, or the id of a model in the Hugging Face cache.
struct Subject {
  std::vector<std::string> paths{"."};
  const Source* source = &local_disk();
  bool staged = false;  // what git is about to commit, in place of the work tree
};

// Each field means what the flag of that name does.
struct Options {
  // A list that is given, even an empty one, replaces that of .ckpt-doctor.toml.
  std::optional<std::vector<std::string>> targets;
  std::optional<std::vector<std::string>> select;
  std::optional<std::vector<std::string>> ignore;
  bool deep = false;
  bool run = false;
  std::vector<std::string> pythons;  // for `run`; python3 from PATH if there is none
  std::string run_text;
  std::string base;
  std::string source;
  std::string upload_to;  // for `check` only

  // These shape the repair, and so the fixes that a check proposes.
  std::string keep;
  std::string dtype;
  bool keep_tied = false;
  bool unsafe_fixes = false;

  // For `repair` only.
  std::string output;
  std::string max_shard_size;  // such as "5GB"; for `merge` too
  bool recursive = false;
  bool dry_run = false;
};

class Disk;

std::string process_variable(const char* name);

// How a call runs.
struct Runtime {
  unsigned jobs = 0;  // threads; 0 for one for each core
  // Follows long work, in bytes. Calls about one step never overlap, and its last has `done` equal to `total`. While a
  // model runs, the step's name changes with each layer.
  std::function<void(std::string_view step, std::uint64_t done, std::uint64_t total)> on_progress;
  // Says why nothing will happen for a while. Calls never overlap.
  std::function<void(std::string_view why)> on_wait;
  // The environment, which says where the Hugging Face Hub and its cache are. An unset variable is "".
  std::function<std::string(const char* name)> variable = process_variable;

  // Tests replace these two.
  std::optional<std::int64_t> now_ns;  // since 1970
  Disk* disk = nullptr;                // makes every change
};

}  // namespace ckpt_doctor
