#include "base/known_names.hpp"

#include "base/error.hpp"
#include "base/wording.hpp"

namespace ckpt_doctor {

void require_known(std::string_view what, const std::string& name, const Strings& known, std::string_view lister) {
  if (contains(known, name)) return;
  if (const auto guess = nearest(name, known)) fail("unknown {} '{}'; did you mean '{}'?", what, name, *guess);
  if (known.size() <= 12) fail("unknown {} '{}'; choose from {}", what, name, join(known, ", "));
  fail("unknown {} '{}'; ckpt-doctor {} lists them", what, name, lister);
}

}  // namespace ckpt_doctor
