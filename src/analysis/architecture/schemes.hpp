#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/text.hpp"
#include "model/json_file.hpp"
#include "model/tensor.hpp"

// The quantization schemes of rules/data/quantizers.json. docs/development/tables.md describes the format.
namespace ckpt_doctor::architecture {

// A tensor that is stored beside a module's packed values, such as its scales.
struct Companion {
  Strings endings;  // any one of them
  std::vector<DType> dtypes;
  std::string shapes;  // these two are expressions
  std::string needed;
};

struct Scheme {
  std::string name;
  Strings methods;
  std::vector<std::pair<std::string, std::vector<DType>>> values;  // by the ending of their name
  std::string when;
  std::string unpacked;
  std::map<std::string, std::string> terms;
  std::vector<Companion> companions;
};

const std::vector<Scheme>& all_schemes();

struct CompanionFault {
  enum class Kind { absent, misshapen, mistyped };
  Kind kind;
  std::size_t companion;  // in the scheme's list
  Shape expected;
};

struct Fit {
  Shape unpacked;  // one axis, where only the number of values is known
  std::vector<CompanionFault> faults;
};

// One module against a scheme, under one variant of the settings. `beside` has an entry for each companion, null for an
// absent one. Nothing if the scheme does not apply to them.
std::optional<Fit> fit_of(const Scheme& scheme, const Json& settings, const Tensor& values,
                          const std::vector<const Tensor*>& beside);

// The settings as they may apply to a module: those at the top, and each group or override with what it inherits.
// Empty if there are too many.
std::vector<Json> variants_of(const Json& settings);

}  // namespace ckpt_doctor::architecture
