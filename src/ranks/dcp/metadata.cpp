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
    if (!is_optimizer_path(path.empty() ? first_segment(tensor.key) : parent))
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

Shape required_sizes(Value sizes, const std::string& key) {
  auto shape = pickle::sizes_of(sizes);
  if (!shape) malformed("gives {} a size or offset that is not a list of numbers", key);
  return std::move(*shape);
}

class ManifestReader {
 public:
  Manifest read(Value metadata) {
    if (!metadata.class_name().ends_with(".Metadata")) malformed("is not the metadata of a distributed checkpoint");
    for (const auto& [index, place] : attribute(metadata, "storage_data").pairs()) {
      const std::string_view key = attribute(index, "fqn").raw_text();
      limits::name_size.enforce(key.size());
      if (auto origin = pickle::sizes_of(attribute(index, "offset"))) places_[{key, std::move(*origin)}] = place;
    }
    for (auto& [tensor, entry] : find_model(metadata, manifest_)) {
      read_tensor(entry, tensor);
      manifest_.tensors.push_back(std::move(tensor));
    }
    return std::move(manifest_);
  }

 private:
  void read_tensor(Value entry, StoredTensor& tensor) {
    const Value properties = attribute(entry, "properties");
    const auto dtype =
        dtype_of_global(properties.state().is_mapping() ? attribute(properties, "dtype") : properties.state().item(0));
    if (!dtype) malformed("gives {} a dtype that safetensors cannot hold", tensor.key);
    tensor.dtype = *dtype;
    tensor.shape = required_sizes(attribute(entry, "size"), tensor.key);
    for (const Value& described : attribute(entry, "chunks").items()) {
      limits::tensor_count.enforce(++chunk_count_);
      StoredChunk chunk{required_sizes(attribute(described, "offsets"), tensor.key),
                        required_sizes(attribute(described, "sizes"), tensor.key)};
      if (contains(chunk.extent, 0U)) continue;
      const auto place = places_.find({tensor.key, chunk.origin});
      if (place == places_.end()) malformed("does not say which file holds a chunk of {}", tensor.key);
      locate(place->second, chunk);
      tensor.chunks.push_back(std::move(chunk));
    }
  }

  void locate(Value place, StoredChunk& chunk) {
    if (!attribute(place, "transform_descriptors").items().empty())
      malformed("says that its chunks are compressed or otherwise transformed");
    const std::int64_t offset = attribute(place, "offset").integer().value_or(-1);
    const std::int64_t size = attribute(place, "length").integer().value_or(-1);
    if (offset < 0 || size < 0) malformed("gives a chunk no valid byte range");
    const auto [known, is_new] =
        file_numbers_.try_emplace(tensor_name_of(attribute(place, "relative_path")), manifest_.files.size());
    if (is_new) manifest_.files.push_back(known->first);
    chunk.file = static_cast<std::uint32_t>(known->second);
    chunk.offset = static_cast<std::uint64_t>(offset);
    chunk.size = static_cast<std::uint64_t>(size);
  }

  Manifest manifest_;
  std::map<std::pair<std::string_view, Shape>, Value> places_;
  std::unordered_map<std::string, std::size_t> file_numbers_;
  std::uint64_t chunk_count_ = 0;
};

}  // namespace

Manifest read_manifest(Value metadata) { return ManifestReader().read(metadata); }

}  // namespace ckpt_doctor::dcp
