#include "model/file_names.hpp"

#include <nlohmann/json.hpp>

#include "base/embedded.hpp"
#include "base/limits.hpp"

namespace ckpt_doctor {
namespace {

struct FormatInfo {
  std::string extension;
  Strings names;
};

// Each list is in the order of its enum.
struct FileTable {
  std::vector<LibraryInfo> libraries;
  std::vector<FormatInfo> formats;
  std::vector<std::pair<std::string, PartFile>> parts;
};

FileTable read_file_table() {
  const auto all = nlohmann::json::parse(embedded::table("files.json"));
  FileTable table;
  for (const char* id : {"transformers", "peft", "diffusers", "mistral"}) {
    const auto& row = all.at("libraries").at(id);
    table.libraries.push_back({id, row.at("name"), row.at("config"), row.at("config_keys").get<Strings>(), {}});
  }
  for (const auto& row : all.at("formats")) {
    table.formats.push_back({row.at("extension"), row.at("names").get<Strings>()});
    for (LibraryInfo& library : table.libraries)
      library.stems.push_back(
          all.at("libraries").at(library.id).at("stems").value(row.at("id").get<std::string>(), ""));
  }
  constexpr std::array parts{"config",     "quantization", "pipeline", "tokenizer", "chat_template",
                             "generation", "processor",    "code",     "card"};
  constexpr std::array readings{"parsed", "streamed", "raw"};
  for (std::size_t part = 0; part < parts.size(); ++part) {
    for (std::size_t reading = 0; reading < readings.size(); ++reading) {
      for (const std::string& name : all.at("parts").at(parts.at(part)).value(readings.at(reading), Strings()))
        table.parts.emplace_back(name, PartFile{static_cast<Part>(part), static_cast<PartFile::Reading>(reading)});
    }
  }
  return table;
}

const FileTable& file_table() {
  static const FileTable table = read_file_table();
  return table;
}

bool strip_suffix(std::string_view& text, std::string_view suffix) {
  if (!text.ends_with(suffix)) return false;
  text.remove_suffix(suffix.size());
  return true;
}

// What stands between the stem and the extension: "", ".fp16", "-00001-of-00003" or ".fp16-00001-of-00003".
std::optional<WeightName> parse_middle(std::string_view middle, WeightName name) {
  const auto parts = split(middle, '-');
  if (parts.size() >= 4 && parts[parts.size() - 2] == "of") {
    const auto shard = parse_number(parts[parts.size() - 3]);
    const auto count = parse_number(parts.back());
    if (!shard || !count || *count == 0 || *count > limits::shard_count.most) return std::nullopt;
    name.shard = *shard;
    name.shard_count = *count;
    middle.remove_suffix(parts[parts.size() - 3].size() + parts.back().size() + std::string_view("--of-").size());
  }
  if (middle.empty()) return name;
  if (!middle.starts_with('.') || middle.size() == 1) return std::nullopt;
  name.variant = middle.substr(1);
  return name;
}

// What follows the stem in an index's name. The variant stands after ".index", or in older diffusers before it.
std::optional<WeightName> parse_index(std::string_view rest, std::string_view extension, WeightName name) {
  if (!rest.starts_with(extension)) return std::nullopt;
  rest.remove_prefix(extension.size());
  name.is_index = true;
  if (rest.starts_with(".index")) return parse_middle(rest.substr(std::string_view(".index").size()), name);
  return strip_suffix(rest, ".index") ? parse_middle(rest, name) : std::nullopt;
}

}  // namespace

const LibraryInfo& info(Library library) { return file_table().libraries.at(static_cast<std::size_t>(library)); }

const std::string& extension_of(Format format) {
  return file_table().formats.at(static_cast<std::size_t>(format)).extension;
}

std::optional<Format> format_of_name(std::string_view name) {
  for (std::size_t format = 0; format < file_table().formats.size(); ++format) {
    for (const std::string& glob : file_table().formats[format].names) {
      if (matches_glob(glob, name)) return static_cast<Format>(format);
    }
  }
  return std::nullopt;
}

std::optional<PartFile> part_of(std::string_view name) {
  for (const auto& [glob, file] : file_table().parts) {
    if (matches_glob(glob, name)) return file;
  }
  return std::nullopt;
}

bool is_file_of(Part part, std::string_view name) {
  const auto file = part_of(name);
  return file && file->part == part;
}

bool is_raw_part(std::string_view name) {
  const auto file = part_of(name);
  return file && file->reading == PartFile::Reading::raw;
}

bool is_streamed_part(std::string_view name) {
  const auto file = part_of(name);
  return file && file->reading == PartFile::Reading::streamed;
}

std::optional<WeightName> parse_weight_name(std::string_view name) {
  for (std::size_t library = 0; library < file_table().libraries.size(); ++library) {
    for (std::size_t format = 0; format < file_table().formats.size(); ++format) {
      const std::string& stem = file_table().libraries[library].stems[format];
      if (stem.empty() || !name.starts_with(stem)) continue;
      std::string_view rest = name.substr(stem.size());
      const WeightName parsed{static_cast<Library>(library), static_cast<Format>(format)};
      if (strip_suffix(rest, extension_of(parsed.format))) return parse_middle(rest, parsed);
      if (!strip_suffix(rest, ".json")) continue;
      if (auto index = parse_index(rest, extension_of(parsed.format), parsed)) return index;
    }
  }
  return std::nullopt;
}

std::string SplitName::name_of(std::uint64_t part) const {
  return fmt::format("{}-{:05}-of-{:05}.gguf", stem, part, count);
}

std::optional<SplitName> parse_split_name(std::string_view name) {
  constexpr std::string_view ending = "-00001-of-00002.gguf";
  if (name.size() <= ending.size()) return std::nullopt;
  const std::size_t stem = name.size() - ending.size();
  const SplitName split{std::string(name.substr(0, stem)), parse_number(name.substr(stem + 1, 5)).value_or(0),
                        parse_number(name.substr(stem + 10, 5)).value_or(0)};
  return split.number > 0 && split.number <= split.count && split.name_of(split.number) == name ? std::optional(split)
                                                                                                : std::nullopt;
}

std::string format_weight_name(const WeightName& name) {
  const Library library = name.library == Library::none ? Library::transformers : name.library;
  const std::string& stem = info(library).stems.at(static_cast<std::size_t>(name.format));
  const std::string variant = name.variant.empty() ? "" : "." + name.variant;
  if (name.is_index) return fmt::format("{}{}.index{}.json", stem, extension_of(name.format), variant);
  const std::string shard = name.shard_count == 0 ? "" : fmt::format("-{:05}-of-{:05}", name.shard, name.shard_count);
  return fmt::format("{}{}{}{}", stem, variant, shard, extension_of(name.format));
}

}  // namespace ckpt_doctor
