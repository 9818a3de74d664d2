#include "formats/safetensors/shard_index.hpp"

#include <map>

#include "base/checksum.hpp"
#include "base/limits.hpp"
#include "formats/json/json.hpp"
#include "formats/json/json_edit.hpp"
#include "formats/json/json_stream.hpp"

namespace ckpt_doctor {
namespace {

class IndexListener final : public json::Listener {
 public:
  // Without `entries`, only their digest is kept.
  IndexListener(Index& index, IndexEntries* entries) : index_(index), entries_(entries) {
    start_weight_map();
    index_.shape_error = "has no weight_map object";
  }

 private:
  enum class Section { other, weight_map, metadata };
  struct Shard {
    std::uint32_t number;
    std::uint64_t hash;
  };
  using Shards = std::map<std::string, Shard, std::less<>>;

  void on_key(std::size_t depth, std::string_view key) override {
    if (depth == 2) key_ = key;
    if (depth != 1) return;
    section_ = Section::other;
    if (key == "weight_map") section_ = Section::weight_map;
    if (key == "metadata") section_ = Section::metadata;
  }

  void on_string(std::size_t depth, std::string_view text) override {
    if (depth == 2 && section_ == Section::metadata && key_ == "dtype") index_.has_dtype_metadata = true;
    if (depth != 2 || section_ != Section::weight_map) return;
    limits::tensor_count.enforce(++count_);
    limits::name_size.enforce(std::max(key_.size(), text.size()));
    if (count_ == 1 || shard_->first != text) shard_ = shard_named(text);
    index_.digest = index_.digest.value_or(0) + keyed_hash(key_, shard_->second.hash);
    if (entries_ != nullptr) entries_->push_back({names_.add(key_), shard_->second.number});
  }

  void on_unsigned(std::size_t depth, std::uint64_t number) override {
    if (depth == 2 && section_ == Section::metadata && key_ == "total_size") index_.total_size = number;
    on_other(depth, Other::number);
  }

  void on_other(std::size_t depth, Other /*what*/) override {
    if (depth == 2 && section_ == Section::weight_map) index_.shape_error = "maps " + key_ + " to no file name";
  }

  void on_open(std::size_t depth, bool is_object) override {
    on_other(depth, Other::null);
    if (depth != 1) return;
    if (!is_object) section_ = Section::other;
    if (section_ == Section::metadata) index_.has_metadata = true;
    if (section_ == Section::weight_map) start_weight_map();
  }

  // Of several weight maps, the last counts.
  void start_weight_map() {
    index_.shape_error.clear();
    index_.shards.clear();
    index_.digest.reset();
    if (entries_ != nullptr) entries_->clear();
    shards_.clear();
    count_ = 0;
  }

  Shards::iterator shard_named(std::string_view spelling) {
    if (const auto known = shards_.find(spelling); known != shards_.end()) return known;
    limits::shard_count.enforce(index_.shards.size() + 1);
    std::string_view name = spelling;
    while (name.starts_with("./")) name.remove_prefix(2);
    index_.shards.emplace_back(name);
    return shards_.emplace(spelling, Shard{static_cast<std::uint32_t>(shards_.size()), keyed_hash(name)}).first;
  }

  Index& index_;
  IndexEntries* entries_;
  NamePool names_;
  Section section_ = Section::other;
  std::string key_;
  std::size_t count_ = 0;
  Shards shards_;
  Shards::iterator shard_;  // of the last entry
};

void parse_index(Index& index, IndexEntries* entries) {
  IndexListener listener(index, entries);
  index.json.syntax_error = json::stream(*index.json.text, json::Dialect::python, listener);
  if (!index.json.syntax_error.empty()) index.shape_error.clear();
  if (index.json.syntax_error.empty() && index.shape_error.empty()) return;
  index.shards.clear();
  index.digest.reset();
}

}  // namespace

void parse_shard_index(Index& index) { parse_index(index, nullptr); }

Lazy<IndexEntries> entries_in_text(const Index& index) {
  if (index.shards.empty()) return Lazy(IndexEntries());
  return Lazy<IndexEntries>([json = index.json, shards = index.shards] {
    Index again{json};
    IndexEntries entries;
    parse_index(again, &entries);
    // The first parse was of a mapping, which a save can change. The entries' numbers are places in its shards.
    if (again.shards != shards) throw ReadError(json.file->path(), "it changed while it was being read");
    return entries;
  });
}

std::string format_shard_index(const Index& index) {
  std::string weight_map = "{";
  for (const IndexEntry& entry : *index.entries) {
    weight_map += fmt::format("{}\n    {}: {}", &entry == index.entries->data() ? "" : ",", json::quote(entry.tensor),
                              json::quote(index.shards[entry.shard]));
  }
  const bool keeps_old = index.json.parses() && trim(index.json.text->view()).starts_with('{');
  const std::string_view old = keeps_old
                                   ? index.json.text->view()
                                   : "{\n  \"metadata\": {\n    \"total_size\": 0\n  },\n  \"weight_map\": {}\n}\n";
  std::string text = json::with_member(old, "/metadata/total_size", std::to_string(index.total_size.value_or(0)));
  if (!index.has_dtype_metadata) text = json::with_member(text, "/metadata/dtype", std::nullopt);
  return json::with_member(text, "/weight_map", weight_map + "\n  }");
}

}  // namespace ckpt_doctor
