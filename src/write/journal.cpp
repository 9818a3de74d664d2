#include "write/journal.hpp"

#include <nlohmann/json.hpp>
#include <set>

#include "base/error.hpp"
#include "base/limits.hpp"
#include "base/reading.hpp"
#include "source/local_disk.hpp"

namespace ckpt_doctor {
namespace {

using Document = nlohmann::json;

constexpr int journal_version = 1;

// File names need not be UTF-8, and JSON must be, so the journal escapes them as URLs do.
std::string escape_name(std::string_view name) {
  return percent_encoded(name, [](char letter) { return static_cast<unsigned char>(letter) >= 0x7f || letter == '%'; });
}

std::string unescape_name(const std::string& escaped) {
  std::string name;
  for (std::size_t at = 0; at < escaped.size(); at += escaped[at] == '%' ? 3U : 1U) {
    name += escaped[at] == '%' ? static_cast<char>(std::stoi(escaped.substr(at + 1, 2), nullptr, 16)) : escaped[at];
  }
  if (!stays_inside(name)) fail("it names {}, which lies outside the folder", name);
  return name;
}

template <typename Integer>
Integer read_integer(const Document& object, const char* key) {
  if (!object.at(key).is_number_integer()) fail("its {} is not a whole number", key);
  return object.at(key).get<Integer>();
}

Document write_files(const std::vector<RecordedFile>& files) {
  Document list = Document::array();
  for (const RecordedFile& file : files) {
    list.push_back({{"name", escape_name(file.name)}, {"size", file.size}, {"modified_ns", file.modified_ns}});
    if (file.crc) list.back()["crc32"] = *file.crc;
  }
  return list;
}

std::vector<RecordedFile> read_files(const Document& list) {
  std::vector<RecordedFile> files;
  for (const Document& item : list) {
    RecordedFile& file = files.emplace_back(RecordedFile{unescape_name(item.at("name")),
                                                         read_integer<std::uint64_t>(item, "size"),
                                                         read_integer<std::int64_t>(item, "modified_ns"),
                                                         {}});
    if (item.contains("crc32")) file.crc = read_integer<std::uint32_t>(item, "crc32");
  }
  return files;
}

Document write_names(const Strings& names) { return transformed(names, escape_name); }

Strings read_names(const Document& list) { return transformed(list, unescape_name); }

void require_allowed_moves(const Journal& journal) {
  std::set<std::string_view> untouched;
  for (const RecordedFile& file : journal.untouched) untouched.insert(file.name);
  for (const auto* files : {&journal.removed, &journal.written}) {
    for (const RecordedFile& file : *files) {
      if (!is_movable_name(file.name)) fail("it moves the hidden file {}", file.name);
      if (untouched.contains(file.name)) fail("it both moves {} and leaves it untouched", file.name);
    }
  }
}

Document read_document(const std::string& path) {
  if (link_status_of(path).type != FileType::regular) fail("it is not a regular file");
  limits::config_size.enforce(link_status_of(path).size);
  return Document::parse(read_whole_file(local_disk(), path));
}

}  // namespace

std::string format_journal(const Journal& journal) {
  const Document document{{"version", journal_version},
                          {"removed", write_files(journal.removed)},
                          {"written", write_files(journal.written)},
                          {"untouched", write_files(journal.untouched)},
                          {"entries", write_names(journal.entries)},
                          {"only_copies", write_names(journal.only_copies)},
                          {"sources", write_names(journal.sources)},
                          {"link_targets", write_files(journal.link_targets)}};
  return document.dump(1) + "\n";
}

Journal read_journal(const std::string& path) {
  try {
    const Document document = read_document(path);
    if (read_integer<std::int64_t>(document, "version") != journal_version)
      fail("a later release of ckpt-doctor wrote it");
    Journal journal{read_files(document.at("removed")), read_files(document.at("written")),
                    read_files(document.at("untouched")), read_names(document.at("entries")),
                    read_names(document.at("only_copies"))};
    if (document.contains("sources")) journal.sources = read_names(document.at("sources"));
    if (document.contains("link_targets")) journal.link_targets = read_files(document.at("link_targets"));
    require_allowed_moves(journal);
    return journal;
  } catch (const std::exception& error) {
    fail("cannot use the journal {}: {}", path, std::string_view(error.what()).substr(0, 200));
  }
}

std::string format_owner(const Owner& owner) {
  return Document{{"host", escape_name(owner.host)},
                  {"process", owner.process},
                  {"folder_modified_ns", owner.folder_modified_ns}}
             .dump() +
         "\n";
}

std::optional<Owner> read_owner(const std::string& path) {
  try {
    const Document document = read_document(path);
    return Owner{unescape_name(document.at("host")), read_integer<std::int64_t>(document, "process"),
                 read_integer<std::int64_t>(document, "folder_modified_ns")};
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

}  // namespace ckpt_doctor
