#include "write/plan.hpp"

#include <set>

#include "analysis/loaders/loaders.hpp"
#include "engine/edits.hpp"
#include "formats/safetensors/safetensors.hpp"
#include "formats/safetensors/shard_index.hpp"
#include "model/file_names.hpp"
#include "source/local_disk.hpp"
#include "values/crc_check.hpp"
#include "write/accounting.hpp"
#include "write/model_files.hpp"
#include "write/writer.hpp"

namespace ckpt_doctor {
namespace {

// A loader must fail while files are being moved, not find a mixture. It fails without its config, and on an index
// that lacks a shard, so configs leave first and arrive last, and an index leaves after its shards and arrives before
// them. Sets that hide behind others leave before those, so that they are never uncovered.
int leaving_rank(const std::string& name) {
  const auto parsed = parse_weight_name(name);
  if (!parsed) return name.ends_with(".json") ? 0 : 1;
  const bool is_single = !parsed->is_index && parsed->shard_count == 0;
  const int place = parsed->library == Library::diffusers ? (parsed->is_index ? 2 : 1 - int{is_single})
                                                          : int{parsed->is_index} + 2 * int{is_single};
  return (parsed->format == Format::pickle ? 2 : 5) + place;
}

int arriving_rank(const std::string& name) {
  if (!name.ends_with(".json")) return 1;
  return has(name, ".index") ? 0 : 2;
}

class Planner {
 public:
  Planner(Draft& draft, const Settings& settings)
      : checkpoint_(draft.checkpoint), pending_(draft.pending), writes_elsewhere_(settings.writes_elsewhere) {
    plan_.left_behind = find_left_behind(draft);
    plan_.predictions = {predict(draft, settings)};
    // A lone file that a library has adopted becomes a folder.
    const auto is_adopted = [](const WeightSet& set) { return set.library != Library::none && set.is_converted; };
    if (!writes_elsewhere_ || std::ranges::none_of(checkpoint_.sets, is_adopted))
      plan_.predictions[0].lone_file = checkpoint_.folder->lone_file;
  }

  Plan make() {
    removed_.insert(pending_.removed.begin(), pending_.removed.end());
    for (WeightSet& set : checkpoint_.sets) {
      if (set.layout != Layout::distributed) add_set(set);
    }
    for (const WeightFile& file : pending_.read_pickles) {
      if (file.pickle && file.pickle->own_bytes) plan_.sources_with_crc.push_back(file.pickle->own_bytes);
    }
    for (const WeightSet& set : checkpoint_.self_contained) add_self_contained(set);
    for (const auto& [name, file] : checkpoint_.json_files) {
      if (file->rewrite) add_json(*file, std::string(file->text->view()));
    }
    for (auto& [name, text] : pending_.created)
      plan_.outputs.push_back({name, std::move(text), {}, access_for(nullptr)});
    for (const Output& output : plan_.outputs) {
      if (!writes_elsewhere_ && !removed_.contains(output.name) &&
          link_status_of(join_path(checkpoint_.folder->path, output.name)).exists()) {
        fail("{}: the repair would write {}, but a file of that name is in the way", checkpoint_.path(), output.name);
      }
    }
    plan_.removed.assign(removed_.begin(), removed_.end());
    std::ranges::stable_sort(plan_.removed, {}, leaving_rank);
    std::ranges::stable_sort(plan_.outputs, {}, [](const Output& output) { return arriving_rank(output.name); });
    plan_.folder = checkpoint_.folder->path;
    plan_.sources = {checkpoint_.folder};
    for (const auto& [name, lender] : pending_.borrowed) note_borrowed(name, *lender);
    // The draft lists the files that it adds, and the folder does not have them yet.
    for (const auto& [name, text] : pending_.created) {
      if (!removed_.contains(name)) std::erase(plan_.sources[0].edit().entries, name);
    }
    plan_.only_copies = pending_.only_copies;
    for (const LeftBehind& left : plan_.left_behind) {
      if (!contains(plan_.only_copies, left.file)) plan_.only_copies.push_back(left.file);
    }
    std::erase_if(plan_.only_copies, [&](const std::string& name) { return !removed_.contains(name); });
    return std::move(plan_);
  }

 private:
  // A file that has no source is like the others of its folder.
  [[nodiscard]] std::optional<Access> access_for(const FilePtr& source) const {
    if (source) return access_of(source->path());
    for (const auto& [name, status] : checkpoint_.folder->listing) {
      if (status.type == FileType::regular) return access_of(join_path(checkpoint_.folder->path, name));
    }
    return std::nullopt;
  }

  void note_borrowed(const std::string& name, const Folder& lender) {
    std::erase(plan_.sources[0].edit().entries, name);
    const std::string path = join_path(lender.path, name);
    if (link_status_of(path).type == FileType::link && !relative_path(lender.resolved_path, resolved_path(path)) &&
        !may_follow_link(path, FileRole::setting))
      refuse_link(path);
  }

  void add_set(WeightSet& set) {
    for (const WeightFile& file : set.files) {
      if (!file.rewrite || !file.file) continue;
      removed_.insert(file.name);
      if (file.pickle && file.pickle->own_bytes) plan_.sources_with_crc.push_back(file.pickle->own_bytes);
    }
    const auto is_emptied = [](const WeightFile& file) { return file.rewrite && file.tensors.empty(); };
    const bool lost_a_shard = set.files.size() > 1 && std::erase_if(set.files, is_emptied) > 0;
    if (set.is_converted || lost_a_shard) name_afresh(set);

    // A wrong total_size is no reason for a repair, but the model's index is left exact by one.
    const bool is_inexact = set.index && set.index->total_size != set.byte_size() && set.is_intact() &&
                            primary_set(checkpoint_, set.library) == &set;
    if (set.index && (set.index->json.rewrite || set.is_converted || lost_a_shard || is_inexact)) {
      // An index that only needed another encoding may be beside a broken set, and must keep saying what is lost.
      if (set.is_intact()) reindex(set);
      add_json(set.index->json,
               set.is_intact() ? format_shard_index(*set.index) : std::string(set.index->json.text->view()));
    }
    for (WeightFile& file : set.files) {
      if (file.rewrite) add_weights(file);
    }
  }

  void add_self_contained(const WeightSet& set) {
    for (const WeightFile& file : set.files) {
      if (!file.rewrite) continue;
      removed_.insert(file.name);
      plan_.outputs.push_back(copy_of(file.name, file.file, file.header->values_start));
      plan_.outputs.back().text = file.header->bytes(*file.file);
    }
  }

  // Gives the files the safetensors names, numbered without a gap.
  void name_afresh(WeightSet& set) {
    if (set.library == Library::none) {
      std::string& name = set.files.at(0).name;
      name = writes_elsewhere_ ? format_weight_name({checkpoint_.folder->lone_library})
                               : name.substr(0, name.rfind('.')) + ".safetensors";
      if (!checkpoint_.folder->lone_file.empty()) plan_.predictions[0].lone_file = name;
      return;
    }
    if (set.is_configured) return;  // config.json holds the name
    WeightName name{set.library, Format::safetensors, set.variant};
    name.shard_count = set.index ? set.files.size() : 0;
    for (WeightFile& file : set.files) {
      if (file.file) removed_.insert(file.name);
      ++name.shard;
      file.name = format_weight_name(name);
      mark_rewritten(file);
    }
    if (!set.index) return;
    if (set.index->json.file) removed_.insert(set.index->json.name);
    name.is_index = true;
    set.index->json.name = format_weight_name(name);
  }

  void add_json(const JsonFile& file, std::string text) {
    if (checkpoint_.folder->listing.contains(file.name)) removed_.insert(file.name);
    plan_.outputs.push_back({file.name, std::move(text), {}, access_for(file.file)});
  }

  void add_weights(WeightFile& file) {
    safetensors::sort_for_writing(file.tensors.edit());
    for (StoragePtr& storage : storages_with_crc(pointers_to(file.tensors))) {
      if (listed_storages_.insert(storage.get()).second) plan_.sources_with_crc.push_back(std::move(storage));
    }
    std::string header = safetensors::format_header(file.tensors, file.metadata.value_or(Metadata{}));
    if (header.size() > safetensors::largest_header)
      fail("{}: the header of {} would be too large to load", checkpoint_.path(), file.name);
    // Consolidated weights are as private as the rank files.
    FilePtr source = file.file;
    if (!source && !file.tensors.empty())
      for_each_storage(file.tensors[0], [&](const StoragePtr& storage) { source = storage->file; });
    plan_.outputs.push_back({file.name, std::move(header), std::move(file.tensors.edit()), access_for(source)});
  }

  Checkpoint& checkpoint_;
  PendingChanges& pending_;
  bool writes_elsewhere_;
  Plan plan_;
  std::set<std::string> removed_;
  std::set<const Storage*> listed_storages_;
};

}  // namespace

std::uint64_t Output::size() const {
  std::uint64_t total = text.size();
  for (const Tensor& tensor : tensors) total += tensor.byte_size();
  return total;
}

std::uint64_t Plan::size() const {
  std::uint64_t total = 0;
  for (const Output& output : outputs) total += output.size();
  return total;
}

Changes Plan::changes() const {
  Changes all = net_changes(transformed(outputs, &Output::name), removed);
  all.left_behind = left_behind;
  return all;
}

Plan make_plan(Draft draft, const Settings& settings) {
  draft.checkpoint.folder.edit().backups = {};
  return Planner(draft, settings).make();
}

Changes net_changes(Strings written, Strings removed) {
  std::ranges::sort(written);
  std::ranges::sort(removed);
  std::erase_if(removed, [&](const std::string& name) { return std::ranges::binary_search(written, name); });
  return {std::move(written), std::move(removed)};
}

}  // namespace ckpt_doctor
