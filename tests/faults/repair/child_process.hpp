#pragma once

#include <unistd.h>

#include <iostream>

#include "faults/repair/image.hpp"
#include "faults/repair/subject.hpp"

// For the child processes of death tests.
namespace ckpt_doctor::testing {

using ::testing::ExitedWithCode;

// Ends as the tool would end.
[[noreturn]] inline void exit_as(const Result& result) {
  std::cerr << result.out << result.err;
  ::_exit(result.status);
}

// Root may read and write anything, so a child of root becomes an ordinary user who owns the workspace.
inline void drop_privileges(const RepairCase& subject) {
  constexpr uid_t nobody = 65534;
  if (::geteuid() != 0) return;
  for (const auto& [name, entry] : image_of(subject.workspace.path())) {
    if (::lchown(subject.workspace.path(name).c_str(), nobody, nobody) != 0) ::_exit(99);
  }
  if (::setgid(nobody) != 0 || ::setuid(nobody) != 0) ::_exit(99);
}

}  // namespace ckpt_doctor::testing
