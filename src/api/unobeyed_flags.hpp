#pragma once

#include <map>
#include <mutex>

#include "analysis/context/settings.hpp"
#include "ckpt_doctor/report.hpp"
#include "model/checkpoint.hpp"

namespace ckpt_doctor {

// A flag is obeyed or refused. These hold a sentence for each flag that would have no effect on a checkpoint.
using UnobeyedFlags = std::map<std::string, std::string>;

bool has_weights(const Checkpoint& checkpoint);

// --target and --base, which only some kinds of checkpoint are compared with.
UnobeyedFlags unobeyed_comparisons(const Checkpoint& checkpoint, const Options& options);
// --keep, unless an earlier repair has obeyed it.
UnobeyedFlags unobeyed_keep(const Checkpoint& checkpoint, const Settings& settings);
// --dtype and --keep-tied, judged by the model as the repair would leave it.
UnobeyedFlags unobeyed_in_result(const Checkpoint& result, const Settings& settings);

// Among many checkpoints a flag may be meant for some, so it is refused only if none obeys it. Any thread may add.
class FlagTally {
 public:
  void add(const UnobeyedFlags& of_checkpoint);
  [[nodiscard]] Strings refusals() const;

 private:
  std::mutex mutex_;
  std::size_t checkpoint_count_ = 0;
  std::map<std::string, std::size_t> counts_;
};

}  // namespace ckpt_doctor
