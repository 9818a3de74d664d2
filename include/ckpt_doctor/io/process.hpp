#pragma once

#include <optional>
#include <string>

#include "ckpt_doctor/io/text.hpp"

namespace ckpt_doctor {

// A folder under the system's temporary one that goes, with its content, when this does.
class TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  [[nodiscard]] const std::string& path() const { return path_; }

 private:
  std::string path_;
};

struct Redirections {
  std::string input = "/dev/null";
  std::string output = "/dev/null";
  std::string errors = "/dev/null";
};

// Runs a program from PATH, without a shell, and returns its exit status. Throws Error if it cannot be started.
int run_program(const Strings& words, const Redirections& files);

// Both throw Error. For small files that need not survive a crash.
std::string read_whole_file(const std::string& path);
void write_whole_file(const std::string& path, std::string_view bytes);

}  // namespace ckpt_doctor
