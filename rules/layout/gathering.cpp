#include "rules/layout/gathering.hpp"

#include "analysis/loaders/unpicklers.hpp"
#include "analysis/weights/misnaming.hpp"
#include "analysis/weights/soundness.hpp"
#include "analysis/weights/ties.hpp"
#include "analysis/weights/unwrapping.hpp"
#include "engine/edits.hpp"

namespace ckpt_doctor::rules {
namespace {

std::optional<Gathering> gathering_of(const Context& context, const ShardSeries& series, Library library) {
  if (std::ranges::any_of(series.files, [](const WeightFile& file) { return is_known_to_run_code(file); }))
    return std::nullopt;
  int id = 0;
  for (const WeightSet* set : context.checkpoint.all_sets()) id = std::max(id, set->id + 1);
  Gathering gathering{&series, {edit::Gather{id, library, series.files, context.settings.writes_elsewhere}}};
  Draft gathered{context.checkpoint, context.pending};
  apply_edit(gathered, gathering.edits[0]);
  const Context after(gathered, context.settings);
  const WeightSet& set = gathered.checkpoint.sets.back();
  if (!flaw_of(after, set).empty()) return std::nullopt;

  // Other rules then put the names right.
  const auto misnaming = find_misnaming(after, set, writer_version(after));
  const Audit audit = audit_renamed(after, set, misnaming ? misnaming->names : unwrapped_names(after, set).names);
  if (is_decided(audit) && audit.matched <= audit.unexpected.size()) return std::nullopt;
  for (const architecture::Missing& missing : audit.missing) {
    if (missing.absence == architecture::Absence::damage) gathering.lost.push_back(missing.name);
  }
  gathering.is_confirmed = is_decided(audit) && gathering.lost.empty();
  if (set.is_converted && gathering.is_confirmed)
    gathering.edits.emplace_back(edit::Drop{id, droppable_aliases(after, set, names_of(set.tensors()))});
  return gathering;
}

}  // namespace

std::vector<Gathering> gatherings_of(const Context& context) {
  const Checkpoint& checkpoint = context.checkpoint;
  const Library library = checkpoint.describes(Library::diffusers) ? Library::diffusers : Library::transformers;
  std::vector<Gathering> gatherings;
  if (!checkpoint.describes(library) || checkpoint.has_config(Library::peft) || !checkpoint.candidates(library).empty())
    return gatherings;
  for (const ShardSeries& series : checkpoint.folder->shard_series) {
    if (auto gathering = gathering_of(context, series, library)) gatherings.push_back(std::move(*gathering));
  }
  return gatherings;
}

}  // namespace ckpt_doctor::rules
