#include <gtest/gtest.h>

#include <filesystem>

#include "base/path.hpp"
#include "base/regex.hpp"
#include "support/files.hpp"

namespace ckpt_doctor::testing {
namespace {

struct SourceLine {
  std::string file;  // relative to the checkout
  std::string text;
};

std::vector<SourceLine> lines_below(const Strings& folders) {
  std::vector<SourceLine> lines;
  for (const std::string& folder : folders) {
    for (const auto& entry : std::filesystem::recursive_directory_iterator(join_path(CKPT_DOCTOR_SOURCE, folder))) {
      const std::string file = entry.path().lexically_relative(CKPT_DOCTOR_SOURCE);
      const std::string source = matches_glob("*.?pp", file) ? read_whole_file(entry.path()) : "";
      for (const std::string_view line : split(source, '\n')) {
        if (!trim(line).starts_with("//")) lines.push_back({file, std::string(line)});
      }
    }
  }
  return lines;
}

// Some line of the allowed files must match too, or the pattern would be looking for nothing.
void expect_only_in(const Strings& allowed, const std::string& pattern) {
  Regex regex(".*(" + pattern + ").*");
  std::size_t uses = 0;
  for (const auto& [file, text] : lines_below({"include", "src", "rules"})) {
    if (!Regex(regex).matches(text).value()) continue;
    ++uses;
    EXPECT_TRUE(std::any_of(allowed.begin(), allowed.end(),
                            [&, &path = file](const auto& start) { return path.starts_with(start); }))
        << file << ": " << text;
  }
  EXPECT_GT(uses, 0U) << pattern;
}

// The folders of the table in docs/development/internals.md, lowest first.
Strings documented_layers() {
  const std::string page = read_whole_file(CKPT_DOCTOR_SOURCE "/docs/development/internals.md");
  Strings layers;
  for (const std::string_view line : split(page, '\n')) {
    if (matches_glob("| `include/*", line) || matches_glob("| `src/*", line) || matches_glob("| `rules` *", line))
      layers.emplace_back(split(line, '`')[1]);
  }
  return layers;
}

void expect_includes_among(const std::string& folder, const Strings& allowed) {
  for (const auto& [file, text] : lines_below({folder})) {
    if (!text.starts_with("#include \"")) continue;
    EXPECT_TRUE(contains(allowed, split(split(text, '"')[1], '/')[0])) << file << ": " << text;
  }
}

TEST(Structure, EachFolderUsesOnlyThoseBeforeIt) {
  Strings allowed;
  for (const std::string& folder : documented_layers()) {
    allowed.emplace_back(base_name(folder));
    expect_includes_among(folder, allowed);
  }
  for (const std::string& name : list_folder(CKPT_DOCTOR_SOURCE "/src"))
    EXPECT_TRUE(contains(allowed, name)) << name << " is not in the table";
}

TEST(Structure, TheCommandLineUsesOnlyThePublicInterface) {
  expect_includes_among("src/cli", {"ckpt_doctor", "base", "cli"});
}

TEST(Structure, OnlySourcesReadFiles) {
  expect_only_in(
      {"src/source/"},
      R"(<filesystem>|<fstream>|<dirent.h>|\b(fopen|p?read|[lf]?stat|mmap|access|readlink)\(\b.*c_str|::(pread|[lf]?stat|mmap)\()");
  expect_only_in({"src/source/", "src/write/disk.cpp"}, R"(<fcntl.h>|<sys/stat.h>|(?<!\w)::open(at)?\()");
}

TEST(Structure, ACheckReadsOnlyTheSourceThatItIsGiven) {
  expect_only_in({"include/", "src/source/", "src/write/", "src/api/", "src/cli/"}, R"(local_disk|#include "source/)");
  expect_only_in({"include/", "src/base/", "src/source/", "src/read/", "src/scan/", "src/write/", "src/api/"},
                 R"(\bSource[&*])");
}

TEST(Structure, OnlyTheCommandLinePrintsAndNothingExits) {
  expect_only_in(
      {"src/cli/"},
      R"(<iostream>|<ostream>|std::c(out|err|log)\b|\bstd(out|err)\b|(?<!\w)::write\(|\b(f?printf|f?puts|perror|fmt::print)\()");
  expect_only_in({"src/cli/main.cpp"}, R"(\bint main\(|\b(_?exit|_Exit|quick_exit|abort|terminate)\()");
}

}  // namespace
}  // namespace ckpt_doctor::testing
