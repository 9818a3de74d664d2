#include "analysis/loaders/own_code.hpp"

#include <array>
#include <nlohmann/json.hpp>

namespace ckpt_doctor {
namespace {

constexpr std::size_t longest_name = 200;  // so that it is a valid file name

}  // namespace

Strings modules_in(const Json& map) {
  Strings modules;
  for (const Json& entry : map) {
    for (const Json& reference : entry) {  // a string is a range of itself
      const std::string text = reference.is_string() ? reference.get<std::string>() : "";
      if (has(text, ".") && !has(text, "--") && !has(text, "/")) modules.emplace_back(text.substr(0, text.rfind('.')));
    }
  }
  return modules;
}

Strings relative_imports(std::string_view code) {
  Strings modules;
  while (!code.empty()) {
    const std::string_view line = trim(take_line(code));
    const std::size_t end = line.find(" import");
    if (!line.starts_with("from .") || end == std::string_view::npos) continue;
    const std::string_view module = trim(line.substr(6, end - 6));
    if (!module.empty() && (module.starts_with('.') || !has(module, ".")) && !has(module, " "))
      modules.emplace_back(module);
  }
  return modules;
}

Strings imported_modules(std::string_view code, std::string_view folder) {
  Strings modules;
  while (!code.empty()) {
    const std::string_view line = trim(take_line(code));
    const std::size_t end = line.find(" import");
    if (!line.starts_with("from .") || end > longest_name) continue;
    std::string path(folder);
    std::string_view dotted = trim(line.substr(6, end - 6));
    for (; dotted.starts_with('.'); dotted.remove_prefix(1)) path = folder_in(path);
    for (const std::string_view part : split(dotted, '.')) {
      if (!part.empty()) modules.push_back(path = join_path(path, part));
    }
    if (!dotted.empty()) continue;
    std::string names(line.substr(end + 7, longest_name));
    std::erase_if(names, [](char letter) { return letter == '(' || letter == ')'; });
    for (const std::string_view name : split(names, ','))
      modules.push_back(join_path(path, trim(name).substr(0, trim(name).find(' '))));
  }
  return modules;
}

Strings data_file_names(std::string_view code) {
  constexpr std::array cues{"vocab", "name_or_path", "__file__", "cached_file", "hf_hub_download"};
  Strings names;
  for (bool is_in_table = false; !code.empty();) {
    std::string line(take_line(code));
    const std::string lower = lower_case(line);
    is_in_table = is_in_table || (has(lower, "vocab_files_names") && has(line, "{"));
    if (is_in_table || std::ranges::any_of(cues, [&](const char* cue) { return has(lower, cue); })) {
      std::ranges::replace(line, '\'', '"');
      const auto pieces = split(line, '"');
      for (std::size_t i = 1; i < pieces.size(); i += 2) {
        if (pieces[i].size() <= longest_name) names.emplace_back(pieces[i]);
      }
    }
    is_in_table = is_in_table && !has(line, "}");
  }
  return names;
}

}  // namespace ckpt_doctor
