#include "scan/weight_sets.hpp"

#include <set>
#include <tuple>

#include "formats/json/json.hpp"
#include "formats/readers.hpp"
#include "model/file_names.hpp"

namespace ckpt_doctor {
namespace {

// What the shards of one save have in common.
auto series_of(const WeightName& name) { return std::tuple(name.library, name.format, name.variant, name.shard_count); }

WeightSet empty_set(const std::string& file_name, Layout layout) {
  const WeightName parsed = parse_weight_name(file_name).value_or(WeightName{});
  WeightSet set;
  set.library = parsed.library;
  set.format = format_of_name(file_name).value_or(Format::pickle);  // transformers gives any other name to torch
  set.variant = parsed.variant;
  set.layout = layout;
  return set;
}

void sort_files(WeightSet& set) {
  std::sort(set.files.begin(), set.files.end(),
            [](const auto& left, const auto& right) { return natural_less(left.name, right.name); });
}

class SetGrouper {
 public:
  SetGrouper(LooseFiles files, FolderReader& reader) : files_(std::move(files)), reader_(reader) {}

  std::vector<WeightSet> group(const std::optional<std::string>& configured) {
    if (configured && configured->ends_with(".json") && !files_.indexes.contains(*configured)) {
      files_.indexes[*configured] = reader_.read_index(*configured);
    }
    for (auto& [name, index] : files_.indexes) add_indexed(name, std::move(index));
    if (configured && !configured->ends_with(".json")) add_single(*configured);
    while (!files_.weights.empty()) {
      const std::string name = files_.weights.begin()->first;
      const auto parsed = parse_weight_name(name);
      if (parsed && parsed->shard_count > 0) {
        add_loose_shards(name, *parsed);
      } else {
        add_single(name);
      }
    }
    for (WeightSet& set : sets_) {
      if (configured != (set.index ? set.index->json.name : set.files.at(0).name)) continue;
      set.is_configured = true;
      // Under a name of its own it competes with nothing, like a variant.
      if (set.library != Library::transformers) set.variant = "configured";
      set.library = Library::transformers;
    }
    std::stable_sort(sets_.begin(), sets_.end(), [](const WeightSet& left, const WeightSet& right) {
      return std::tie(left.library, left.variant, left.format, left.layout) <
             std::tie(right.library, right.variant, right.format, right.layout);
    });
    return std::move(sets_);
  }

 private:
  WeightFile take(const std::string& name) {
    auto read = files_.weights.extract(name);
    return read ? std::move(read.mapped()) : reader_.read_weights(name);
  }

  void take_series(const WeightName& member, WeightSet& set) {
    for (auto file = files_.weights.begin(); file != files_.weights.end();) {
      const auto parsed = parse_weight_name(file->first);
      const bool belongs = parsed && series_of(*parsed) == series_of(member);
      if (belongs) set.files.push_back(std::move(file->second));
      file = belongs ? files_.weights.erase(file) : std::next(file);
    }
  }

  void add_single(const std::string& name) {
    sets_.push_back(empty_set(name, Layout::single));
    const WeightFile& file = sets_.back().files.emplace_back(take(name));
    if (const auto format = format_of_name(name) ? std::nullopt : format_of_content(file))
      sets_.back().format = *format;
  }

  void add_indexed(const std::string& name, Index index) {
    WeightSet set = empty_set(name, Layout::indexed);
    for (const std::string& shard : std::set(index.shards.begin(), index.shards.end()))
      set.files.push_back(take(shard));
    // A shard of the same series that the index forgets is still part of the save.
    if (const auto member = index.shards.empty() ? std::nullopt : parse_weight_name(index.shards[0])) {
      if (member->shard_count > 0) take_series(*member, set);
    }
    set.index = std::move(index);
    sort_files(set);
    sets_.push_back(std::move(set));
  }

  void add_loose_shards(const std::string& name, WeightName member) {
    WeightSet set = empty_set(name, Layout::loose_shards);
    take_series(member, set);
    std::set<std::uint64_t> numbers;
    for (const WeightFile& file : set.files) numbers.insert(parse_weight_name(file.name).value_or(member).shard);
    // A few exporters count from 0.
    const std::uint64_t first = numbers.contains(0) && !numbers.contains(member.shard_count) ? 0 : 1;
    for (member.shard = first; member.shard < first + member.shard_count && absent_count_ < most_absent;
         ++member.shard) {
      if (numbers.contains(member.shard)) continue;
      WeightFile& absent = set.files.emplace_back();
      absent.name = format_weight_name(member);
      absent.defects.push_back({Defect::Kind::absent, "is absent"});
      ++absent_count_;
    }
    absent_count_ = std::min(absent_count_, most_absent - 1);  // the next series can still show that it has a gap
    sort_files(set);
    sets_.push_back(std::move(set));
  }

  static constexpr std::uint64_t most_absent = 100'000;

  LooseFiles files_;
  FolderReader& reader_;
  std::vector<WeightSet> sets_;
  std::uint64_t absent_count_ = 0;
};

}  // namespace

std::vector<WeightSet> group_into_sets(LooseFiles files, const Json& config, FolderReader& reader) {
  return SetGrouper(std::move(files), reader).group(json::find_string(config, "/transformers_weights"));
}

}  // namespace ckpt_doctor
