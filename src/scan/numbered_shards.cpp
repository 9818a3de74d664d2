#include "scan/numbered_shards.hpp"

#include <map>
#include <unordered_set>

#include "analysis/loaders/name_tables.hpp"
#include "model/names.hpp"

namespace ckpt_doctor {
namespace {

// The names that are equal but for one number, by that number, under the text before and after it.
using Numberings = std::map<std::pair<std::string, std::string>, std::map<std::uint64_t, std::string>>;

void add_numberings(const std::string& name, Numberings& numberings) {
  constexpr std::string_view digits = "0123456789";
  for (std::size_t start = name.find_first_of(digits); start != std::string::npos;) {
    const std::size_t end = std::min(name.find_first_not_of(digits, start), name.size());
    const std::string before = name.substr(0, start);
    const auto number = parse_number(std::string_view(name).substr(start, end - start));
    const std::string word = lower_case(before.substr(0, before.find_last_not_of("_-=.") + 1));
    if (number && !name_tables().before_step_numbers.match(word))
      numberings[{before, name.substr(end)}][*number] = name;
    start = name.find_first_of(digits, end);
  }
}

class SeriesReader {
 public:
  SeriesReader(const Checkpoint& checkpoint, FolderReader& reader) : reader_(reader) {
    for (const WeightSet& set : checkpoint.sets) {
      if (set.layout == Layout::single) files_.emplace(set.name(), set.files.at(0));
    }
  }

  // Nothing if two files share a name, as the saves of two steps and the ranks of tensor parallelism do.
  std::optional<ShardSeries> read(const std::map<std::uint64_t, std::string>& names) {
    ShardSeries series{.has_gap =
                           names.begin()->first > 1 || names.rbegin()->first - names.begin()->first >= names.size()};
    std::unordered_set<std::string_view> seen;
    bool has_weight = false;
    for (const auto& [number, name] : names) {
      auto known = files_.find(name);
      if (known == files_.end()) known = files_.emplace(name, reader_.read_weights(name)).first;
      const WeightFile& file = known->second;
      if (!file.is_intact() || file.tensors.empty() || !file.opaque().empty()) return std::nullopt;
      for (const Tensor& tensor : file.tensors) {
        if (!seen.insert(tensor.name).second) return std::nullopt;
        has_weight = has_weight || has(tensor.name, "weight");
      }
      // Cached data is numbered too, and is not read to its end.
      if (!has_weight) return std::nullopt;
      series.files.push_back(file);
    }
    return series;
  }

 private:
  FolderReader& reader_;
  std::map<std::string, WeightFile> files_;
};

}  // namespace

void note_numbered_shards(Checkpoint& checkpoint, FolderReader& reader) {
  const auto is_found = [](const WeightSet& set) { return set.library != Library::none || set.distribution; };
  if (checkpoint.folder->owner || std::ranges::any_of(checkpoint.sets, is_found)) return;
  Numberings numberings;
  for (const WeightSet& set : checkpoint.sets) {
    if (set.layout == Layout::single) add_numberings(set.name(), numberings);
  }
  for (const std::string& name : checkpoint.folder->entries) {
    if (name_tables().further_models.match(name)) add_numberings(name, numberings);
  }
  for (const WeightFile& file : checkpoint.folder->other_pickles) {
    if (!has(file.name, "/") && !name_tables().is_training_state(file.name)) add_numberings(file.name, numberings);
  }
  std::vector<const std::map<std::uint64_t, std::string>*> lists;
  for (const auto& [around, names] : numberings) {
    if (names.size() > 1) lists.push_back(&names);
  }
  std::ranges::sort(lists, natural_less, [](const auto* names) { return std::string_view(names->begin()->second); });
  SeriesReader series_reader(checkpoint, reader);
  for (const auto* names : lists) {
    if (auto series = series_reader.read(*names)) reader.folder().shard_series.push_back(std::move(*series));
  }
}

}  // namespace ckpt_doctor
