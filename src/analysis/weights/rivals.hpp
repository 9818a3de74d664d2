#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analysis/context/context.hpp"

namespace ckpt_doctor::rules {

// Which of several sets is the model. File times are no evidence: a copy or a checkout resets them.
class RivalSets {
 public:
  RivalSets(const Context& context, std::vector<const WeightSet*> rivals);

  // The sets of one library and format that could be the model: all but a bare index and stray parts of a series.
  static std::vector<const WeightSet*> rivals_among(const Checkpoint& checkpoint, Library library, Format format);

  // Null when there is no sound set, or when only the user can choose.
  [[nodiscard]] const WeightSet* winner() const { return winner_; }

  // Whether the rivals are known to hold the same model.
  [[nodiscard]] bool is_redundancy() const { return is_redundancy_; }

  // Adds a line on each rival, and the fix or the choices.
  void conclude(Finding& finding) const;

 private:
  struct Candidate {
    const WeightSet* set;
    std::string flaw;
  };

  void find_relative_flaws();
  void decide();
  void guess_later_save(const WeightSet& shards, const WeightSet& single);
  [[nodiscard]] bool covers(const WeightSet& larger, const WeightSet& smaller) const;
  [[nodiscard]] bool may_be_the_real_one(const WeightSet& broken, const WeightSet& sound) const;
  [[nodiscard]] Fix keeping(const WeightSet& kept) const;

  const Context& context_;
  std::vector<Candidate> candidates_;
  std::vector<const WeightSet*> sound_;
  const WeightSet* winner_ = nullptr;
  const WeightSet* guess_ = nullptr;
  bool is_redundancy_ = false;
  std::string doubt_;
  std::string assumption_;  // behind the guess
};

// Whether --keep names a file of this set.
inline bool is_kept(const Context& context, const WeightSet& set) { return set.holds_file(context.settings.keep); }

// The tensors whose values can be read and are not placeholders.
std::vector<const Tensor*> real_tensors(const Context& context, const WeightSet& set);

// The tensors of a set, other than placeholders, that another set does not name.
Strings names_of_its_own(const Context& context, const WeightSet& set, const WeightSet& other);

// Whether samples show real values in `set` that `other` does not hold.
bool holds_other_values(const Context& context, const WeightSet& set, const WeightSet& other);

}  // namespace ckpt_doctor::rules
