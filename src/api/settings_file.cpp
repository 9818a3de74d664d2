#include "api/settings_file.hpp"

// The header-only form needs no library at run time.
#define TOML_HEADER_ONLY 1
#define TOML_ENABLE_FORMATTERS 0
#include <toml++/toml.h>

#include <cerrno>

#include "analysis/loaders/loaders.hpp"
#include "base/error.hpp"
#include "base/known_names.hpp"
#include "base/limits.hpp"
#include "base/reading.hpp"
#include "base/unicode.hpp"
#include "rules/registry.hpp"
#include "source/hub/address.hpp"
#include "source/hub/cache.hpp"

namespace ckpt_doctor {
namespace {

void require_rules(const Strings& names) {
  for (const std::string& name : names) rule_named(name);
}

void require_targets(const Strings& names) {
  const Strings known = transformed(all_loaders(), &Loader::id);
  for (const std::string& name : names) require_known("target", name, known);
}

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

void read_tensor_ignores(const toml::node& node, Settings& settings) {
  if (!node.is_table()) fail("expected a table of tensor patterns and their rules");
  for (const auto& [pattern, rules] : *node.as_table()) {
    if (rules.is_table()) fail("a tensor pattern with dots must be in quotes, as in \"{}.weight\"", pattern.str());
    settings.tensor_ignores.push_back({std::string(pattern.str()), strings_in(rules)});
    const TensorIgnore& entry = settings.tensor_ignores.back();
    require_rules(entry.rules);
    if (contains(entry.rules, rule_for(Concern::placeholders))) settings.meant_empty.push_back(entry.pattern);
  }
}

void read_setting(const std::string& key, const toml::node& value, PathSettings& read) {
  require_known("key", key, {"select", "ignore", "targets", "exclude", "per-tensor-ignores"});
  if (key == "select") require_rules(read.settings.select = strings_in(value));
  if (key == "ignore") require_rules(read.settings.ignore = strings_in(value));
  if (key == "targets") require_targets(read.settings.targets = strings_in(value));
  if (key == "exclude") read.excluded = strings_in(value);
  if (key == "per-tensor-ignores") read_tensor_ignores(value, read.settings);
}

void read_settings_file(const Source& source, const std::string& path, PathSettings& read) {
  // toml++ recurses on dotted keys, so a small limit also bounds the stack.
  if (source.status(path).size > limits::settings_size.most) fail("{}: {}", path, limits::settings_size.complaint());
  const DecodedText decoded = decode_text(Bytes(read_whole_file(source, path)));
  toml::table table;
  try {
    table = toml::parse(decoded.text.view());
  } catch (const toml::parse_error& error) {
    fail("{}:{}:{}: {}", path, error.source().begin.line, error.source().begin.column, error.description());
  }
  for (const auto& [key, value] : table) {
    try {
      read_setting(std::string(key.str()), value, read);
    } catch (const Error& error) {
      fail("{}:{}: {}", path, key.source().begin.line, error.what());
    }
  }
}

// What a flag turns off, the user knows.
Strings describe_narrowing(const PathSettings& read, const Options& options) {
  const Settings& settings = read.settings;
  const auto all_of = [](const Strings& names) { return listing(names, names.size()); };
  Strings sentences;
  if (!options.select && !settings.select.empty())
    sentences.push_back(fmt::format("{} turns off every rule but {}.", read.file(), all_of(settings.select)));
  if (!options.ignore && !settings.ignore.empty())
    sentences.push_back(fmt::format("{} turns off {}.", read.file(), all_of(settings.ignore)));
  for (const auto& [pattern, rules] : settings.tensor_ignores)
    sentences.push_back(fmt::format("{} exempts {} from {}.", read.file(), pattern, all_of(rules)));
  return sentences;
}

}  // namespace

bool PathSettings::excludes(const std::string& resolved_path) const {
  const std::string_view relative =
      std::string_view(resolved_path).substr(std::min(resolved_path.size(), with_slash(root).size()));
  return std::any_of(excluded.begin(), excluded.end(), [&](std::string_view pattern) {
    if (pattern.ends_with('/')) pattern.remove_suffix(1);
    const bool is_anchored = has(pattern, "/");
    if (pattern.starts_with("./") || pattern.starts_with('/')) pattern.remove_prefix(pattern.find('/') + 1);
    return matches_glob(pattern, is_anchored ? relative : base_name(resolved_path));
  });
}

PathSettings settings_for(const Source& source, const std::string& path, const Options& options) {
  PathSettings read;
  // Whoever published a repository does not choose how it is checked, on the Hub or in the cache.
  for (std::string folder = source.resolved(path); read.root.empty() && !is_address(path); folder = parent_of(folder)) {
    const std::string file = join_path(folder, settings_name);
    // A folder that this user may not search holds no settings of theirs.
    const FileStatus status = source.status(file);
    if (status.type == FileType::inaccessible && status.error != EACCES && status.error != ELOOP)
      fail_to_read(file, status.error);
    if (status.type == FileType::regular && !(&source == &local_disk() && is_cache_snapshot(folder))) {
      read.root = folder;
      read_settings_file(source, file, read);
    }
    if (folder == parent_of(folder)) break;
  }

  Settings& settings = read.settings;
  if (options.targets) require_targets(settings.targets = *options.targets);
  if (options.select) {
    require_rules(settings.select = *options.select);
    // A rule that is selected here is reported even if the file ignores it.
    std::erase_if(settings.ignore, [&](const std::string& rule) { return contains(settings.select, rule); });
  }
  if (options.ignore) require_rules(settings.ignore = *options.ignore);
  read.skipped = describe_narrowing(read, options);
  if (!options.dtype.empty()) require_known("dtype", options.dtype, {"float32", "bfloat16", "float16"});
  settings.dtype = dtype_of_torch_name(options.dtype);
  if (!options.max_shard_size.empty()) {
    settings.max_shard_size = parse_size(options.max_shard_size);
    if (settings.max_shard_size.value_or(0) == 0)
      fail("--max-shard-size takes a size such as 5GB, 500MB or 2GiB, not '{}'", options.max_shard_size);
  }
  settings.keep = options.keep;
  settings.keep_tied = options.keep_tied;
  settings.deep = options.deep;
  settings.unsafe_fixes = options.unsafe_fixes;
  settings.writes_elsewhere = !options.output.empty();
  return read;
}

}  // namespace ckpt_doctor
