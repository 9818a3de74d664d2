#include <gtest/gtest.h>

#include <filesystem>

#include "support/workspace.hpp"

namespace ckpt_doctor::testing {
namespace {

// The folders of the table in docs/internals.md, lowest first: "src/io", ..., "rules/", ...
Strings documented_layers() {
  const std::string page = read_whole_file(CKPT_DOCTOR_SOURCE "/docs/internals.md");
  Strings layers;
  for (const std::string_view line : split(page, '\n')) {
    if (line.starts_with("| `src/") || line.starts_with("| `rules/")) layers.emplace_back(split(line, '`')[1]);
  }
  return layers;
}

std::string name_of_layer(std::string_view folder) {
  return std::string(folder == "rules/" ? "rules" : base_name(folder));
}

void expect_includes_among(const std::string& folder, const Strings& allowed) {
  constexpr std::string_view start = "#include \"ckpt_doctor/";
  for (const auto& entry : std::filesystem::recursive_directory_iterator(join_path(CKPT_DOCTOR_SOURCE, folder))) {
    if (!matches_glob("*.?pp", entry.path().string())) continue;
    const std::string source = read_whole_file(entry.path());
    for (const std::string_view line : split(source, '\n')) {
      if (!line.starts_with(start)) continue;
      EXPECT_TRUE(contains(allowed, split(line.substr(start.size()), '/')[0])) << entry.path() << ": " << line;
    }
  }
}

TEST(Layers, EachFolderUsesOnlyThoseBeforeIt) {
  Strings allowed;
  for (const std::string& folder : documented_layers()) {
    allowed.push_back(name_of_layer(folder));
    expect_includes_among(folder, allowed);
    expect_includes_among("include/ckpt_doctor/" + allowed.back(), allowed);
  }
  std::sort(allowed.begin(), allowed.end());
  EXPECT_EQ(allowed, list_folder(CKPT_DOCTOR_SOURCE "/include/ckpt_doctor"));
}

}  // namespace
}  // namespace ckpt_doctor::testing
