#include "base/limits.hpp"
#include "formats/gguf/gguf.hpp"
#include "formats/gguf/header.hpp"

namespace ckpt_doctor::gguf {
namespace {

// llama.cpp goes by the keys, so a file that is only named like a part stands alone.
bool may_be_part(const WeightFile& file) {
  return !gguf_header_of(file).is_whole || gguf_header_of(file).number("split.count") > 1;
}

}  // namespace

std::vector<WeightSet> group(std::map<std::string, WeightFile> files) {
  std::vector<WeightSet> sets;
  std::uint64_t absent_count = 0;
  while (!files.empty()) {
    WeightSet& set = sets.emplace_back(WeightSet{.format = Format::gguf, .is_self_contained = true});
    set.holds_weights = gguf_header_of(files.begin()->second).text("general.type") != "imatrix";
    const auto split = parse_split_name(files.begin()->first);
    if (!split || split->count == 1 || !may_be_part(files.begin()->second) || absent_count > limits::shard_count.most) {
      set.files.push_back(std::move(files.extract(files.begin()).mapped()));
      continue;
    }
    set.layout = Layout::loose_shards;
    for (std::uint64_t number = 1; number <= split->count; ++number) {
      auto part = files.extract(split->name_of(number));
      if (part) {
        set.files.push_back(std::move(part.mapped()));
        continue;
      }
      ++absent_count;
      set.files.push_back({.name = split->name_of(number), .defects = {{Defect::Kind::absent, "is absent"}}});
    }
  }
  return sets;
}

std::string first_part(const std::string& name) {
  const auto split = parse_split_name(name);
  return split ? split->name_of(1) : name;
}

}  // namespace ckpt_doctor::gguf
