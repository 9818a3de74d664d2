#pragma once

#include <map>
#include <mutex>
#include <string>

#include "analysis/context/settings.hpp"
#include "api/places.hpp"
#include "model/checkpoint.hpp"

namespace ckpt_doctor {

// Finds the base of each checkpoint of a run, and scans each base once.
class Bases {
 public:
  // `named` is what --base says. Throws Error unless that is empty, or a model whose weights can be read.
  // One that only `lends` its other files to a copy need not have weights.
  explicit Bases(const std::string& named, bool lends = false);

  // A checkpoint that is not on the local disk cannot point to a folder there.
  Base base_of(const Checkpoint& checkpoint, bool is_local);

 private:
  Base recorded_base_of(const Checkpoint& checkpoint, bool is_local);
  const Base& scanned(const Source& source, const std::string& folder);

  std::optional<Place> named_;
  bool lends_;
  std::mutex mutex_;
  std::map<std::string, Base> known_;  // by folder
};

}  // namespace ckpt_doctor
