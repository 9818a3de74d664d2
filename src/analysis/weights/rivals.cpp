#include "analysis/weights/rivals.hpp"

#include <unordered_set>

#include "analysis/context/affected_loaders.hpp"
#include "analysis/context/audits.hpp"
#include "analysis/context/comparisons.hpp"
#include "analysis/weights/soundness.hpp"
#include "analysis/weights/ties.hpp"
#include "analysis/weights/unwrapping.hpp"
#include "values/compare.hpp"

namespace ckpt_doctor::rules {
namespace {

// Of equal sets, the one to keep: an index serves every loader, and loose shards none.
int preference(const WeightSet& set) {
  if (set.layout == Layout::indexed) return 0;
  return set.layout == Layout::single ? 1 : 2;
}

}  // namespace

std::vector<const Tensor*> real_tensors(const Context& context, const WeightSet& set) {
  const auto empty = placeholders(context, set);
  const std::unordered_set<const Tensor*> skipped(empty.begin(), empty.end());
  std::vector<const Tensor*> tensors;
  for (const WeightFile& file : set.files) {
    for (const Tensor* tensor : file.readable_tensors()) {
      if (!skipped.contains(tensor) && tensor->element_count() > 0) tensors.push_back(tensor);
    }
  }
  return tensors;
}

Strings names_of_its_own(const Context& context, const WeightSet& set, const WeightSet& other) {
  Strings names;
  for (const Tensor* tensor : real_tensors(context, set)) {
    if (!context.tensors(other).contains(tensor->name)) names.emplace_back(tensor->name);
  }
  if (names.empty()) return names;
  const auto ties = certain_ties(context, set);
  std::erase_if(names, [&](const std::string& name) {
    const Tensor* source = ties.contains(name) ? context.tensors(set).find(ties.at(name)) : nullptr;
    return source != nullptr && set.is_intact() && !samples_differ(*context.tensors(set).find(name), *source);
  });
  return names;
}

bool holds_other_values(const Context& context, const WeightSet& set, const WeightSet& other) {
  std::vector<TensorPair> pairs;
  for (const Tensor* tensor : real_tensors(context, set)) {
    if (const Tensor* counterpart = context.tensors(other).find(tensor->name)) pairs.emplace_back(tensor, counterpart);
  }
  return any_samples_differ(std::move(pairs));
}

std::vector<const WeightSet*> RivalSets::rivals_among(const Checkpoint& checkpoint, Library library, Format format) {
  std::vector<const WeightSet*> rivals = checkpoint.candidates(library);
  std::erase_if(rivals, [&](const WeightSet* set) {
    return set->format != format || is_bare_index(*set) ||
           (set->layout == Layout::loose_shards && !set->absent_files().empty());
  });
  return rivals;
}

RivalSets::RivalSets(const Context& context, std::vector<const WeightSet*> rivals) : context_(context) {
  std::stable_sort(rivals.begin(), rivals.end(),
                   [](const auto* left, const auto* right) { return preference(*left) < preference(*right); });
  for (const WeightSet* set : rivals) candidates_.push_back({set, flaw_of(context, *set)});
  find_relative_flaws();
  for (const Candidate& candidate : candidates_) {
    if (candidate.flaw.empty()) sound_.push_back(candidate.set);
  }
  if (!sound_.empty()) decide();
}

bool RivalSets::covers(const WeightSet& larger, const WeightSet& smaller) const {
  return names_of_its_own(context_, smaller, larger).empty();
}

// A set that reads well is still broken if another fits the architecture and it does not, or, where the architecture
// is unknown, if it is only a part of another.
void RivalSets::find_relative_flaws() {
  const auto fits = [&](const WeightSet& set) { return fits_once_unwrapped(context_, set); };
  const std::vector<Candidate> before = candidates_;
  for (Candidate& candidate : candidates_) {
    for (const Candidate& other : before) {
      if (!candidate.flaw.empty() || !other.flaw.empty() || other.set == candidate.set || fits(*candidate.set))
        continue;
      if (fits(*other.set)) {
        candidate.flaw = audit_of(context_, *candidate.set).missing.empty()
                             ? "the shapes do not fit config.json"
                             : "tensors that the model needs are missing";
      } else if (covers(*other.set, *candidate.set) && !covers(*candidate.set, *other.set)) {
        candidate.flaw = "tensors that the other set has are missing";
      }
    }
  }
}

bool RivalSets::may_be_the_real_one(const WeightSet& broken, const WeightSet& sound) const {
  return is_unknown(broken) || !covers(sound, broken) || holds_other_values(context_, broken, sound);
}

// Saving whole deletes the shards, so shards beside a single file are the later save, unless that was copied in.
void RivalSets::guess_later_save(const WeightSet& shards, const WeightSet& single) {
  // A --keep that names neither set may be a typo for the one that the guess would remove.
  if (!context_.settings.keep.empty() || candidates_.size() != 2 || shards.layout != Layout::indexed ||
      single.layout != Layout::single || shards.format != single.format || !single.is_intact())
    return;
  guess_ = &shards;
  assumption_ = "the shards are the later save, since saving whole would have deleted them";
}

void RivalSets::decide() {
  for (const Candidate& candidate : candidates_) {
    if (!is_kept(context_, *candidate.set)) continue;
    winner_ = candidate.flaw.empty() ? candidate.set : nullptr;
    doubt_ = winner_ != nullptr ? "" : fmt::format("--keep names {}, which is not complete.", describe(*candidate.set));
    return;
  }
  const auto holds_all = [&](const WeightSet* set) {
    return std::all_of(sound_.begin(), sound_.end(), [&](const WeightSet* other) {
      return other == set || (covers(*set, *other) && agree_in_full(context_, *set, *other));
    });
  };
  const auto best = std::find_if(sound_.begin(), sound_.end(), holds_all);
  if (best == sound_.end()) {
    doubt_ = "They hold different weights: one may be the fine-tune, and the other its base or an earlier save.";
    return guess_later_save(*sound_[0], *sound_[1]);
  }
  for (const Candidate& candidate : candidates_) {
    if (candidate.flaw.empty()) continue;
    const WeightSet& broken = *candidate.set;
    const bool differs = may_be_the_real_one(broken, **best);
    // A fine-tune may share much with its base, so what is left of a file that now fails to load cannot vouch for the
    // rest.
    if (!differs && (broken.is_intact() || !loaders_of(context_, broken).has_target)) continue;
    doubt_ = fmt::format("The weights that you want may be those of {}, so keeping {} is your choice.",
                         describe(broken), describe(**best));
    if (differs && covers(**best, broken)) guess_later_save(**best, broken);
    if (!differs && candidates_.size() == 2 && context_.settings.keep.empty()) {
      guess_ = *best;
      assumption_ = fmt::format("what is lost of {} was the same as in {}", describe(broken), describe(**best));
    }
    return;
  }
  winner_ = *best;
  is_redundancy_ = sound_.size() == candidates_.size();
}

Fix RivalSets::keeping(const WeightSet& kept) const {
  Fix fix;
  Strings losers;
  for (const Candidate& candidate : candidates_) {
    if (candidate.set == &kept) continue;
    const bool is_only_copy =
        !is_redundancy_ && (candidate.flaw.empty() || is_unknown(*candidate.set) || !covers(kept, *candidate.set) ||
                            holds_other_values(context_, *candidate.set, kept));
    fix.edits.emplace_back(edit::RemoveSet{candidate.set->id, is_only_copy});
    losers.push_back(describe(*candidate.set));
  }
  fix.summary = moving_to_backup(listing(losers));
  return fix;
}

void RivalSets::conclude(Finding& finding) const {
  for (const Candidate& candidate : candidates_) {
    const WeightSet& set = *candidate.set;
    const std::string size =
        fmt::format("{}, {}", count_of(context_.tensors(set).all().size(), "tensor"), human_size(set.byte_size()));
    // Only the architecture can show that nothing is missing.
    const std::string state =
        candidate.flaw.empty()
            ? fmt::format("{} ({})", is_complete(audit_of(context_, set)) ? "complete" : "readable", size)
            : fmt::format("unusable ({})", candidate.flaw);
    finding.details.push_back(fmt::format("{}: {}", describe(set), state));
  }
  if (is_redundancy_)
    finding.details.emplace_back(rests_on_samples(context_) ? "Samples of their values are the same."
                                                            : "They hold the same values.");
  if (winner_ != nullptr) {
    finding.fix = keeping(*winner_);
    return;
  }
  if (sound_.empty()) return;
  finding.details.push_back(doubt_);
  if (guess_ != nullptr) {
    finding.fix = keeping(*guess_);
    finding.fix->guess = assumption_;
  }
  for (const WeightSet* set : sound_) finding.choices.push_back(set->name());
  finding.blocks_repair = true;
}

}  // namespace ckpt_doctor::rules
