#include "scan/gguf_sets.hpp"

#include <mutex>

#include "base/executor.hpp"
#include "base/limits.hpp"
#include "formats/gguf/gguf.hpp"
#include "model/gguf_header.hpp"

namespace ckpt_doctor {
namespace {

std::map<std::string, WeightFile> read_gguf_files(const Strings& names, FolderReader& reader) {
  std::map<std::string, WeightFile> files;
  std::vector<std::shared_ptr<const Vocabulary>> vocabularies;
  std::mutex mutex;
  parallel_for(Work::waiting, names.size(), [&](std::size_t i) {
    WeightFile file = reader.open(names[i]);
    if (const auto defect = file.file ? defect_while([&] { gguf::read(file); }) : std::nullopt)
      file = {.name = file.name, .file = file.file, .defects = {*defect}};
    const std::lock_guard lock(mutex);
    // A repository may hold thirty quantizations of one model.
    if (file.gguf && file.gguf->tokens) {
      const auto same = std::ranges::find_if(
          vocabularies, [&](const auto& known) { return known->has_same_tokens(*file.gguf->tokens); });
      file.gguf->tokens = same != vocabularies.end() ? *same : vocabularies.emplace_back(file.gguf->tokens);
    }
    files[names[i]] = std::move(file);
  });
  return files;
}

// llama.cpp goes by the keys, so a file that is only named like a part stands alone.
bool may_be_part(const WeightFile& file) {
  return !file.gguf || !file.gguf->is_whole || file.gguf->number("split.count") > 1;
}

}  // namespace

std::vector<WeightSet> read_gguf_sets(const Strings& names, FolderReader& reader) {
  std::map<std::string, WeightFile> files = read_gguf_files(names, reader);
  std::vector<WeightSet> sets;
  std::uint64_t absent_count = 0;
  while (!files.empty()) {
    WeightSet& set = sets.emplace_back(WeightSet{.format = Format::gguf, .is_self_contained = true});
    const auto& header = files.begin()->second.gguf;
    set.holds_weights = !header || header->text("general.type") != "imatrix";
    const auto split = parse_split_name(files.begin()->first);
    if (!split || split->count == 1 || !may_be_part(files.begin()->second) || absent_count > limits::shard_count.most) {
      set.files.push_back(std::move(files.extract(files.begin()).mapped()));
      continue;
    }
    set.layout = Layout::loose_shards;
    for (std::uint64_t number = 1; number <= split->count; ++number) {
      auto part = files.extract(split->name_of(number));
      absent_count += part ? 0U : 1U;
      set.files.push_back(
          part ? std::move(part.mapped())
               : WeightFile{.name = split->name_of(number), .defects = {{Defect::Kind::absent, "is absent"}}});
    }
  }
  return sets;
}

void read_lone_gguf(FolderReader& reader, Checkpoint& checkpoint) {
  const auto split = parse_split_name(checkpoint.folder->lone_file);
  Strings parts{checkpoint.folder->lone_file};
  Strings others;
  for (const std::string& name : checkpoint.folder->entries) {
    if (name == checkpoint.folder->lone_file || !is_gguf_name(name) || name.starts_with("._")) continue;
    const auto other = parse_split_name(name);
    (split && other && other->name_of(1) == split->name_of(1) ? parts : others).push_back(name);
  }
  checkpoint.self_contained = read_gguf_sets(parts, reader);
  const auto& header = checkpoint.self_contained.at(0).files.at(0).gguf;
  if (header && (header->kind == GgufKind::lora || header->kind == GgufKind::projector))
    checkpoint.sets_beside = read_gguf_sets(others, reader);
}

}  // namespace ckpt_doctor
