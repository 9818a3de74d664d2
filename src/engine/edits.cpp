#include "engine/edits.hpp"

#include <unordered_map>
#include <unordered_set>

#include "engine/sharding.hpp"
#include "formats/json/json.hpp"
#include "formats/json/json_edit.hpp"
#include "formats/readers.hpp"
#include "model/file_names.hpp"

namespace ckpt_doctor {
namespace {

constexpr std::uint64_t largest_shard = 5'000'000'000;

void convert(WeightSet& set) {
  if (!set.is_pickle() && set.format != Format::pickle) return;
  set.is_converted = true;
  for (WeightFile& file : set.files) mark_rewritten(file);
}

// Lays a change over the entries of a set's index, to be made if they are ever read. The files have had the same
// change, so an index that listed them before still does.
void change_index(WeightSet& set, bool was_listed, std::function<void(IndexEntries&)> change) {
  if (!set.index) return;
  set.index->entries = Lazy<IndexEntries>([before = set.index->entries, change = std::move(change)] {
    IndexEntries entries = *before;
    change(entries);
    return entries;
  });
  set.index->digest = was_listed ? std::optional(set.digest()) : std::nullopt;
  set.index->json.rewrite = true;
}

WeightFile unwritten_file(std::string name, TensorTable tensors, Metadata metadata = {}) {
  WeightFile file{.name = std::move(name),
                  .container = Container::safetensors,
                  .tensors = std::move(tensors),
                  .metadata = std::move(metadata)};
  mark_rewritten(file);
  return file;
}

class Editor {
 public:
  explicit Editor(Draft& draft) : checkpoint_(draft.checkpoint), pending_(draft.pending) {}

  void operator()(const edit::RemoveSet& change) {
    for (const WeightSet& set : checkpoint_.sets) {
      if (set.id != change.set) continue;
      if (set.is_configured) (*this)(edit::SetJson{config_name(), "/transformers_weights", std::nullopt});
      pending_.removed_tensors.insert(pending_.removed_tensors.end(), set.files.begin(), set.files.end());
      for (const std::string& name : set.present_files()) {
        pending_.removed.push_back(name);
        if (change.is_only_copy && !name.ends_with(".json")) pending_.only_copies.push_back(name);
      }
    }
    std::erase_if(checkpoint_.sets, [&](const WeightSet& set) { return set.id == change.set; });
  }

  void operator()(const edit::RemoveJson& change) {
    pending_.removed.push_back(change.file);
    checkpoint_.json_files.erase(change.file);
  }

  void operator()(const edit::Rewrite& change) {
    change_json(change.file, [](JsonFile& /*file*/) {});
    for (WeightSet& set : checkpoint_.sets) {
      for (WeightFile& file : set.files) {
        if (file.name != change.file) continue;
        if (set.format == Format::pickle) convert(set);
        mark_rewritten(file);
      }
    }
  }

  void operator()(const edit::Convert& change) { convert(set_with(change.set)); }

  void operator()(const edit::Rename& change) {
    WeightSet& set = set_with(change.set);
    const bool was_listed = set.index && set.is_listed_by(*set.index);
    for (WeightFile& file : set.files) {
      for (std::size_t row = 0; row < file.tensors.size(); ++row) {
        const Name* name = change.names.find(file.tensors[row].name);
        if (name == nullptr) continue;
        file.tensors.edit()[row].name = *name;
        mark_rewritten(file);
      }
    }
    change_index(set, was_listed, [names = change.names](IndexEntries& entries) {
      for (IndexEntry& entry : entries) {
        if (const Name* name = names.find(entry.tensor)) entry.tensor = *name;
      }
    });
    convert(set);
  }

  void operator()(const edit::Drop& change) {
    WeightSet& set = set_with(change.set);
    const bool was_listed = set.index && set.is_listed_by(*set.index);
    const std::unordered_set<std::string_view> names(change.names.begin(), change.names.end());
    for (WeightFile& file : set.files) {
      if (!change.only_from.empty() && file.name != change.only_from) continue;
      const auto is_dropped = [&](const Tensor& tensor) { return names.contains(tensor.name); };
      if (std::ranges::none_of(file.tensors, is_dropped)) continue;
      WeightFile dropped{.name = file.name, .file = file.file};
      std::ranges::copy_if(file.tensors, std::back_inserter(dropped.tensors.edit()), is_dropped);
      pending_.removed_tensors.push_back(std::move(dropped));
      std::erase_if(file.tensors.edit(), is_dropped);
      mark_rewritten(file);
    }
    if (change.only_from.empty()) {
      change_index(set, was_listed, [gone = change.names](IndexEntries& entries) {
        const std::unordered_set<std::string_view> unlisted(gone.begin(), gone.end());
        std::erase_if(entries, [&](const IndexEntry& entry) { return unlisted.contains(entry.tensor); });
      });
    }
    convert(set);
  }

  void operator()(const edit::Put& change) {
    WeightSet& set = set_with(change.set);
    // A new name goes beside a tensor of the same storage, as a tied head does beside its embedding.
    WeightFile* home = &set.files.back();
    for (WeightFile& file : set.files) {
      const auto is_twin = [&](const Tensor& tensor) { return is_same_view(tensor, change.tensor); };
      if (std::any_of(file.tensors.begin(), file.tensors.end(), is_twin)) home = &file;
    }
    (*this)(edit::Drop{change.set, {std::string(change.tensor.name)}});
    home->tensors.edit().push_back(change.tensor);
    mark_rewritten(*home);
    if (set.index) reindex(set);
  }

  void operator()(const edit::Replace& change) {
    WeightSet& set = set_with(change.set);
    std::map<std::string_view, const Tensor*> unplaced;
    for (const Tensor& tensor : change.tensors) unplaced[tensor.name] = &tensor;
    for (WeightFile& file : set.files) {
      for (Tensor& tensor : file.tensors.edit()) {
        const auto found = unplaced.extract(tensor.name);
        if (!found) continue;
        tensor = *found.mapped();
        mark_rewritten(file);
      }
    }
    for (const auto& [name, tensor] : unplaced) set.files.back().tensors.edit().push_back(*tensor);
    if (!unplaced.empty()) mark_rewritten(set.files.back());
    if (set.index) reindex(set);
    convert(set);
  }

  void operator()(const edit::TakeAlong& change) { pending_.taken_along = change.files; }

  void operator()(const edit::CreateFile& change) {
    if (contains(checkpoint_.folder->entries, change.file))
      fail("{}: the repair would create {}, which exists", checkpoint_.path(), change.file);
    if (!change.file.ends_with(".json")) {
      pending_.created[change.file] = change.text;
      return;
    }
    JsonFile file{.name = change.file, .text = Lazy(Bytes(change.text)), .rewrite = true};
    parse_json_part(file);
    checkpoint_.json_files.insert_or_assign(change.file, Lazy(std::move(file)));
  }

  void operator()(const edit::WriteText& change) {
    Folder& folder = checkpoint_.folder.edit();
    if (!contains(folder.entries, change.file)) {
      folder.entries.push_back(change.file);
    } else if (!pending_.created.contains(change.file)) {
      pending_.removed.push_back(change.file);
    }
    pending_.borrowed.erase(change.file);
    pending_.created[change.file] = change.text;
    folder.raw_files.insert_or_assign(change.file, Lazy(RawFile{Bytes(change.text)}));
  }

  void operator()(const edit::Borrow& change) {
    Folder& folder = checkpoint_.folder.edit();
    for (const std::string& name : change.files) {
      pending_.borrowed[name] = change.lender->folder;
      if (!contains(folder.entries, name)) folder.entries.push_back(name);
      if (const RawFile* file = change.lender->raw_file(name)) {
        pending_.created[name] = file->bytes.view();
        folder.raw_files.emplace(name, Lazy(*file));
      } else {
        checkpoint_.json_files.insert_or_assign(name, change.lender->json_files.at(name));
        change_json(name, [](JsonFile& /*file*/) {});
      }
    }
  }

  void operator()(const edit::PutSet& change) {
    std::erase_if(checkpoint_.sets, [&](const WeightSet& set) { return set.id == change.set; });
    checkpoint_.sets.emplace_back(*change.content).id = change.set;
  }

  void operator()(const edit::RebuildIndex& change) {
    if (change.stale_set) {
      set_with(change.set).index = set_with(*change.stale_set).index;
      (*this)(edit::RemoveSet{*change.stale_set});
    }
    reindex(set_with(change.set));
  }

  void operator()(const edit::Consolidate& change) {
    WeightSet& set = set_with(change.set);
    WeightFile whole = std::move(set.files.at(0));
    set.files.assign(1, {});
    const std::unordered_set<std::string_view> uncast(change.uncast.begin(), change.uncast.end());
    std::uint64_t filled = 0;
    for (Tensor& tensor : whole.tensors.edit()) {
      if (change.dtype && can_cast(tensor.dtype) && !uncast.contains(tensor.name)) tensor.dtype = *change.dtype;
      // PEFT reads no shards.
      if (filled > 0 && filled + tensor.byte_size() > largest_shard && set.library != Library::peft) {
        set.files.emplace_back();
        filled = 0;
      }
      filled += tensor.byte_size();
      set.files.back().tensors.edit().push_back(std::move(tensor));
    }
    WeightName name{set.library, Format::safetensors};
    name.shard_count = set.files.size() > 1 ? set.files.size() : 0;
    for (WeightFile& file : set.files) {
      ++name.shard;
      file.name = format_weight_name(name);
      file.container = Container::safetensors;
      file.metadata = whole.metadata;
      mark_rewritten(file);
    }
    set.is_converted = true;
    set.layout = Layout::single;
    if (set.files.size() > 1) reindex(set);
  }

  void operator()(const edit::Adopt& change) {
    WeightSet& set = set_with(change.set);
    set.library = change.library;
    if (change.drops_variant) set.variant.clear();
    set.is_converted = true;
    if (change.library == Library::peft) join_shards(set);
    for (WeightFile& file : set.files) mark_rewritten(file);
  }

  void operator()(const edit::Gather& change) {
    std::erase_if(checkpoint_.sets, [&](const WeightSet& set) {
      return std::ranges::count(change.files, set.name(), &WeightFile::name) > 0;
    });
    WeightSet& set = checkpoint_.sets.emplace_back(WeightSet{.id = change.set, .library = change.library});
    for (const WeightFile& file : change.files) {
      if (file.pickle) pending_.read_pickles.push_back(file);
      if (!file.pickle) std::erase(checkpoint_.folder.edit().training.names, file.name);
      set.files.push_back(file.pickle ? unwritten_file(file.name, file.tensors) : file);
      set.is_converted = set.is_converted || change.renames || file.pickle;
    }
    if (set.is_converted) std::ranges::for_each(set.files, mark_rewritten);
    reindex(set);
  }

  void operator()(const edit::Reshard& change) {
    WeightSet& set = set_with(change.set);
    if (set.is_configured) {
      set.variant.clear();
      (*this)(edit::SetJson{config_name(), "/transformers_weights", std::nullopt});
    }
    Metadata metadata;
    for (const WeightFile& file : set.files) {
      if (file.metadata) metadata.insert(file.metadata->begin(), file.metadata->end());
      if (file.pickle) pending_.read_pickles.push_back(file);
      if (file.file) pending_.removed.push_back(file.name);
    }
    std::vector<std::vector<Tensor>> shards = deal_into_shards(set.tensors(), metadata, change.largest_file);
    WeightName name{set.library, Format::safetensors, set.variant};
    name.shard_count = shards.size() > 1 ? shards.size() : 0;
    set.files.clear();
    for (std::vector<Tensor>& tensors : shards) {
      ++name.shard;
      set.files.push_back(unwritten_file(format_weight_name(name), TensorTable(std::move(tensors)), metadata));
    }
    set.is_converted = true;
    if (shards.size() > 1) return reindex(set);
    if (set.index && set.index->json.file) pending_.removed.push_back(set.index->json.name);
    set.index.reset();
    set.layout = Layout::single;
  }

  void operator()(const edit::SetKey& change) {
    for (WeightSet& set : checkpoint_.self_contained) {
      for (WeightFile& file : set.files) {
        if (file.name != change.file) continue;
        file.header = file.header->with(change.key, change.value);
        file.rewrite = true;
      }
    }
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
    const auto set_member = [&](JsonFile& file) {
      file.text = Lazy(Bytes(json::with_member(file.text->view(), change.pointer, change.value)));
      parse_json_part(file);
    };
    if (!change_json(change.file, set_member))
      (*this)(edit::CreateFile{change.file, json::with_member("{}\n", change.pointer, change.value)});
  }

 private:
  // Marks a JSON file or an index to be written as plain UTF-8, with a change. Returns whether there is one.
  bool change_json(const std::string& name, const std::function<void(JsonFile&)>& change) {
    const auto changed = [&](JsonFile file) {
      change(file);
      file.wrong_encoding.clear();
      file.rewrite = true;
      return file;
    };
    for (WeightSet& set : checkpoint_.sets) {
      if (!set.index || set.index->json.name != name) continue;
      set.index->json = changed(set.index->json);
      return true;
    }
    const auto found = checkpoint_.json_files.find(name);
    if (found != checkpoint_.json_files.end()) found->second = Lazy(changed(*found->second));
    return found != checkpoint_.json_files.end();
  }

  void join_shards(WeightSet& set) {
    for (std::string& name : set.present_files()) pending_.removed.push_back(std::move(name));
    std::vector<Tensor>& whole = set.files.at(0).tensors.edit();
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
  PendingChanges& pending_;
};

}  // namespace

void mark_rewritten(WeightFile& file) {
  file.rewrite = true;
  std::erase_if(file.defects, [](const Defect& defect) { return defect.is_recoverable; });
  if (!file.metadata) file.metadata.emplace();
  // Another framework's layout stays what it is, so claiming "pt" for it would be a lie.
  if (!file.declares_format()) (*file.metadata)["format"] = "pt";
}

void apply_edit(Draft& draft, const Edit& edit) { std::visit(Editor(draft), edit); }

void reindex(WeightSet& set) {
  if (!set.index) set.index.emplace().json.name = format_weight_name({set.library, set.format, set.variant, true});
  Index& index = *set.index;
  IndexEntries entries;
  index.shards.clear();
  for (const WeightFile& file : set.files) {
    for (const Tensor& tensor : file.tensors)
      entries.push_back({tensor.name, static_cast<std::uint32_t>(index.shards.size())});
    index.shards.push_back(file.name);
  }
  const auto by_name = [](const IndexEntry& left, const IndexEntry& right) { return left.tensor < right.tensor; };
  std::sort(entries.begin(), entries.end(), by_name);
  if (!std::ranges::is_sorted(*index.entries, by_name)) {
    std::unordered_map<std::string_view, std::size_t> places;
    for (const IndexEntry& entry : *index.entries) places.try_emplace(entry.tensor, places.size());
    const auto place_of = [&](const IndexEntry& entry) {
      return places.contains(entry.tensor) ? places.at(entry.tensor) : places.size();
    };
    std::stable_sort(entries.begin(), entries.end(),
                     [&](const auto& left, const auto& right) { return place_of(left) < place_of(right); });
  }
  index.entries = Lazy(std::move(entries));
  index.digest = set.digest();
  index.total_size = set.byte_size();
  index.has_metadata = true;
  index.has_dtype_metadata = false;
  index.shape_error.clear();
  if (!index.json.parses()) index.json.text = Lazy(Bytes());
  index.json.defect.reset();
  index.json.syntax_error.clear();
  index.json.wrong_encoding.clear();
  index.json.rewrite = true;
  set.layout = Layout::indexed;
}

}  // namespace ckpt_doctor
