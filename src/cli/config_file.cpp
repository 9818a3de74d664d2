#include "ckpt_doctor/cli/config_file.hpp"

// The header-only form needs no library at run time.
#define TOML_HEADER_ONLY 1
#define TOML_ENABLE_FORMATTERS 0
#include <toml++/toml.h>

#include <cerrno>

#include "ckpt_doctor/cli/known_names.hpp"
#include "ckpt_doctor/io/error.hpp"
#include "ckpt_doctor/io/limits.hpp"
#include "ckpt_doctor/io/unicode.hpp"
#include "ckpt_doctor/io/whole_file.hpp"

namespace ckpt_doctor {
namespace {

Strings strings_in(const toml::node& node) {
  if (const auto* one = node.as_string()) return {one->get()};
  if (!node.is_array()) fail("expected a list of strings");
  Strings strings;
  for (const toml::node& item : *node.as_array()) {
    if (!item.is_string()) fail("expected a list of strings");
    strings.push_back(item.as_string()->get());
  }
  return strings;
}

void read_tensor_ignores(const toml::node& node, Options& options) {
  if (!node.is_table()) fail("expected a table of tensor patterns and their rules");
  for (const auto& [pattern, rules] : *node.as_table()) {
    if (rules.is_table()) fail("a tensor pattern with dots must be in quotes, as in \"{}.weight\"", pattern.str());
    options.tensor_ignores.push_back({std::string(pattern.str()), strings_in(rules)});
    require_rules(options.tensor_ignores.back().rules);
  }
}

void read_setting(const std::string& key, const toml::node& value, Settings& settings) {
  require_known("key", key, {"select", "ignore", "targets", "exclude", "per-tensor-ignores"});
  if (key == "select") require_rules(settings.options.select = strings_in(value));
  if (key == "ignore") require_rules(settings.options.ignore = strings_in(value));
  if (key == "targets") require_targets(settings.options.targets = strings_in(value));
  if (key == "exclude") settings.excluded = strings_in(value);
  if (key == "per-tensor-ignores") read_tensor_ignores(value, settings.options);
}

void read_config_file(const std::string& path, Settings& settings) {
  // toml++ recurses on dotted keys, so a small limit also bounds the stack.
  if (status_of(path).size > limits::settings_size.most) fail("{}: {}", path, limits::settings_size.complaint());
  const DecodedText decoded = decode_text(Bytes(read_whole_file(path)));
  toml::table table;
  try {
    table = toml::parse(decoded.text.view());
  } catch (const toml::parse_error& error) {
    fail("{}:{}:{}: {}", path, error.source().begin.line, error.source().begin.column, error.description());
  }
  for (const auto& [key, value] : table) {
    try {
      read_setting(std::string(key.str()), value, settings);
    } catch (const Error& error) {
      fail("{}:{}: {}", path, key.source().begin.line, error.what());
    }
  }
}

}  // namespace

bool Settings::excludes(const std::string& path) const {
  if (excluded.empty()) return false;
  const std::string whole = resolved_path(path);
  const std::string_view relative = std::string_view(whole).substr(std::min(whole.size(), with_slash(root).size()));
  return std::any_of(excluded.begin(), excluded.end(), [&](std::string_view pattern) {
    if (pattern.ends_with('/')) pattern.remove_suffix(1);
    const bool is_anchored = has(pattern, "/");
    if (pattern.starts_with("./") || pattern.starts_with('/')) pattern.remove_prefix(pattern.find('/') + 1);
    return matches_glob(pattern, is_anchored ? relative : base_name(whole));
  });
}

Settings settings_for(const Invocation& invocation, const std::string& path) {
  Settings settings{invocation.options, "", {}};
  for (std::string folder = resolved_path(path); settings.root.empty(); folder = parent_of(folder)) {
    const std::string file = join_path(folder, ".ckpt-doctor.toml");
    // A folder that this user may not search holds no settings of theirs.
    const FileStatus status = status_of(file);
    if (status.type == FileType::inaccessible && status.error != EACCES && status.error != ELOOP)
      fail_to_read(file, status.error);
    if (status.type == FileType::regular) {
      settings.root = folder;
      read_config_file(file, settings);
    }
    if (folder.size() <= 1) break;
  }
  const Options& flags = invocation.options;
  if (invocation.has_targets) settings.options.targets = flags.targets;
  if (invocation.has_select) settings.options.select = flags.select;
  // A rule that the command line selects is reported even if the file ignores it.
  std::erase_if(settings.options.ignore, [&](const std::string& rule) { return contains(flags.select, rule); });
  if (invocation.has_ignore) settings.options.ignore = flags.ignore;
  return settings;
}

}  // namespace ckpt_doctor
