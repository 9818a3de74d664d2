#include "ranks/dcp/metadata.hpp"

#include <map>
#include <unordered_map>
#include <unordered_set>

#include "base/limits.hpp"
#include "formats/torch/torch_tensor.hpp"
#include "model/names.hpp"

namespace ckpt_doctor::dcp {
namespace {

using pickle::Value;

// These classes are small. One that is not would make each look-up of an attribute slow.
Value attribute(Value object, std::string_view name) {
  const Value state = object.state();
  return state.is_mapping() && state.object()->items.size() <= 64 ? state[name] : Value();
}

bool is_optimizer_path(std::string_view path) {
  return has(lower_case(path), "optim") || is_one_of(first_segment(path), {"state", "param_groups"});
}

using Dictionary = std::vector<std::pair<StoredTensor, Value>>;

// The save flattens nested dictionaries, and planner_data has each key's original path.
std::map<std::string, Dictionary> dictionaries_outside_optimizer(Value metadata) {
  std::unordered_map<std::string, Value> paths;
  for (const auto& [key, path] : attribute(metadata, "planner_data").pairs()) paths[tensor_name_of(key)] = path;
  std::map<std::string, Dictionary> dictionaries;
  std::unordered_set<std::string_view> seen;
  for (const auto& [key, entry] : attribute(metadata, "state_dict_metadata").pairs()) {
    if (!entry.class_name().ends_with(".TensorStorageMetadata")) continue;
    StoredTensor tensor;
    tensor.name = tensor.key = tensor_name_of(key);
    // Also keeps a long name, recalled from the memo, from being copied over and over.
    if (!seen.insert(key.raw_text()).second) malformed("lists {} twice", tensor.key);
    std::string parent;
    const auto path = paths[tensor.key].items();
    const std::string_view last = path.empty() ? "" : path.back().raw_text();
    if (!last.empty() && ends_with_segments(tensor.key, last)) {
      tensor.name = last;
      parent = tensor.key.substr(0, tensor.key.size() - last.size());
    }
    // Megatron records no paths, and numbers its optimizers if it has several.
    const bool is_chained = matches_glob("chained_#.*", tensor.key);
    if (!is_chained && !is_optimizer_path(path.empty() ? first_segment(tensor.key) : parent))
      dictionaries[std::string(owner_of(parent))].emplace_back(std::move(tensor), entry);
  }
  return dictionaries;
}

// The model is one of the large dictionaries. Size alone does not tell which: an average holds a counter too, and an
// adapter is smaller than its frozen reference.
Dictionary find_model(Value metadata, Manifest& manifest) {
  std::map<std::string, Dictionary> dictionaries = dictionaries_outside_optimizer(metadata);
  if (dictionaries.empty()) return {};
  std::size_t most = 0;
  for (const auto& [key, tensors] : dictionaries) most = std::max(most, tensors.size());
  const auto may_be_model = [&](const auto& dictionary) {
    return dictionary.second.size() * 4 > most || last_segment(dictionary.first) == "model";
  };
  const auto rank = [&](const auto& dictionary) {
    return std::tuple(may_be_model(dictionary), likelihood_of_model(dictionary.first),
                      last_segment(dictionary.first) == "model", dictionary.second.size());
  };
  auto& best = *std::max_element(dictionaries.begin(), dictionaries.end(),
                                 [&](const auto& left, const auto& right) { return rank(left) < rank(right); });
  manifest.dictionary = best.first;
  for (const auto& other : dictionaries) {
    if (&other == &best) continue;
    if (may_be_model(other)) manifest.rival_dictionaries.push_back(other.first);
    for (const auto& [tensor, entry] : other.second) manifest.other_keys.push_back(tensor.key);
  }
  return std::move(best.second);
}

// The three records that the pickle has for each chunk. A shape is null where the record has no valid one.
struct ChunkRecord {
  const Shape* origin;
  const Shape* extent;
};

struct IndexRecord {
  std::string_view key;
  const Shape* origin;
};

struct PlaceRecord {
  Value path;
  std::int64_t offset;
  std::int64_t size;
  bool is_transformed;
};

PlaceRecord read_place(Value record) {
  const Value path = attribute(record, "relative_path");
  return {path.string() ? path : Value(), attribute(record, "offset").integer().value_or(-1),
          attribute(record, "length").integer().value_or(-1),
          !attribute(record, "transform_descriptors").items().empty()};
}

class ManifestReader {
 public:
  Manifest read(WeightFile& file) {
    const TorchFile torch(file.file, [this](Value record) { return fold(record); });
    take_facts(torch, file);
    if (const auto& defect = torch.defect()) malformed("{}", defect->message);
    const Value metadata = torch.root();
    if (!is_one_of(last_segment(metadata.class_name()), {"Metadata", "MCoreMetadata"}))
      malformed("is not the metadata of a distributed checkpoint");
    for (const auto& [described, place] : attribute(metadata, "storage_data").pairs()) {
      const auto [key, origin] = index_of(described);
      if (origin != nullptr) places_by_key_[key].emplace_back(origin, place);
      if (origin == nullptr && !is_optimizer_path(key) && !has(key, "_extra_state")) add_object(key, place_of(place));
    }
    for (auto& [tensor, entry] : find_model(metadata, manifest_)) {
      read_tensor(entry, tensor);
      manifest_.tensors.push_back(std::move(tensor));
    }
    return std::move(manifest_);
  }

 private:
  enum Table : std::uint8_t { chunk_table, index_table, place_table };
  using Places = std::vector<std::pair<const Shape*, Value>>;  // by origin

  std::optional<Value> fold(Value record) {
    const auto add = [](Table table, auto& rows, const auto& row) {
      rows.push_back(row);
      return Value::of_folded(table, rows.size() - 1);
    };
    const std::string_view kind = last_segment(record.class_name());
    if (kind == "ChunkStorageMetadata") return add(chunk_table, chunks_, chunk_of(record));
    if (kind == "_StorageInfo") return add(place_table, places_, place_of(record));
    if (kind == "MetadataIndex" && attribute(record, "fqn").raw_text().size() <= limits::name_size.most)
      return add(index_table, indices_, index_of(record));
    return std::nullopt;
  }

  const Shape* shape_at(Value record, std::string_view name) {
    const auto shape = pickle::sizes_of(attribute(record, name));
    return shape ? &*manifest_.shapes->insert(*shape).first : nullptr;
  }

  // A record that the pickle refers to twice was not folded.
  ChunkRecord chunk_of(Value record) {
    if (const auto row = record.row_in(chunk_table)) return chunks_[*row];
    return {shape_at(record, "offsets"), shape_at(record, "sizes")};
  }

  IndexRecord index_of(Value record) {
    if (const auto row = record.row_in(index_table)) return indices_[*row];
    const std::string_view key = attribute(record, "fqn").raw_text();
    limits::name_size.enforce(key.size());
    return {key, shape_at(record, "offset")};
  }

  PlaceRecord place_of(Value record) const {
    if (const auto row = record.row_in(place_table)) return places_[*row];
    return read_place(record);
  }

  void read_tensor(Value entry, StoredTensor& tensor) {
    const Value properties = attribute(entry, "properties");
    const auto dtype =
        dtype_of_global(properties.state().is_mapping() ? attribute(properties, "dtype") : properties.state().item(0));
    if (!dtype) malformed("gives {} a dtype that safetensors cannot hold", tensor.key);
    tensor.dtype = *dtype;
    const auto required = [&](const Shape* sizes) {
      if (sizes == nullptr) malformed("gives {} a size or offset that is not a list of numbers", tensor.key);
      return sizes;
    };
    tensor.shape = *required(shape_at(entry, "size"));
    // Of two places for one chunk, the last counts.
    Places& places = places_by_key_[tensor.key];
    std::ranges::reverse(places);
    std::ranges::stable_sort(places, {}, &Places::value_type::first);
    for (const Value& described : attribute(entry, "chunks").items()) {
      limits::tensor_count.enforce(++chunk_count_);
      const auto [origin, extent] = chunk_of(described);
      StoredChunk chunk{required(origin), required(extent)};
      if (contains(*extent, 0U)) continue;
      const auto place = std::ranges::lower_bound(places, origin, {}, &Places::value_type::first);
      if (place == places.end() || place->first != origin)
        malformed("does not say which file holds a chunk of {}", tensor.key);
      locate(place_of(place->second), chunk);
      tensor.chunks.push_back(chunk);
    }
    places_by_key_.erase(tensor.key);
  }

  void add_object(std::string_view key, const PlaceRecord& place) {
    constexpr std::size_t most_objects = 10'000;
    if (place.offset >= 0 && place.size >= 0 && place.path.string() && manifest_.objects.size() < most_objects &&
        !key.starts_with("rng_state"))
      manifest_.objects[std::string(key)] = {tensor_name_of(place.path), static_cast<std::uint64_t>(place.offset),
                                             static_cast<std::uint64_t>(place.size)};
  }

  void locate(const PlaceRecord& place, StoredChunk& chunk) {
    if (place.is_transformed) malformed("says that its chunks are compressed or otherwise transformed");
    if (place.offset < 0 || place.size < 0) malformed("gives a chunk no valid byte range");
    const auto [known, is_new] = file_numbers_.try_emplace(tensor_name_of(place.path), manifest_.files.size());
    if (is_new) manifest_.files.push_back(known->first);
    chunk.file = static_cast<std::uint32_t>(known->second);
    chunk.offset = static_cast<std::uint64_t>(place.offset);
    chunk.size = static_cast<std::uint64_t>(place.size);
  }

  Manifest manifest_;
  std::vector<ChunkRecord> chunks_;
  std::vector<IndexRecord> indices_;
  std::vector<PlaceRecord> places_;
  std::unordered_map<std::string_view, Places> places_by_key_;
  std::unordered_map<std::string, std::size_t> file_numbers_;
  std::uint64_t chunk_count_ = 0;
};

}  // namespace

Manifest read_manifest(WeightFile& file) { return ManifestReader().read(file); }

RangesByFile read_ranges(WeightFile& file) {
  RangesByFile ranges;
  const auto fold = [&](Value record) {
    if (last_segment(record.class_name()) != "_StorageInfo") return Value();
    if (const PlaceRecord place = read_place(record); place.offset >= 0 && place.size >= 0) {
      const std::string name = tensor_name_of(place.path);
      if (!stays_inside(name)) malformed("names {}, which lies outside the folder", name);
      ranges[name].push_back({static_cast<std::uint64_t>(place.offset), static_cast<std::uint64_t>(place.size)});
      limits::shard_count.enforce(ranges.size());
    }
    return Value();
  };
  take_facts(TorchFile(file.file, fold), file);
  return file.defects.empty() ? ranges : RangesByFile();
}

}  // namespace ckpt_doctor::dcp
