#include "analysis/loaders/loaders.hpp"

#include <nlohmann/json.hpp>

#include "analysis/loaders/target_table.hpp"
#include "formats/json/json.hpp"

namespace ckpt_doctor {
namespace {

bool is_of_kind(const WeightSet& set, std::string_view kind) {
  if (kind == "configured") return set.is_configured;
  if (!set.variant.empty() || set.layout == Layout::distributed) return false;
  const Layout layout = kind.ends_with("-index") ? Layout::indexed : Layout::single;
  return kind.starts_with("pickle") == (set.final_format() == Format::pickle) &&
         set.layout == (kind.ends_with("-shards") ? Layout::loose_shards : layout);
}

Loader read_loader(const Json& entry) {
  Loader loader;
  loader.id = entry.at("id");
  loader.name = entry.at("name");
  loader.has_table = entry.value("has_table", false);
  loader.version =
      loader.has_table ? std::string(target_record(loader, "version").at(0)[0]) : entry.value("version", "");
  for (const architecture::Row& row : loader.has_table ? target_record(loader, "test-text") : architecture::Record())
    loader.test_text = Json::parse(row[0]);
  loader.is_default = json::find_flag(entry, "/default").value_or(false);
  for (const std::string& id : json::find_strings(entry, "/libraries")) {
    loader.libraries.push_back(
        *std::ranges::find_if(all_libraries, [&](Library library) { return info(library).id == id; }));
  }
  loader.transformers_major = json::find_unsigned(entry, "/transformers_major").value_or(0);
  loader.reads_gguf = entry.value("reads_gguf", false);
  loader.reads_adapters = loader.transformers_major > 0 || entry.value("reads_adapters", false);
  loader.reads = json::find_strings(entry, "/reads");
  loader.unpickler = entry.at("unpickler");
  loader.refuses = json::find_strings(entry, "/refuses");
  loader.safetensors_glob = json::find_string(entry, "/globs/safetensors").value_or("");
  loader.pickle_glob = json::find_string(entry, "/globs/pickle").value_or("");
  loader.skipped_files = json::find_strings(entry, "/globs/except");
  return loader;
}

}  // namespace

const WeightSet* Loader::pick(const Checkpoint& checkpoint) const {
  for (const Library library : libraries) {
    for (const std::string& kind : reads) {
      for (const WeightSet& set : checkpoint.sets) {
        if (set.library == library && is_of_kind(set, kind)) return &set;
      }
    }
  }
  return nullptr;
}

bool Loader::globs(std::string_view file, Format format) const {
  // Python's glob passes over hidden files.
  return !file.starts_with('.') && !contains(skipped_files, file) &&
         matches_glob(format == Format::safetensors ? safetensors_glob : pickle_glob, file);
}

const std::vector<Loader>& all_loaders() {
  static const std::vector<Loader> loaders = [] {
    std::vector<Loader> read;
    for (const Json& entry : json::table("loaders.json")) read.push_back(read_loader(entry));
    return read;
  }();
  return loaders;
}

const WeightSet* primary_set(const Checkpoint& checkpoint, Library library) {
  if (library == Library::none && checkpoint.folder->lone_file.empty()) return nullptr;
  for (const Loader& loader : all_loaders()) {
    if (!loader.is_default || !contains(loader.libraries, library)) continue;
    if (const WeightSet* set = loader.pick(checkpoint)) return set;
  }
  // The scan lists a library's sets with the default names first, and safetensors before pickles.
  for (const WeightSet& set : checkpoint.sets) {
    if (set.library != library || set.layout == Layout::distributed) continue;
    if (set.layout != Layout::loose_shards) return &set;
    if (set.variant.empty()) break;
  }
  return nullptr;
}

std::string class_named_in(const Json& config) { return json::find_string(config, "/architectures/0").value_or(""); }

std::string type_named_in(const Json& config, const std::string& part) {
  return json::find_string(config, part + "/model_type").value_or("");
}

bool is_dense_module(const Json& config) {
  return config.contains("in_features") && config.contains("out_features") && config.contains("activation_function");
}

bool is_timm_model(const Json& config) { return config.contains("architecture") && config.contains("pretrained_cfg"); }

}  // namespace ckpt_doctor
