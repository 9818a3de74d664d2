#include "analysis/loaders/loaders.hpp"
#include "api/places.hpp"
#include "base/executor.hpp"
#include "base/wording.hpp"
#include "ckpt_doctor/ckpt_doctor.hpp"
#include "report/inspection.hpp"
#include "report/set_diff.hpp"
#include "scan/discover.hpp"
#include "scan/scan.hpp"
#include "values/replicas.hpp"

namespace ckpt_doctor {
namespace {

std::vector<Checkpoint> checkpoints_at(const Source& source, const std::string& path) {
  std::vector<Checkpoint> found;
  const auto take = [&](Checkpoint checkpoint, Placement /*placement*/) {
    found.push_back(std::move(checkpoint));
    return [] {};
  };
  discover(source, path, {take});
  if (found.empty()) fail("there are no weights in {}", path);
  return found;
}

// A file stands for the set that it belongs to, and a folder for what its loader would take, or else its rank files.
const WeightSet* chosen_set(const Source& source, const Checkpoint& checkpoint, const std::string& path) {
  const bool is_folder = folder_of(source, path) == path;
  for (const Library library : all_libraries) {
    if (const WeightSet* set = is_folder ? primary_set(checkpoint, library) : nullptr) return set;
  }
  for (const WeightSet& set : checkpoint.sets) {
    if (is_folder ? set.distribution || checkpoint.sets.size() == 1 : set.holds_file(path)) return &set;
  }
  return nullptr;
}

WeightSet readable_set(const Source& source, const std::string& path) {
  const Checkpoint checkpoint =
      folder_of(source, path) == path ? scan_checkpoint(source, path) : std::move(checkpoints_at(source, path)[0]);
  const WeightSet* set = chosen_set(source, checkpoint, path);
  if (set == nullptr && !checkpoint.self_contained.empty())
    fail("cannot compare {}: diff does not take GGUF files", path);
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
  if (const std::string why = set->distribution ? disagreement_of(set->distribution->replicas) : ""; !why.empty())
    refuse(why);
  return *set;
}

}  // namespace

std::string inspect(const Subject& subject, Notation notation, const Runtime& runtime) {
  const RuntimeScope scope(runtime);
  std::vector<Checkpoint> checkpoints;
  for (const Place& place : places_of(subject)) {
    for (Checkpoint& checkpoint : checkpoints_at(*place.source, place.path))
      checkpoints.push_back(std::move(checkpoint));
  }
  return notation == Notation::json ? inspection_as_json(checkpoints) : inspection_as_text(checkpoints);
}

Diff diff(const Subject& subject, Notation notation, const Runtime& runtime) {
  const RuntimeScope scope(runtime);
  for (const std::string& given : subject.paths) refuse_address(given, "diff", "diff", " OTHER");
  const Strings paths = transformed(places_of(subject), &Place::path);
  if (paths.size() != 2) fail("diff takes 2 paths");
  const WeightSet left = readable_set(*subject.source, paths[0]);
  const WeightSet right = readable_set(*subject.source, paths[1]);
  try {
    const SetDiff sets(left, right);
    return {sets.is_equal(), notation == Notation::json ? sets.as_json() : sets.as_text(paths[0], paths[1])};
  } catch (const DataFault& fault) {
    fail("{} {}", fault.path(), fault.what());
  }
}

}  // namespace ckpt_doctor
