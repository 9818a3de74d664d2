#include "source/hub/listing.hpp"

#include <nlohmann/json.hpp>

#include "base/checksum.hpp"
#include "base/error.hpp"
#include "base/limits.hpp"
#include "base/path.hpp"
#include "formats/json/json.hpp"

namespace ckpt_doctor {
namespace {

// Enters a path in its folder, and that in the one above.
void enter_path(std::map<std::string, Strings>& folders, std::string_view path) {
  const std::string above = folder_in(path);
  if (!folders.contains(above)) enter_path(folders, above);
  folders[above].emplace_back(base_name(path));
}

}  // namespace

void HubListing::add_page(std::string text) {
  const JsonFile page = json::parsed(std::move(text));
  if (!page.parses() || !page.value->is_array()) malformed("is not a JSON list");
  for (const Json& item : *page.value) {
    const std::string path = json::find_string(item, "/path").value_or("");
    limits::name_size.enforce(path.size());
    limits::folder_depth.enforce(static_cast<std::uint64_t>(std::ranges::count(path, '/')));
    if (!stays_inside(path)) malformed("names a file outside the repository");
    if (json::find_string(item, "/type") != "file") continue;
    const auto size = json::find_unsigned(item, "/size");
    if (!size || *size > INT64_MAX) malformed("gives no size for {}", path);
    // Beside a file in LFS, `oid` is the hash of its pointer.
    const std::string hash = json::find_string(item, item.contains("lfs") ? "/lfs/oid" : "/oid").value_or("");
    if (!files.try_emplace(path, Entry{*size, is_hash(hash) ? hash : ""}).second) malformed("names {} twice", path);
    enter_path(folders, path);
    limits::hub_entries.enforce(files.size() + folders.size());
  }
}

std::string commit_in(std::string answer) {
  const JsonFile model = json::parsed(std::move(answer));
  std::string commit = model.parses() ? json::find_string(*model.value, "/sha").value_or("") : "";
  if (!is_hash(commit)) malformed("names no commit");
  return commit;
}

std::string next_page_in(std::string_view header) {
  for (const std::string_view link : split(header, '<')) {
    const std::size_t end = link.find('>');
    if (end != std::string_view::npos && (has(link.substr(end), "rel=\"next\"") || has(link.substr(end), "rel=next")))
      return std::string(link.substr(0, end));
  }
  return "";
}

}  // namespace ckpt_doctor
