#pragma once

#include <functional>
#include <map>
#include <string>

#include "base/text.hpp"

namespace ckpt_doctor {

struct Redirections {
  std::string input = "/dev/null";
  std::string output = "/dev/null";
  std::string errors = "/dev/null";
};

// Runs a program from PATH, without a shell, and returns its exit status. Throws Error if it cannot be started.
int run_program(const Strings& words, const Redirections& files);

struct Ending {
  int status = 0;
  int signal = 0;  // that ended the program, in place of a status
};

struct Supervision {
  std::map<std::string, std::string> variables;  // laid over this process's own
  std::string errors = "/dev/null";
  std::function<void(std::string_view)> on_output;  // gets it piece by piece
};

// The same for a program whose output is followed. Its standard input stays open and empty while this process waits for
// it. It is killed if `on_output` throws, or once an interrupt has been deferred.
Ending supervise_program(const Strings& words, const Supervision& supervision);

}  // namespace ckpt_doctor
