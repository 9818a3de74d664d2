#pragma once

#include <map>

#include "analysis/comparison/measurement.hpp"
#include "analysis/comparison/side.hpp"

namespace ckpt_doctor::comparison {

// Why a weight of a copy is not its source's.
enum class Cause {
  none,
  shape,
  lost_rows,  // of tokens
  unrelated,
  different,
  absent,  // these three are about the change from the base
  twice,
  scaled,
  not_permuted,
  permuted,
  plus_one,
  less_one,
  transposed
};

struct Compared {
  Name name;         // of the copy's tensor
  std::string kind;  // "q_proj", "the experts"
  std::string encoding;
  bool is_matrix = false;
  Measurement measurement;
  Cause cause = Cause::none;
  double share = 1;  // of its change, as all the weights with that cause show it

  [[nodiscard]] bool has_change() const { return measurement.changes.change > 0; }
};

// It points to nothing.
struct Comparison {
  std::vector<Compared> weights;
  std::map<std::string, Strings> unchecked;  // by a clause that says why
  Strings only_in_source;
  Strings trained_and_lost;  // those of them that the base lacks, or has with other values
  bool is_unrelated = false;
};

// The source is compared with the base too, if there is one. The sides get each other's names and layout.
Comparison compare_values(Side& copy, Side& source, Side* base, bool is_deep);

}  // namespace ckpt_doctor::comparison
