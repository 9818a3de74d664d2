#include "read/folder_reader.hpp"

#include <functional>

#include "analysis/loaders/name_tables.hpp"
#include "base/executor.hpp"
#include "base/limits.hpp"
#include "base/unicode.hpp"
#include "formats/identify.hpp"
#include "formats/readers.hpp"
#include "formats/safetensors/shard_index.hpp"
#include "formats/torch/state_dict.hpp"
#include "read/json_files.hpp"

namespace ckpt_doctor {
namespace {

// Whether the file turned out to be a pickle, or to be broken where a pickle is expected.
bool parse_other_pickle(WeightFile& file, std::string_view start, bool is_promised) {
  const Content content = identify(start);
  // A .distcp file is many archives in a row; those of the model are read through its .metadata.
  if (content == Content::safetensors || file.name.ends_with(".distcp")) return false;
  if (content == Content::other && !is_promised && !file.name.ends_with(".bin")) return false;
  const ParsingPermit permit;
  read_pickle_facts(file);
  if (file.defects.empty() || !file.pickle->globals.empty())
    return content != Content::other || is_promised || file.defects.empty();
  if (const auto stub = identify_stub(start, file.file->size(), false)) file.defects = {*stub};
  return is_promised;
}

RawFile read_raw(const WeightFile& opened) {
  RawFile raw;
  if (!opened.file) return {.defect = opened.defects.at(0)};
  const auto failure = defect_while([&] {
    (part_of(opened.name).value().part == Part::tokenizer ? limits::json_size : limits::config_size)
        .enforce(opened.file->size());
    raw.bytes = Bytes(opened.file->peek(0, opened.file->size()));
    if (parse_lfs_pointer(raw.bytes.view())) raw.defect = identify_stub(raw.bytes.view(), opened.file->size(), false);
    if (!raw.defect) parse_raw_part(opened.name, raw);
  });
  if (failure) raw.defect = failure;
  return raw;
}

}  // namespace

Listing listing_of(const Source& source, const std::string& folder) {
  std::vector<FolderEntry> entries = source.entries(folder);
  // Where the listing gives no types, they are asked for side by side. A failure shows again when the entry is used.
  std::vector<FolderEntry*> untyped;
  for (FolderEntry& entry : entries) {
    if (!entry.type) untyped.push_back(&entry);
  }
  parallel_for(Work::waiting, untyped.size(), [&](std::size_t i) {
    const FileStatus status = source.link_status(join_path(folder, untyped[i]->name));
    if (status.error == 0) untyped[i]->type = status.type;
  });
  return std::make_shared<const std::vector<FolderEntry>>(std::move(entries));
}

void FolderReader::note_defect(const std::string& name, Defect defect) {
  const std::lock_guard lock(mutex_);
  folder_.other_defects.insert({name.empty() ? "." : name, std::move(defect)});
}

FolderReader::FolderReader(const Source& source, Folder& folder, Listing own,
                           std::shared_ptr<TokenizerFiles> tokenizers)
    : source_(source), folder_(folder), tokenizers_(std::move(tokenizers)) {
  if (own) listings_[""] = std::move(own);
}

FolderReader::FolderReader(const Source& source, std::string path)
    : source_(source), unkept_{std::move(path)}, folder_(unkept_) {}

std::optional<FileType> FolderReader::listed_type(const std::string& name) {
  const std::lock_guard lock(mutex_);
  const auto listing = listings_.find(folder_in(name));
  if (listing == listings_.end()) return std::nullopt;
  const auto entry = std::ranges::lower_bound(*listing->second, base_name(name), natural_less, &FolderEntry::name);
  return entry != listing->second->end() && entry->name == base_name(name) ? entry->type : std::nullopt;
}

FileType FolderReader::type_or_throw(const std::string& name) {
  const auto listed = listed_type(name);
  return listed ? *listed : known_link_status(source_, join_path(folder_.path, name)).type;
}

FileType FolderReader::type_of(const std::string& name) {
  FileType type = FileType::inaccessible;
  if (auto defect = defect_while([&] { type = type_or_throw(name); })) note_defect(name, std::move(*defect));
  return type;
}

Strings FolderReader::list_or_throw(const std::string& subfolder) {
  if (const std::lock_guard lock(mutex_); listings_.contains(subfolder)) return names_of(*listings_.at(subfolder));
  const std::string path = join_path(folder_.path, subfolder);
  const FileType type = subfolder.empty() ? FileType::folder : type_or_throw(subfolder);
  if ((type == FileType::link ? known_status(source_, path).type : type) != FileType::folder) return {};
  const Listing listing = listing_of(source_, path);
  const std::lock_guard lock(mutex_);
  return names_of(*(listings_[subfolder] = listing));
}

void FolderReader::list_subfolders() {
  Strings subfolders;
  for (const std::string& name : folder_.entries) {
    if (!name.starts_with('.') && listed_type(name) == FileType::folder) subfolders.push_back(name);
  }
  parallel_for(Work::waiting, subfolders.size(), [&](std::size_t i) { try_to_list(subfolders[i]); });
}

Strings FolderReader::list(const std::string& subfolder) {
  Strings names;
  if (auto defect = defect_while([&] { names = list_or_throw(subfolder); })) note_defect(subfolder, std::move(*defect));
  return names;
}

std::optional<Strings> FolderReader::try_to_list(const std::string& subfolder) {
  std::optional<Strings> names;
  defect_while([&] { names = list_or_throw(subfolder); });
  return names;
}

// For a file that is not known to be a regular one, or that failed to open as one.
FileStatus FolderReader::open_with_care(const std::string& path, WeightFile& file) {
  FileType type = FileType::inaccessible;
  const auto failure = defect_while([&] { type = type_or_throw(file.name); });
  const FileStatus status = source_.status(path);
  if (failure) {
    file.defects.push_back(*failure);
  } else if (type == FileType::link && !status.exists()) {
    file.defects.push_back({Defect::Kind::unreadable, fmt::format("is a link to {}, which does not exist",
                                                                  source_.link_target(path).value_or("?"))});
    file.defects.back().help = "download the file again; copy a cache snapshot with cp -L";
  } else if (!status.exists()) {
    file.defects.push_back({Defect::Kind::absent, "is absent"});
  } else if (auto defect = defect_while([&] {
               file.file = status.type == FileType::regular ? source_.open_regular(path) : source_.open(path);
             })) {
    file.defects.push_back(std::move(*defect));
  }
  return status;
}

WeightFile FolderReader::open(const std::string& name) {
  WeightFile file;
  file.name = name;
  if (!stays_inside(name)) {
    file.defects.push_back({Defect::Kind::unreadable, "lies outside the folder, and is not read"});
    return file;
  }
  const std::string path = join_path(folder_.path, name);
  if (listed_type(name) == FileType::regular) defect_while([&] { file.file = source_.open_regular(path); });
  const FileStatus status = file.file ? file.file->status() : open_with_care(path, file);
  auto digest = file.file ? source_.digest_of(path) : std::nullopt;
  const std::lock_guard lock(mutex_);
  folder_.listing[name] = status;
  if (digest) folder_.digests[name] = std::move(*digest);
  return file;
}

WeightFile FolderReader::read_weights(const std::string& name) {
  WeightFile file = open(name);
  if (!file.file) return file;
  if (auto defect = defect_while([&] { parse_in_place(*file.file, [&] { read_weight_file(file); }); })) {
    file.tensors = {};
    file.defects = {std::move(*defect)};
  }
  return file;
}

std::optional<WeightFile> FolderReader::read_other_pickle(const std::string& name) {
  const bool is_promised = name_tables().pickle_files.match(name) ||
                           (name.ends_with(".bin") && name_tables().is_training_state(base_name(name)));
  WeightFile file = open(name);
  bool is_pickle = is_promised;
  std::string start;
  if (file.file) {
    const auto defect = defect_while([&] {
      start = file.file->peek(0, identifying_size);
      is_pickle = parse_other_pickle(file, start, is_promised);
    });
    if (defect) file.defects = {*defect};
  }
  // joblib can compress what it writes, and does so under the same names.
  const bool is_compressed = (name.ends_with(".pkl") || name.ends_with(".pickle")) && file.globals().empty() &&
                             (start.starts_with("\x1f\x8b\x08") || matches_glob("x[\x01^\x9c\xda]*", start));
  if (is_pickle && !is_compressed) return file;

  const bool is_binary = name.ends_with(".bin");
  if (is_binary || is_raw_part(name) || name_tables().unread_format(name)) {
    if (parse_lfs_pointer(start)) note_defect(name, identify_stub(start, file.file->size(), false).value());
    if (const Defect* defect = file.defect(Defect::Kind::unreadable)) note_defect(name, *defect);
  }
  const std::lock_guard lock(mutex_);
  if (const auto format = is_binary ? identify_other_tool(start) : std::nullopt) folder_.unread_files[name] = *format;
  if (is_compressed) folder_.unread_files[name] = "compressed pickles";
  if (is_raw_part(name)) folder_.raw_files.emplace(name, Lazy<RawFile>([file] { return read_raw(file); }));
  // Logs and the like may grow during a repair without putting it in doubt.
  folder_.listing.erase(name);
  folder_.digests.erase(name);
  return std::nullopt;
}

std::vector<WeightFile> FolderReader::read_other_pickles(const Strings& names) {
  std::vector<std::optional<WeightFile>> read(names.size());
  parallel_for(Work::waiting, names.size(), [&](std::size_t i) { read[i] = read_other_pickle(names[i]); });
  std::vector<WeightFile> pickles;
  for (auto& file : read) {
    if (file) pickles.push_back(std::move(*file));
  }
  return pickles;
}

Lazy<JsonFile> FolderReader::open_json(const std::string& name) {
  return Lazy<JsonFile>([opened = open(name), tokenizers = tokenizers_] {
    if (!is_streamed_part(opened.name)) return read_json(opened, limits::config_size, parse_json_part);
    return tokenizers ? tokenizers->read(opened) : TokenizerFiles().read(opened);
  });
}

Index FolderReader::read_index(const std::string& name) {
  Index index;
  JsonFile whole = read_json(open(name), limits::json_size, [&](JsonFile& json) {
    index.json = json;
    parse_shard_index(index);
    json = index.json;
  });
  if (whole.defect) index = {};
  index.json = std::move(whole);
  index.entries = entries_in_text(index);
  return index;
}

}  // namespace ckpt_doctor
