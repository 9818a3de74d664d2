#include "scan/owners.hpp"

#include <map>
#include <nlohmann/json.hpp>

#include "analysis/architecture/audit.hpp"
#include "analysis/loaders/sentence_modules.hpp"
#include "formats/identify.hpp"
#include "formats/json/json.hpp"
#include "model/names.hpp"

namespace ckpt_doctor {
namespace {

// How another library's save is told.
struct Trademark {
  OtherLibrary owner;
  Globs weights;
  std::map<std::string, std::string> beside;  // one of these files is there, and its text matches the glob
  Globs tensors;                              // one of which the weights hold
  Globs classes;                              // or one of which they name, if they are more than a state dict
  Globs no_pickles;                           // how those of its files begin that are only named like pickles
  Globs siblings;                             // one of which is a key beside the weights, if any is given
  bool declares_no_format = false;            // in the header, where transformers always does
};

const std::vector<Trademark>& all_trademarks() {
  static const std::vector<Trademark> trademarks = [] {
    const Json& table = json::table("libraries.json");
    std::vector<Trademark> read;
    for (const Json& row : table.at("owners")) {
      const auto globs = [&](const char* pointer) { return Globs{json::find_strings(row, pointer)}; };
      read.push_back({{row.at("name"), {}, row.value("help", ""), row.value("builds_from_config", false)},
                      globs("/weights"),
                      row.value("beside", std::map<std::string, std::string>()),
                      globs("/tensors"),
                      globs("/classes"),
                      globs("/no_pickles"),
                      globs("/siblings"),
                      row.value("declares_no_format", false)});
    }
    return read;
  }();
  return trademarks;
}

bool holds_any(const WeightFile& file, const Globs& tensors) {
  return std::ranges::any_of(file.tensors, [&](const Tensor& tensor) { return tensors.match(tensor.name); });
}

// Whether the class in config.json has a place for every tensor, wrapped or not. Whatever it then lacks is lost.
bool suits_config(const Checkpoint& checkpoint, const WeightSet& set) {
  std::vector<std::string_view> names;
  for (const Tensor* tensor : set.tensors()) {
    std::string_view name = tensor->name;
    const std::string_view first = first_segment(name);
    if (contains(name_tables().certain_wrappers, first) || contains(name_tables().possible_wrappers, first))
      name.remove_prefix(std::min(name.size(), first.size() + 1));
    names.push_back(name);
  }
  architecture::StoredTensors stored(set.tensors(), std::move(names));
  const architecture::Audit audit = architecture::audit_nearest(checkpoint.config(), stored);
  return audit.undecided.empty() && audit.unexpected_count() == 0;
}

class OwnerFinder {
 public:
  OwnerFinder(Checkpoint& checkpoint, FolderReader& reader)
      : checkpoint_(checkpoint), reader_(reader), aside_(reader.source(), reader.folder().path) {}

  void find() {
    for (const Trademark& trademark : all_trademarks()) {
      if (try_out(trademark)) return;
    }
    if (const auto trademark = trademark_of_module()) try_out(*trademark);
  }

 private:
  bool try_out(const Trademark& trademark) {
    const auto is_there = [&](const auto& file) { return contains(checkpoint_.folder->entries, file.first); };
    if (!trademark.beside.empty() && std::ranges::none_of(trademark.beside, is_there)) return false;
    OtherLibrary owner = trademark.owner;
    bool is_shown = false;
    for (const WeightSet& set : checkpoint_.sets) {
      const auto is_its = [&](const WeightFile& file) { return trademark.weights.match(file.name); };
      if (set.files.empty() || !std::ranges::all_of(set.files, is_its)) {
        if (set.library != Library::none) return false;  // one of our own loaders takes the folder
        continue;
      }
      owner.files.push_back(set.name());
      is_shown = is_shown || std::ranges::any_of(set.files, [&](const auto& file) { return shows(trademark, file); });
    }
    for (const WeightFile& file : checkpoint_.folder->other_pickles) {
      if (!trademark.weights.match(file.name) || is_no_pickle(trademark, file)) continue;
      owner.files.push_back(file.name);
      // One that is damaged is reported whoever owns it.
      is_shown = is_shown || !file.defects.empty() || shows(trademark, aside_.read_weights(file.name));
    }
    if (!is_shown || (!owner.builds_from_config && is_of_transformers()) || !has_marker(trademark)) return false;
    reader_.folder().owner = std::move(owner);
    set_apart(trademark);
    return true;
  }

  static bool shows(const Trademark& trademark, const WeightFile& file) {
    if (trademark.declares_no_format && file.declares_format()) return false;
    const auto is_its_key = [&](const std::string& key) { return trademark.siblings.match(key); };
    if (!trademark.siblings.patterns.empty() &&
        !(file.pickle && std::ranges::any_of(file.pickle->siblings, is_its_key)))
      return false;
    return holds_any(file, trademark.tensors) ||
           std::ranges::any_of(file.globals(), [&](const PickleUse& use) { return trademark.classes.match(use.name); });
  }

  static bool is_no_pickle(const Trademark& trademark, const WeightFile& file) {
    return !trademark.no_pickles.patterns.empty() && trademark.weights.match(file.name) && file.globals().empty() &&
           trademark.no_pickles.match(first_bytes_of(file, identifying_size));
  }

  [[nodiscard]] bool is_of_transformers() const {
    // Only its save_pretrained writes these.
    const bool has_its_settings = checkpoint_.has(Part::generation) || checkpoint_.config().contains("auto_map");
    return std::ranges::any_of(checkpoint_.sets, [&](const WeightSet& set) {
      return set.library != Library::none && (has_its_settings || suits_config(checkpoint_, set));
    });
  }

  bool has_marker(const Trademark& trademark) {
    constexpr std::uint64_t most_read = 1 << 16;
    return trademark.beside.empty() || std::ranges::any_of(trademark.beside, [&](const auto& marker) {
             return contains(checkpoint_.folder->entries, marker.first) &&
                    (marker.second == "*" ||
                     matches_glob(marker.second, first_bytes_of(aside_.open(marker.first), most_read)));
           });
  }

  // Takes the files that are no state dicts, or no pickles at all, from the rules that would judge them as such.
  void set_apart(const Trademark& trademark) {
    std::erase_if(reader_.folder().other_pickles,
                  [&](const WeightFile& file) { return is_no_pickle(trademark, file); });
    if (trademark.classes.patterns.empty()) return;
    const auto is_its = [&](const WeightSet& set) { return set.library != Library::none; };
    for (const WeightSet& set : checkpoint_.sets) {
      if (is_its(set)) reader_.folder().other_pickles.push_back(set.files.at(0));
    }
    std::erase_if(checkpoint_.sets, is_its);
  }

  // The module of sentence-transformers that this folder's list, or the one above it, places here.
  std::optional<SentenceModule> module_here() {
    for (SentenceModule& module : listed_modules(checkpoint_)) {
      if (module.path.empty()) return std::move(module);
    }
    Checkpoint above;
    FolderReader reader(reader_.source(), parent_of(checkpoint_.folder->resolved_path));
    for (const std::string_view name : {module_list_name, router_config_name}) {
      if (reader_.source().status(join_path(reader.folder().path, name)).exists())
        above.json_files.emplace(name, reader.open_json(std::string(name)));
    }
    for (SentenceModule& module : all_modules(above)) {
      if (module.path == base_name(checkpoint_.folder->resolved_path)) return std::move(module);
    }
    return std::nullopt;
  }

  std::optional<Trademark> trademark_of_module() {
    if (checkpoint_.candidates(Library::transformers).empty() || checkpoint_.describes(Library::transformers))
      return std::nullopt;
    const auto module = module_here();
    // The rules know a dense layer.
    if (!module || module->wraps_transformers() || module->type.ends_with(".Dense")) return std::nullopt;
    const ModuleNeeds* needs = module->needs();
    Trademark trademark;
    trademark.owner.name = "sentence-transformers";
    trademark.owner.is_for_component = !module->path.empty();
    trademark.weights = {{"model.safetensors", "pytorch_model.bin"}};
    trademark.tensors = needs != nullptr && !needs->tensors.patterns.empty() ? needs->tensors : Globs{{"*"}};
    return trademark;
  }

  Checkpoint& checkpoint_;
  FolderReader& reader_;
  FolderReader aside_;  // for what is read only to tell the owner
};

}  // namespace

void note_owner(Checkpoint& checkpoint, FolderReader& reader) { OwnerFinder(checkpoint, reader).find(); }

}  // namespace ckpt_doctor
