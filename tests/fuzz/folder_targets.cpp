#include <filesystem>

#include "base/unicode.hpp"
#include "fuzz/archive.hpp"
#include "fuzz/recipe.hpp"
#include "fuzz/repair_promises.hpp"
#include "fuzz/targets.hpp"
#include "scan/backup_folder.hpp"
#include "support/gguf_file.hpp"
#include "support/workspace.hpp"
#include "write/journal.hpp"

namespace ckpt_doctor::fuzz {
namespace {

using testing::Result;

using testing::Workspace;

// A copy of the fixture that the input's heading names, with one file replaced.
std::string changed_fixture(const Workspace& workspace, std::string_view input) {
  const std::string_view heading = input.substr(0, input.find('\n'));
  const auto words = split(heading, ' ');
  require(words.size() >= 2 && heading != input && stays_inside(words[1]), "an input names a fixture and a file");
  std::string folder = workspace.copy(std::string(words[0]));
  const std::string path = join_path(folder, words[1]);
  std::string bytes(input.substr(heading.size() + 1));
  if (words.size() > 2) {
    std::vector<ZipEntry> records = records_of(path);
    records.at(0).bytes = bytes;
    bytes = unchecked_zip_of(records);
  }
  write_whole_file(path, bytes);
  return folder;
}

constexpr std::int64_t planted_ns = 1'000'000'000;

void plant(const std::string& path, std::string_view bytes) {
  testing::put_file(path, bytes);
  Disk().set_modified(path, planted_ns);
}

bool holds_content(const std::string& folder, std::string_view bytes) {
  const std::filesystem::recursive_directory_iterator entries(folder);
  return std::any_of(begin(entries), end(entries), [&](const std::filesystem::directory_entry& entry) {
    return entry.is_regular_file() && read_whole_file(entry.path()) == bytes;
  });
}

// Runs a command on the folder that sample_journal() describes, halfway through its repair.
void obey_journal(std::string_view journal, Strings command) {
  const Workspace workspace;
  const std::string folder = workspace.path("model");
  const RepairFolder repair = BackupFolder(local_disk(), folder).repair_numbered(1);
  plant(workspace.path("neighbour"), "neighbour");
  plant(join_path(folder, "notes.txt"), "notes");
  plant(join_path(folder, "old-2.bin"), "second");
  plant(repair.original("old-1.bin"), "first");
  plant(repair.new_file("model.safetensors"), "new");
  plant(repair.journal(), journal);
  command.push_back(folder);
  const Result result = testing::run_tool(command);
  require(list_folder(workspace.path()) == Strings{"model", "neighbour"}, "nothing outside the folder changes");
  for (const std::string_view content : {"notes", "first", "second"})
    require(holds_content(folder, content), "only clean deletes", result.out + result.err);
}

}  // namespace

void run_distributed(std::string_view input) {
  const Workspace workspace;
  const std::string folder = changed_fixture(workspace, input);
  // The same files as an optimizer's have a reader of their own.
  if (const std::string ranks = join_path(folder, "pytorch_model_fsdp_0"); status_of(ranks).exists())
    std::filesystem::copy(ranks, join_path(folder, "optimizer_0"));
  checked(folder, {"--deep"});
  // Meta's and Mistral's formats are converted only on request.
  if (status_of(join_path(folder, "params.json")).exists())
    testing::run_tool({"check", folder, "--target", "transformers5"});
}

void run_repair(std::string_view input) {
  const Workspace workspace;
  require_sound_repair(changed_fixture(workspace, input), {"--unsafe-fixes"});
}

void run_gguf(std::string_view input) {
  static const Workspace workspace;
  write_whole_file(workspace.path("input.gguf"), input);
  write_whole_file(workspace.path("model.gguf"), testing::gguf_llama().bytes());
  checked(workspace.path(), {"--deep"});
  checked(workspace.path("input.gguf"), {"--source", workspace.path("model.gguf"), "--deep"});
  require(is_utf8(testing::run_tool({"inspect", workspace.path()}).out), "an inspection is UTF-8");
  require_sound_repair(workspace.path(), {"--unsafe-fixes"});
}

void run_merge(std::string_view input) {
  const Workspace workspace;
  const std::string adapter = changed_fixture(workspace, input);
  const std::string base = testing::fixture_path("healthy/sharded/model");
  const std::string output = workspace.path("merged");
  const Result merge = testing::run_tool({"merge", adapter, "--base", base, "--output", output, "--jobs", "1"});
  require(status_of(output).exists() == has(merge.out, "Merged "), "a refused merge writes nothing",
          merge.out + merge.err);
  if (merge.status == no_error_remains)
    require(checked(output, {}).status == no_error_remains, "a merged model is sound");
  require_sound_repair(adapter, {"--unsafe-fixes", "--base", base});
}

void run_source(std::string_view input) {
  const Workspace workspace;
  const std::string folder = changed_fixture(workspace, input);
  const std::string original = testing::fixture_path(std::string(input.substr(0, input.find(' '))) + "/model");
  checked(folder, {"--source", original, "--deep"});
  for (const Strings& command :
       {Strings{"check", original, "--source", folder, "--base", original}, {"diff", folder, original}}) {
    const Result result = testing::run_tool(command);
    require(is_utf8(result.out) && !has(result.err, "internal error"), "a damaged source is refused or compared",
            result.err);
  }
}

void run_layouts(std::string_view recipe) {
  const Workspace workspace;
  const MixedFolder folder = follow_recipe(workspace, recipe);
  require_sound_repair(folder.path, folder.flags);
}

std::string sample_journal() {
  return format_journal({{{"old-1.bin", 5, planted_ns}, {"old-2.bin", 6, planted_ns}},
                         {{"model.safetensors", 3, planted_ns, 0x6BE34445}},
                         {{"notes.txt", 5, planted_ns}},
                         {"notes.txt", "old-1.bin", "old-2.bin"},
                         {"old-2.bin"}});
}

void run_journal(std::string_view input) {
  static const Workspace scratch;
  const std::string path = scratch.path("journal.json");
  write_whole_file(path, input);
  read_owner(path);
  Journal journal;
  try {
    journal = read_journal(path);
  } catch (const Error& error) {
    return require(has(error.what(), path), "a refusal names the journal");
  }
  const std::string written = format_journal(journal);
  write_whole_file(path, written);
  require(format_journal(read_journal(path)) == written, "a written journal reads back", written);
  obey_journal(input, {"undo"});
  obey_journal(input, {"check", "--fix"});
}

}  // namespace ckpt_doctor::fuzz
