#include "support/workspace.hpp"

#include <filesystem>
#include <nlohmann/json.hpp>
#include <sstream>

#include "model/checkpoint.hpp"

namespace ckpt_doctor::testing {

namespace fs = std::filesystem;

std::string fixture_path(const std::string& relative) { return join_path(CKPT_DOCTOR_SOURCE "/fixtures", relative); }

std::string Workspace::copy(const std::string& fixture, const std::string& as) const {
  fs::create_directories(path(as));
  fs::copy(fixture_path(fixture + "/model"), path(as), fs::copy_options::recursive);
  return path(as);
}

std::map<std::string, std::string> snapshot(const std::string& folder) {
  std::map<std::string, std::string> files;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    const std::string name = entry.path().lexically_relative(folder).string();
    if (status_of(entry.path()).type == FileType::regular && !has(name, backup_path))
      files[name] = read_whole_file(entry.path());
  }
  return files;
}

nlohmann::json Result::json() const { return nlohmann::json::parse(out); }

bool lacks_only_tokenizer(const nlohmann::json& finding) {
  return finding.at("rule") == "missing-file" && finding.at("severity") == "note";
}

Strings Result::rules() const {
  const nlohmann::json report = json();
  Strings names;
  for (const nlohmann::json& finding : report.at("findings")) {
    if (!lacks_only_tokenizer(finding)) names.push_back(finding.at("rule"));
  }
  return names;
}

std::string Result::coverage_of(const std::string& aspect) const {
  const nlohmann::json checkpoint = json().at("checkpoints").at(0);
  for (const nlohmann::json& gap : checkpoint.at("unchecked")) {
    if (gap.at("what") == aspect) return gap.at("why");
  }
  return contains(checkpoint.at("checked"), aspect) ? "checked" : "absent";
}

std::map<std::string, std::string>& variables() {
  static std::map<std::string, std::string> all;
  return all;
}

Result run_tool(Disk& disk, const Strings& arguments, const std::string& input) {
  std::istringstream in(input);
  std::ostringstream out;
  std::ostringstream err;
  Environment environment{in, out, err, {.now_ns = 0, .disk = &disk}};
  environment.runtime.variable = [](const char* name) {
    return variables().contains(name) ? variables().at(name) : "";
  };
  const int status = run(arguments, environment);
  return {status, out.str(), err.str()};
}

Result run_tool(const Strings& arguments, const std::string& input) {
  Disk disk;
  return run_tool(disk, arguments, input);
}

}  // namespace ckpt_doctor::testing
