#pragma once

#include <map>
#include <mutex>

#include "api/bases.hpp"

namespace ckpt_doctor {

// The weights at a path, as a repair would leave them if no loader finds them as they are. Throws Error with the cause
// unless there is one set of them, and it can be read whole. `verb` begins that message: "cannot compare".
Original model_at(const Source& source, const std::string& path, std::string_view verb);
const WeightSet& weights_of(const Original& original);

// What --source names, for each checkpoint of a run.
class Originals {
 public:
  // Throws Error if the source cannot be read, or is an adapter that does not fit its base.
  Originals(const std::string& named, Bases& bases);

  // Nothing without --source. A component is compared with the source's of that name.
  std::optional<Original> of(const Checkpoint& checkpoint);
  // Whether a repair of that checkpoint in place could change the source.
  [[nodiscard]] bool is_part_of_source(const Checkpoint& checkpoint) const;

 private:
  std::optional<Place> place_;
  Original whole_;
  std::optional<Original> adapter_;  // before it was merged
  std::string obstacle_to_merge_;
  std::mutex mutex_;
  std::map<std::string, Original, std::less<>> components_;
};

}  // namespace ckpt_doctor
