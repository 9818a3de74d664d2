#include "source/hub/address.hpp"

#include <charconv>
#include <span>

#include "base/error.hpp"
#include "base/path.hpp"
#include "base/text.hpp"
#include "base/wording.hpp"
#include "source/local_disk.hpp"

namespace ckpt_doctor {
namespace {

using Segments = std::span<const std::string_view>;

bool is_reserved_in_url(char letter) {
  return std::isalnum(static_cast<unsigned char>(letter)) == 0 && !has("-._~", {&letter, 1});
}

std::string percent_decoded(std::string_view text) {
  std::string plain;
  while (!text.empty()) {
    unsigned char byte = 0;
    const bool is_escape = text.size() >= 3 && text[0] == '%' &&
                           std::from_chars(text.data() + 1, text.data() + 3, byte, 16).ptr == text.data() + 3;
    plain += is_escape ? static_cast<char>(byte) : text[0];
    text.remove_prefix(is_escape ? 3 : 1);
  }
  return plain;
}

// A revision ends at the next slash, but for those of pull requests and conversions.
std::string take_revision(std::string_view first, Segments& rest) {
  if (first != "refs" || rest.size() < 2 || !is_one_of(rest[0], {"pr", "convert"})) return percent_decoded(first);
  std::string revision = fmt::format("refs/{}/{}", rest[0], rest[1]);
  rest = rest.subspan(2);
  return revision;
}

// What follows the host, without the query: that may hold a signature, which no message must repeat.
std::string_view web_path(std::string_view text) {
  text = text.substr(0, text.find_first_of("?#"));
  text.remove_prefix(text.find("://") + 3);
  const std::string_view host = text.substr(0, text.find('/'));
  if (!is_one_of(lower_case(host), {"huggingface.co", "www.huggingface.co", "hf.co"}))
    fail("only addresses on huggingface.co can be checked; for a mirror, set HF_ENDPOINT and use hf://OWNER/NAME");
  return text.substr(std::min(host.size() + 1, text.size()));
}

}  // namespace

std::string HubAddress::root() const {
  if (revision.empty()) return "hf://" + id;
  const bool keeps_slashes = matches_glob("refs/pr/#", revision);
  return fmt::format("hf://{}@{}", id, keeps_slashes ? revision : url_segment(revision));
}

std::string HubAddress::text() const { return join_path(root(), path); }

std::string HubAddress::download_folder() const {
  std::string folder(base_name(id));
  for (int number = 2; link_status_of(folder).error == 0; ++number)
    folder = fmt::format("{}-{}", base_name(id), number);
  return folder;
}

std::string HubAddress::download_command() const {
  return fmt::format("hf download {}{} --local-dir {}", id,
                     revision.empty() ? "" : " --revision=" + shell_quote(revision), download_folder());
}

bool is_address(std::string_view text) {
  return text.starts_with("hf://") || text.starts_with("https://") || text.starts_with("http://");
}

HubAddress parse_hub_address(std::string_view text) {
  const bool is_web = !text.starts_with("hf://");
  std::string_view rest = is_web ? web_path(text) : text.substr(std::string_view("hf://").size());
  const std::string shown = fmt::format("{}{}", is_web ? "https://huggingface.co/" : "hf://", rest);
  while (rest.ends_with('/')) rest.remove_suffix(1);
  const std::vector<std::string_view> all = split(rest, '/');
  Segments segments = all;
  if (!all.empty() && is_one_of(all[0], {"datasets", "spaces", "kernels", "buckets", "collections"}))
    fail("{}: only the repositories of models can be checked", shown);
  if (all.size() > 2 && all[0] == "models") segments = segments.subspan(1);
  if (segments.size() < 2) fail("{}: expected hf://OWNER/NAME[@REVISION][/PATH]", shown);

  const std::size_t at = is_web ? std::string_view::npos : segments[1].find('@');
  HubAddress address{fmt::format("{}/{}", segments[0], segments[1].substr(0, at))};
  if (!is_repository_id(address.id)) fail("{}: {} is not the id of a repository", shown, address.id);
  std::optional<std::string_view> revision;
  if (at != std::string_view::npos) revision = segments[1].substr(at + 1);
  segments = segments.subspan(2);
  if (is_web && !segments.empty()) {
    if (segments.size() < 2 || !is_one_of(segments[0], {"tree", "blob", "resolve"}))
      fail("{}: expected the address of a model, or of a folder or a file in it", shown);
    revision = segments[1];
    segments = segments.subspan(2);
  }
  if (revision) address.revision = take_revision(*revision, segments);
  if (revision && !stays_inside(address.revision)) fail("{}: that is not the name of a revision", shown);
  address.path = join({segments.begin(), segments.end()}, "/");
  if (is_web) address.path = percent_decoded(address.path);
  if (!address.path.empty() && !stays_inside(address.path)) fail("{}: the path leaves the repository", shown);
  return address;
}

bool is_repository_id(std::string_view text) {
  constexpr std::size_t longest_name = 96;
  const auto is_name = [](std::string_view name) {
    const auto is_allowed = [](unsigned char letter) {
      return letter < 128 && (std::isalnum(letter) != 0 || letter == '_' || letter == '-' || letter == '.');
    };
    return !name.empty() && name.size() <= longest_name && std::ranges::all_of(name, is_allowed) &&
           !has("-.", name.substr(0, 1)) && !has("-.", name.substr(name.size() - 1)) && !has(name, "--") &&
           !has(name, "..");
  };
  const auto names = split(text, '/');
  return names.size() <= 2 && std::ranges::all_of(names, is_name) && !text.ends_with(".git");
}

std::string url_segment(std::string_view text) { return percent_encoded(text, is_reserved_in_url); }

std::string url_path(std::string_view text) {
  return percent_encoded(text, [](char letter) { return letter != '/' && is_reserved_in_url(letter); });
}

}  // namespace ckpt_doctor
