#include "rivals.hpp"

#include <unordered_set>

#include "ckpt_doctor/values/compare.hpp"
#include "soundness.hpp"
#include "ties.hpp"
#include "unwrapping.hpp"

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
    if (!context.tensors(other).contains(tensor->name)) names.push_back(tensor->name);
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
  const auto tensors = real_tensors(context, set);
  return std::any_of(tensors.begin(), tensors.end(), [&](const Tensor* tensor) {
    const Tensor* counterpart = context.tensors(other).find(tensor->name);
    return counterpart != nullptr && samples_differ(*tensor, *counterpart);
  });
}

std::vector<const WeightSet*> Contest::rivals_among(const Checkpoint& checkpoint, Family family, Encoding encoding) {
  std::vector<const WeightSet*> rivals = checkpoint.candidates(family);
  std::erase_if(rivals, [&](const WeightSet* set) {
    return set->encoding != encoding || is_bare_index(*set) ||
           (set->layout == Layout::loose_shards && !set->absent_files().empty());
  });
  return rivals;
}

Contest::Contest(const Context& context, std::vector<const WeightSet*> rivals) : context_(context) {
  std::stable_sort(rivals.begin(), rivals.end(),
                   [](const auto* left, const auto* right) { return preference(*left) < preference(*right); });
  for (const WeightSet* set : rivals) entrants_.push_back({set, flaw_of(context, *set)});
  find_relative_flaws();
  for (const Entrant& entrant : entrants_) {
    if (entrant.flaw.empty()) sound_.push_back(entrant.set);
  }
  if (!sound_.empty()) decide();
}

bool Contest::covers(const WeightSet& larger, const WeightSet& smaller) const {
  return names_of_its_own(context_, smaller, larger).empty();
}

// A set that reads well is still broken if another fits the architecture and it does not, or, where the architecture
// is unknown, if it is only a part of another.
void Contest::find_relative_flaws() {
  const auto fits = [&](const WeightSet& set) { return fits_once_unwrapped(context_, set); };
  const std::vector<Entrant> before = entrants_;
  for (Entrant& entrant : entrants_) {
    for (const Entrant& other : before) {
      if (!entrant.flaw.empty() || !other.flaw.empty() || other.set == entrant.set || fits(*entrant.set)) continue;
      if (fits(*other.set)) {
        entrant.flaw = context_.audit(*entrant.set).missing.empty() ? "its shapes do not fit config.json"
                                                                    : "it lacks tensors that the model needs";
      } else if (covers(*other.set, *entrant.set) && !covers(*entrant.set, *other.set)) {
        entrant.flaw = "it lacks tensors that the other has";
      }
    }
  }
}

bool Contest::may_be_the_real_one(const WeightSet& broken, const WeightSet& sound) const {
  return is_unknown(broken) || !covers(sound, broken) || holds_other_values(context_, broken, sound);
}

// Saving whole deletes the shards, so shards beside a single file are the later save, unless that was copied in.
void Contest::guess_later_save(const WeightSet& shards, const WeightSet& single) {
  // A --keep that names neither set may be a typo for the one that the guess would set aside.
  if (!context_.options.keep.empty() || entrants_.size() != 2 || shards.layout != Layout::indexed ||
      single.layout != Layout::single || shards.encoding != single.encoding || !single.is_intact())
    return;
  guess_ = &shards;
  assumption_ = "the shards are the later save, since saving whole would have deleted them";
}

void Contest::decide() {
  for (const Entrant& entrant : entrants_) {
    if (!is_kept(context_, *entrant.set)) continue;
    winner_ = entrant.flaw.empty() ? entrant.set : nullptr;
    doubt_ = winner_ != nullptr ? "" : fmt::format("--keep names {}, which is not complete.", describe(*entrant.set));
    return;
  }
  const auto holds_all = [&](const WeightSet* set) {
    return std::all_of(sound_.begin(), sound_.end(), [&](const WeightSet* other) {
      return other == set || (covers(*set, *other) && context_.agree_in_full(*set, *other));
    });
  };
  const auto best = std::find_if(sound_.begin(), sound_.end(), holds_all);
  if (best == sound_.end()) {
    doubt_ = "They hold different weights: one may be the fine-tune, and the other its base or an earlier save.";
    return guess_later_save(*sound_[0], *sound_[1]);
  }
  for (const Entrant& entrant : entrants_) {
    if (entrant.flaw.empty()) continue;
    const WeightSet& broken = *entrant.set;
    const bool differs = may_be_the_real_one(broken, **best);
    // A fine-tune may share much with its base, so what is left of a file that now fails to load cannot vouch for the
    // rest.
    if (!differs && (broken.is_intact() || !context_.readers(broken).has_target)) continue;
    doubt_ = fmt::format("The weights that you want may be those of {}, so keeping {} is your choice.",
                         describe(broken), describe(**best));
    if (differs && covers(**best, broken)) guess_later_save(**best, broken);
    if (!differs && entrants_.size() == 2 && context_.options.keep.empty()) {
      guess_ = *best;
      assumption_ = fmt::format("what is lost of {} was the same as in {}", describe(broken), describe(**best));
    }
    return;
  }
  winner_ = *best;
  is_redundancy_ = sound_.size() == entrants_.size();
}

Fix Contest::keeping(const WeightSet& kept) const {
  Fix fix;
  Strings losers;
  for (const Entrant& entrant : entrants_) {
    if (entrant.set == &kept) continue;
    const bool is_only_copy =
        !is_redundancy_ && (entrant.flaw.empty() || is_unknown(*entrant.set) || !covers(kept, *entrant.set) ||
                            holds_other_values(context_, *entrant.set, kept));
    fix.edits.emplace_back(edit::SetAside{entrant.set->id, is_only_copy});
    losers.push_back(describe(*entrant.set));
  }
  fix.summary = fmt::format("set {} aside", listing(losers));
  return fix;
}

void Contest::conclude(Finding& finding) const {
  for (const Entrant& entrant : entrants_) {
    const WeightSet& set = *entrant.set;
    const std::string state =
        entrant.flaw.empty() ? fmt::format("complete ({}, {})", count_of(context_.tensors(set).all().size(), "tensor"),
                                           human_size(set.byte_size()))
                             : "broken, as " + (set.files.size() > 1 && entrant.flaw.starts_with("it ")
                                                    ? "the set" + entrant.flaw.substr(2)
                                                    : entrant.flaw);
    finding.details.push_back(fmt::format("{}: {}", describe(set), state));
  }
  if (is_redundancy_) finding.details.emplace_back("They hold the same values.");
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
