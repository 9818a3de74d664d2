#include "api/places.hpp"

#include "base/error.hpp"
#include "base/path.hpp"
#include "base/wording.hpp"
#include "source/hub/cache.hpp"
#include "source/hub/source.hpp"

namespace ckpt_doctor {
namespace {

Place place_on_hub(const HubAddress& address) {
  const auto hub = std::make_shared<const HubSource>(address, HubSource::Use::reading);
  if (!hub->status(address.text()).exists()) fail("{}: the repository has no such file or folder", address.text());
  return {address.text(), hub.get(), hub, address, "", fmt::format("Read from the Hub at commit {}.", hub->commit())};
}

// A relative path with one slash looks like an id too, so a folder of the owner's name makes it a path.
std::optional<Place> place_in_cache(const std::string& text) {
  const std::size_t at = text.find('@');
  const std::string id = text.substr(0, at);
  if (!is_repository_id(id)) return std::nullopt;
  if (auto snapshot = cached_snapshot(id, at == std::string::npos ? "main" : text.substr(at + 1)))
    return Place{.path = std::move(*snapshot),
                 .remark = fmt::format("This is the cached copy of {}; the Hub was not asked.", text)};
  if (has(id, "/") && !local_disk().status(parent_of(id)).exists()) {
    fail(
        "{}: there is no such path, and no such model in the Hugging Face cache; for the one on the Hub, write hf://{}",
        text, text);
  }
  return std::nullopt;
}

}  // namespace

std::string Place::before_upload(const std::string& below) const {
  return path_below(uploaded, relative_path(path, below).value_or(""));
}

std::string without_trailing_slashes(std::string path) {
  if (path.empty()) fail("an empty PATH was given; is a variable unset?");
  while (path.size() > 1 && path.ends_with('/')) path.pop_back();
  return path;
}

Place place_of(const Source& source, const std::string& given) {
  Place place{without_trailing_slashes(given), &source};
  if (place.is_local() && is_address(given)) return place_on_hub(parse_hub_address(given));
  // A link to nothing is there, and gets a finding.
  const FileStatus status = source.status(place.path);
  if (status.type != FileType::inaccessible && (status.exists() || source.link_status(place.path).exists()))
    return place;
  if (auto cached = place.is_local() && !status.exists() ? place_in_cache(place.path) : std::nullopt) return *cached;
  fail("{}: {}", place.path, system_message(status.error));
}

std::vector<Place> places_of(const Subject& subject) {
  return transformed(subject.paths, [&](const std::string& given) { return place_of(*subject.source, given); });
}

void refuse_address(const std::string& given, std::string_view needs, std::string_view command,
                    std::string_view flags) {
  if (!is_address(given)) return;
  const HubAddress address = parse_hub_address(given);
  fail("{} needs the files of {} on this machine; run: {} && ckpt-doctor {} {}{}", needs, address.text(),
       address.download_command(), command, shell_path(after_download(address, address.text())), flags);
}

std::string after_download(const HubAddress& address, const std::string& path) {
  return join_path(address.download_folder(), relative_path(address.root(), path).value_or(""));
}

}  // namespace ckpt_doctor
