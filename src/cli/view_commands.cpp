#include <ostream>

#include "ckpt_doctor/cli/commands.hpp"
#include "ckpt_doctor/io/wording.hpp"
#include "ckpt_doctor/loaders/loaders.hpp"
#include "ckpt_doctor/report/inspection.hpp"
#include "ckpt_doctor/report/set_diff.hpp"
#include "ckpt_doctor/scan/discover.hpp"
#include "ckpt_doctor/scan/scan.hpp"

namespace ckpt_doctor {
namespace {

std::vector<Checkpoint> checkpoints_at(const std::string& path) {
  std::vector<Checkpoint> found;
  const auto take = [&](Checkpoint checkpoint, Placement /*placement*/) { found.push_back(std::move(checkpoint)); };
  discover(FileTree(), path, {take});
  if (found.empty()) fail("there are no weights in {}", path);
  return found;
}

// A file stands for the set that it belongs to, and a folder for what its loader would take, or else its rank files.
const WeightSet* chosen_set(const Checkpoint& checkpoint, const std::string& path) {
  const bool is_folder = folder_of(path) == path;
  for (const Family family : all_families) {
    if (const WeightSet* set = is_folder ? primary_set(checkpoint, family) : nullptr) return set;
  }
  for (const WeightSet& set : checkpoint.sets) {
    if (is_folder ? set.distribution || checkpoint.sets.size() == 1 : set.holds_file(path)) return &set;
  }
  return nullptr;
}

WeightSet readable_set(const std::string& path) {
  const Checkpoint checkpoint =
      folder_of(path) == path ? scan_checkpoint(FileTree(), path) : std::move(checkpoints_at(path)[0]);
  const WeightSet* set = chosen_set(checkpoint, path);
  if (set == nullptr) fail("{} holds no one set of weights; name a weight file, or a component's folder", path);
  const auto refuse = [&](const std::string& why) { fail("cannot compare {}: {}", path, why); };
  if (set->files.empty()) refuse("its index is broken");
  for (const WeightFile& file : set->files) {
    if (!file.is_intact()) refuse(file.name + " " + file.defects.back().message);
    if (!file.opaque().empty()) refuse(file.name + " holds " + file.opaque()[0].what);
  }
  if (set->distribution && !set->distribution->refusal.empty()) refuse(set->distribution->refusal);
  if (set->distribution && !set->distribution->missing_files.empty())
    refuse("it lacks " + listing(set->distribution->missing_files));
  return *set;
}

}  // namespace

ExitStatus run_inspect(const Invocation& invocation, Surroundings& surroundings) {
  std::vector<Checkpoint> checkpoints;
  for (const std::string& path : paths_of(invocation)) {
    for (Checkpoint& checkpoint : checkpoints_at(path)) checkpoints.push_back(std::move(checkpoint));
  }
  surroundings.out << (invocation.format == "json" ? inspection_as_json(checkpoints) : inspection_as_text(checkpoints));
  return no_error_remains;
}

ExitStatus run_diff(const Invocation& invocation, Surroundings& surroundings) {
  const Strings paths = paths_of(invocation);
  const WeightSet left = readable_set(paths[0]);
  const WeightSet right = readable_set(paths[1]);
  const SetDiff diff(left, right);
  surroundings.out << (invocation.format == "json" ? diff.as_json() : diff.as_text(paths[0], paths[1]));
  return diff.is_equal() ? no_error_remains : error_remains;
}

}  // namespace ckpt_doctor
