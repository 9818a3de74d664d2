#pragma once

#include <map>
#include <nlohmann/json_fwd.hpp>
#include <string>

#include "cli/run.hpp"
#include "source/temporary_folder.hpp"
#include "support/files.hpp"
#include "write/disk.hpp"

namespace ckpt_doctor::testing {

// A path below fixtures/.
std::string fixture_path(const std::string& relative);

// A temporary folder to which fixtures are copied.
class Workspace {
 public:
  [[nodiscard]] std::string path(const std::string& relative = "") const { return join_path(folder_.path(), relative); }

  // Copies the model/ of a case such as "healthy/sharded", and returns the copy's path.
  [[nodiscard]] std::string copy(const std::string& fixture, const std::string& as = "model") const;

 private:
  TemporaryFolder folder_;
};

// The bytes of every file below a folder, by relative path, leaving out the backup folder.
std::map<std::string, std::string> snapshot(const std::string& folder);

// Most fixtures are weights alone, so lists of rules leave out the note that says so.
bool lacks_only_tokenizer(const nlohmann::json& finding);

struct Result {
  int status = 0;
  std::string out;
  std::string err;

  // These read the output of --format json.
  [[nodiscard]] nlohmann::json json() const;
  [[nodiscard]] Strings rules() const;
  // For the first checkpoint: "checked", the reason why that aspect was not, or "absent".
  [[nodiscard]] std::string coverage_of(const std::string& aspect) const;
};

// All that `run_tool` has in its environment. Each FolderTest starts without any.
std::map<std::string, std::string>& variables();

// Runs a command line in this process.
Result run_tool(const Strings& arguments, const std::string& input = "");
Result run_tool(Disk& disk, const Strings& arguments, const std::string& input = "");

}  // namespace ckpt_doctor::testing
