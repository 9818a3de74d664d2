#pragma once

#include <map>
#include <mutex>

#include "engine/diagnose.hpp"

// A diagnosis under the user's flags, each of which is obeyed or refused.
namespace ckpt_doctor {

// A sentence for each flag that would have no effect on a checkpoint.
using UnobeyedFlags = std::map<std::string, std::string>;

// --target and --base, which only some kinds of checkpoint are compared with.
UnobeyedFlags unobeyed_comparisons(const Checkpoint& checkpoint, const Options& options);

class RefusedFlag : public Error {
 public:
  using Error::Error;
};

// Among many checkpoints a flag may be meant for some, so it is refused only if none obeys it. Any thread may add.
class FlagTally {
 public:
  void add(const UnobeyedFlags& of_checkpoint);
  [[nodiscard]] Strings refusals() const;
  [[nodiscard]] bool are_all_obeyed() const { return checkpoint_count_ > 0 && refusals().empty(); }

 private:
  std::mutex mutex_;
  std::size_t checkpoint_count_ = 0;
  std::map<std::string, std::size_t> counts_;
};

// What the user asked of a checkpoint itself. Nothing, if it was only found below a path.
enum class Request { none, check, repair };

// Runs the rules, and remarks on each flag that has no effect. Throws RefusedFlag if a request cannot do without it.
Diagnosis examine(Checkpoint checkpoint, const Settings& settings, const Options& options, Request request,
                  FlagTally& tally);

}  // namespace ckpt_doctor
