#include "ckpt_doctor/engine/edits.hpp"

#include <unordered_map>
#include <unordered_set>

#include "ckpt_doctor/formats/json.hpp"
#include "ckpt_doctor/formats/json_edit.hpp"
#include "ckpt_doctor/model/file_names.hpp"

namespace ckpt_doctor {
namespace {

constexpr std::uint64_t largest_shard = 5'000'000'000;

void convert(WeightSet& set) {
  if (!set.is_pickle() && set.encoding != Encoding::pickle) return;
  set.is_converted = true;
  for (WeightFile& file : set.files) mark_rewritten(file);
}

class Editor {
 public:
  explicit Editor(Checkpoint& checkpoint) : checkpoint_(checkpoint) {}

  void operator()(const edit::SetAside& change) {
    for (const WeightSet& set : checkpoint_.sets) {
      if (set.id != change.set) continue;
      if (set.is_configured) (*this)(edit::SetJson{"config.json", "/transformers_weights", std::nullopt});
      checkpoint_.taken_out.insert(checkpoint_.taken_out.end(), set.files.begin(), set.files.end());
      for (const std::string& name : set.present_files()) {
        checkpoint_.set_aside.push_back(name);
        if (change.is_only_copy && !name.ends_with(".json")) checkpoint_.only_copies.push_back(name);
      }
    }
    std::erase_if(checkpoint_.sets, [&](const WeightSet& set) { return set.id == change.set; });
  }

  void operator()(const edit::SetAsideJson& change) {
    checkpoint_.set_aside.push_back(change.file);
    std::erase_if(checkpoint_.json_files, [&](const JsonFile& file) { return file.name == change.file; });
  }

  void operator()(const edit::Rewrite& change) {
    for (JsonFile& file : checkpoint_.json_files) reencode(file, change.file);
    for (WeightSet& set : checkpoint_.sets) {
      if (set.index) reencode(set.index->json, change.file);
      for (WeightFile& file : set.files) {
        if (file.name != change.file) continue;
        if (set.encoding == Encoding::pickle) convert(set);
        mark_rewritten(file);
      }
    }
  }

  void operator()(const edit::Convert& change) { convert(set_with(change.set)); }

  void operator()(const edit::Rename& change) {
    WeightSet& set = set_with(change.set);
    const auto rename = [&](std::string& name) {
      const auto found = change.names.find(name);
      if (found != change.names.end()) name = found->second;
      return found != change.names.end();
    };
    for (WeightFile& file : set.files) {
      for (Tensor& tensor : file.tensors) {
        if (rename(tensor.name)) mark_rewritten(file);
      }
    }
    if (set.index) {
      for (IndexEntry& entry : set.index->entries) rename(entry.tensor);
      set.index->json.rewrite = true;
    }
    convert(set);
  }

  void operator()(const edit::Drop& change) {
    WeightSet& set = set_with(change.set);
    const std::unordered_set<std::string> names(change.names.begin(), change.names.end());
    for (WeightFile& file : set.files) {
      if (!change.only_from.empty() && file.name != change.only_from) continue;
      const auto dropped = std::stable_partition(file.tensors.begin(), file.tensors.end(),
                                                 [&](const Tensor& tensor) { return !names.contains(tensor.name); });
      if (dropped == file.tensors.end()) continue;
      checkpoint_.taken_out.push_back({.name = file.name, .file = file.file, .tensors = {dropped, file.tensors.end()}});
      file.tensors.erase(dropped, file.tensors.end());
      mark_rewritten(file);
    }
    if (set.index && change.only_from.empty()) {
      std::erase_if(set.index->entries, [&](const IndexEntry& entry) { return names.contains(entry.tensor); });
      set.index->json.rewrite = true;
    }
    convert(set);
  }

  void operator()(const edit::Duplicate& change) {
    WeightSet& set = set_with(change.set);
    const auto is_the_copy = [&](const Tensor& tensor) { return tensor.name == change.name; };
    const auto holds_it = [&](const WeightFile& file) {
      return std::any_of(file.tensors.begin(), file.tensors.end(), is_the_copy);
    };
    if (std::any_of(set.files.begin(), set.files.end(), holds_it)) return;  // two findings may ask for the same one
    for (WeightFile& file : set.files) {
      const auto source = std::find_if(file.tensors.begin(), file.tensors.end(),
                                       [&](const Tensor& tensor) { return tensor.name == change.source; });
      if (source == file.tensors.end()) continue;
      Tensor copy = *source;
      copy.name = change.name;
      file.tensors.push_back(std::move(copy));
      mark_rewritten(file);
      break;
    }
    if (set.index) reindex(set);
    convert(set);
  }

  void operator()(const edit::RebuildIndex& change) {
    if (change.stale_set) {
      set_with(change.set).index = set_with(*change.stale_set).index;
      (*this)(edit::SetAside{*change.stale_set});
    }
    reindex(set_with(change.set));
  }

  void operator()(const edit::Consolidate& change) {
    WeightSet& set = set_with(change.set);
    WeightFile whole = std::move(set.files.at(0));
    set.files.assign(1, {});
    const std::unordered_set<std::string_view> uncast(change.uncast.begin(), change.uncast.end());
    std::uint64_t filled = 0;
    for (Tensor& tensor : whole.tensors) {
      if (change.dtype && can_cast(tensor.dtype) && !uncast.contains(tensor.name)) tensor.dtype = *change.dtype;
      // PEFT reads no shards.
      if (filled > 0 && filled + tensor.byte_size() > largest_shard && set.family != Family::adapter) {
        set.files.emplace_back();
        filled = 0;
      }
      filled += tensor.byte_size();
      set.files.back().tensors.push_back(std::move(tensor));
    }
    WeightName name{set.family, Encoding::safetensors};
    name.shard_count = set.files.size() > 1 ? set.files.size() : 0;
    for (WeightFile& file : set.files) {
      ++name.shard;
      file.name = format_weight_name(name);
      file.format = FileFormat::safetensors;
      file.metadata = whole.metadata;
      mark_rewritten(file);
    }
    set.is_converted = true;
    set.layout = Layout::single;
    if (set.files.size() > 1) reindex(set);
  }

  void operator()(const edit::Adopt& change) {
    WeightSet& set = set_with(change.set);
    set.family = change.family;
    set.is_converted = true;
    if (change.family == Family::adapter) join_shards(set);
    for (WeightFile& file : set.files) mark_rewritten(file);
  }

  void operator()(const edit::DeclarePytorch& change) {
    for (WeightSet& set : checkpoint_.sets) {
      for (WeightFile& file : set.files) {
        if (file.name != change.file) continue;
        if (file.metadata) file.metadata->erase("format");
        mark_rewritten(file);
      }
    }
  }

  void operator()(const edit::SetJson& change) {
    if (change.pointer == "/transformers_weights" && !change.value) {
      for (WeightSet& set : checkpoint_.sets) set.is_configured = false;
    }
    for (JsonFile& file : checkpoint_.json_files) {
      if (file.name != change.file) continue;
      file.text = Bytes(json::with_member(file.text.view(), change.pointer, change.value));
      json::parse(file);
      reencode(file, change.file);
    }
  }

 private:
  static void reencode(JsonFile& file, const std::string& wanted_name) {
    if (file.name != wanted_name) return;
    file.wrong_encoding.clear();
    file.rewrite = true;
  }

  void join_shards(WeightSet& set) {
    for (std::string& name : set.present_files()) checkpoint_.set_aside.push_back(std::move(name));
    std::vector<Tensor>& whole = set.files.at(0).tensors;
    for (const WeightFile& file : std::span(set.files).subspan(1))
      whole.insert(whole.end(), file.tensors.begin(), file.tensors.end());
    set.files.resize(1);
    set.index.reset();
    set.layout = Layout::single;
  }

  WeightSet& set_with(int id) {
    for (WeightSet& set : checkpoint_.sets) {
      if (set.id == id) return set;
    }
    fail("{}: two repairs conflict; please report this", checkpoint_.path());
  }

  Checkpoint& checkpoint_;
};

}  // namespace

void mark_rewritten(WeightFile& file) {
  file.rewrite = true;
  std::erase_if(file.defects, [](const Defect& defect) { return defect.is_recoverable; });
  if (!file.metadata) file.metadata.emplace();
  // Another framework's layout stays what it is, so claiming "pt" for it would be a lie.
  if (!file.declares_format()) (*file.metadata)["format"] = "pt";
}

void apply_edit(Checkpoint& checkpoint, const Edit& edit) { std::visit(Editor(checkpoint), edit); }

void reindex(WeightSet& set) {
  if (!set.index) set.index.emplace().json.name = format_weight_name({set.family, set.encoding, set.variant, true});
  Index& index = *set.index;
  std::vector<IndexEntry> entries;
  index.shards.clear();
  for (const WeightFile& file : set.files) {
    for (const Tensor& tensor : file.tensors)
      entries.push_back({tensor.name, static_cast<std::uint32_t>(index.shards.size())});
    index.shards.push_back(file.name);
  }
  const auto by_name = [](const IndexEntry& left, const IndexEntry& right) { return left.tensor < right.tensor; };
  std::sort(entries.begin(), entries.end(), by_name);
  if (!std::is_sorted(index.entries.begin(), index.entries.end(), by_name)) {
    std::unordered_map<std::string_view, std::size_t> places;
    for (const IndexEntry& entry : index.entries) places.try_emplace(entry.tensor, places.size());
    const auto place_of = [&](const IndexEntry& entry) {
      return places.contains(entry.tensor) ? places.at(entry.tensor) : places.size();
    };
    std::stable_sort(entries.begin(), entries.end(),
                     [&](const auto& left, const auto& right) { return place_of(left) < place_of(right); });
  }
  index.entries = std::move(entries);
  index.total_size = set.byte_size();
  index.has_metadata = true;
  index.has_dtype_metadata = false;
  index.shape_error.clear();
  if (!index.json.parses()) index.json.text = {};
  index.json.defect.reset();
  index.json.syntax_error.clear();
  index.json.wrong_encoding.clear();
  index.json.rewrite = true;
  set.layout = Layout::indexed;
}

}  // namespace ckpt_doctor
