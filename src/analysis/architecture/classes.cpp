#include "analysis/architecture/classes.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "analysis/architecture/renames.hpp"
#include "analysis/architecture/table.hpp"
#include "base/text.hpp"

namespace ckpt_doctor::architecture {
namespace {

constexpr Release all_releases[] = {Release::v5_27, Release::v5_17, Release::v4_57, Release::v4_39};

}  // namespace

std::vector<std::string_view> classes_in(Release release, std::string_view model_type) {
  const std::optional<Record> type = find_record(release, "type", model_type);
  return type && !type->at(0)[1].empty() ? split(type->at(0)[1], ' ') : std::vector<std::string_view>();
}

bool is_known_class(std::string_view class_name) {
  return std::any_of(std::begin(all_releases), std::end(all_releases),
                     [&](Release release) { return find_record(release, "class", class_name).has_value(); });
}

bool is_known_class(std::string_view class_name, Version version) {
  return find_record(version == Version::transformers5 ? Release::v5_27 : Release::v4_57, "class", class_name)
      .has_value();
}

std::string model_type_of(std::string_view class_name) {
  for (const Release release : {Release::v5_27, Release::v4_57}) {
    for (const Row& row : find_record(release, "class", class_name).value_or(Record())) {
      if (row[0] == "config") return std::string(row[3]);
    }
  }
  return "";
}

std::vector<std::string> classes_of(std::string_view model_type) {
  std::vector<std::string> classes;
  for (const Release release : all_releases) {
    for (const std::string_view name : classes_in(release, model_type)) {
      if (!contains(classes, name)) classes.emplace_back(name);
    }
  }
  return classes;
}

std::vector<std::string> float32_globs(std::string_view class_name, bool is_for_float16) {
  std::vector<std::string> globs;
  for (const Row& row : find_record(Release::v5_27, "class", class_name).value_or(Record())) {
    if (row[0] != "float32" && (row[0] != "float32-for-float16" || !is_for_float16)) continue;
    for (std::size_t cell = 1; cell < row.size(); ++cell) globs.push_back(fmt::format("*{}*", row[cell]));
  }
  return globs;
}

std::vector<bool> kept_in_float32(std::string_view class_name, const std::vector<std::string>& names,
                                  bool is_for_float16) {
  std::vector<std::string> globs = float32_globs(class_name, is_for_float16);
  // diffusers compares whole segments.
  for (const Row& row : find_record(Release::diffusers, "class", class_name).value_or(Record())) {
    for (std::size_t cell = 1; row[0] == "float32" && cell < row.size(); ++cell)
      globs.push_back(fmt::format("*.{}.*", row[cell]));
  }
  std::vector<bool> is_kept(names.size());
  if (globs.empty()) return is_kept;
  const std::vector<std::string> loaded = names_as_loaded(names, Release::v5_27, class_name);
  for (std::size_t at = 0; at < names.size(); ++at) {
    const std::string dotted = "." + loaded[at] + ".";
    is_kept[at] = std::ranges::any_of(globs, [&](const std::string& glob) { return matches_glob(glob, dotted); });
  }
  return is_kept;
}

std::optional<bool> ties_by_default(std::string_view model_type) {
  std::optional<bool> agreed;
  for (const Release release : {Release::v5_27, Release::v4_57}) {
    const std::optional<Record> type = find_record(release, "type", model_type);
    if (!type) continue;
    const std::string_view stated = type->at(0)[2];
    if (stated.empty() || agreed == (stated != "true")) return std::nullopt;
    agreed = stated == "true";
  }
  return agreed;
}

}  // namespace ckpt_doctor::architecture
