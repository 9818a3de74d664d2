#include "formats/safetensors/shard_index.hpp"

#include <map>

#include "base/limits.hpp"
#include "formats/json/json.hpp"
#include "formats/json/json_edit.hpp"
#include "formats/json/json_stream.hpp"

namespace ckpt_doctor {
namespace {

class IndexListener final : public json::Listener {
 public:
  explicit IndexListener(Index& index) : index_(index) {
    index_.shards.clear();
    index_.entries.clear();
    index_.entries.reserve(std::min<std::size_t>(index.json.text->view().size() / 64, limits::tensor_count.most));
    index_.shape_error = "has no weight_map object";
  }

 private:
  enum class Section { other, weight_map, metadata };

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
    limits::tensor_count.enforce(index_.entries.size() + 1);
    limits::name_size.enforce(std::max(key_.size(), text.size()));
    const bool repeats_last = !index_.entries.empty() && index_.shards[index_.entries.back().shard] == text;
    index_.entries.push_back({index_.keep(key_), repeats_last ? index_.entries.back().shard : number_of(text)});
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
    if (section_ == Section::weight_map) {
      index_.shape_error.clear();
      index_.shards.clear();
      index_.entries.clear();
      numbers_.clear();
    }
  }

  void on_close(std::size_t /*depth*/) override {}

  std::uint32_t number_of(std::string_view shard) {
    if (const auto known = numbers_.find(shard); known != numbers_.end()) return known->second;
    limits::shard_count.enforce(index_.shards.size() + 1);
    index_.shards.emplace_back(shard);
    return numbers_[std::string(shard)] = static_cast<std::uint32_t>(index_.shards.size() - 1);
  }

  Index& index_;
  Section section_ = Section::other;
  std::string key_;
  std::map<std::string, std::uint32_t, std::less<>> numbers_;
};

}  // namespace

void parse_shard_index(Index& index) {
  IndexListener listener(index);
  index.json.syntax_error = json::stream(*index.json.text, json::Dialect::python, listener);
  if (!index.json.syntax_error.empty()) index.shape_error.clear();
  if (!index.json.syntax_error.empty() || !index.shape_error.empty()) {
    index.shards.clear();
    index.entries.clear();
  }
  for (std::string& shard : index.shards) {
    while (shard.starts_with("./")) shard.erase(0, 2);
  }
}

std::string format_shard_index(const Index& index) {
  std::string weight_map = "{";
  for (const IndexEntry& entry : index.entries) {
    weight_map += fmt::format("{}\n    {}: {}", &entry == index.entries.data() ? "" : ",", json::quote(entry.tensor),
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
