#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ckpt_doctor/repair/disk.hpp"
#include "ckpt_doctor/repair/plan.hpp"
#include "ckpt_doctor/repair/session.hpp"

namespace ckpt_doctor {

// The files that a repair put in and took out. `removed` has none that was written again.
struct Changes {
  Strings written;
  Strings removed;
  std::string originals;  // the folder that keeps them; empty when there are none
};

// Carries out a plan as one transaction. On failure the folder is as it was, or has a journal that says so.
Changes commit_repair(Disk& disk, const Plan& plan);

// Completes a repair that was stopped while moving files, or discards one that had not begun to.
Changes finish_interrupted_repair(Disk& disk, const std::string& folder);

// Takes back the last repair, finished or not, and returns what that had changed. Nothing when there is none.
std::optional<Changes> undo_repair(Disk& disk, const std::string& folder);

struct KeptFile {
  std::string path;
  std::uint64_t size = 0;
  bool is_only_copy = false;
};

std::vector<KeptFile> kept_files(const Store& store);

// Deletes everything in the store. The only function that deletes an original.
void delete_kept_files(Session& session);

}  // namespace ckpt_doctor
