#include "source/hub/source.hpp"

#include <cerrno>

#include "base/checksum.hpp"
#include "base/error.hpp"
#include "base/limits.hpp"
#include "base/path.hpp"
#include "source/hub/account.hpp"

namespace ckpt_doctor {

HubSource::HubSource(const HubAddress& address, Use use) : root_(address.root()) {
  try {
    connect(address);
  } catch (const HubError& error) {
    const bool is_new_branch = error.kind() == HubError::Kind::no_revision && !address.revision.empty() &&
                               !address.revision.starts_with("refs/") && !is_hash(address.revision);
    if (use != Use::uploading || !commit_.empty() || (!is_new_branch && error.kind() != HubError::Kind::no_repository))
      throw;
    if (is_new_branch) {
      connect({address.id});
    } else {
      require_truly_absent(address);
    }
  }
  for (auto& [folder, names] : listing_.folders) std::ranges::sort(names, natural_less);
}

void HubSource::connect(const HubAddress& address) {
  connection_ = std::make_shared<HubConnection>(address);
  try {
    read_listing(address);
  } catch (const FormatError& error) {
    connection_->client.give_up(fmt::format("the Hub's answer {}", error.what()));
  }
}

void HubSource::read_listing(const HubAddress& address) {
  HubClient& client = connection_->client;
  const auto ask = [&](const HubClient::Link& link) {
    HubClient::Answer answer = client.get(link, std::nullopt, limits::hub_answer.most, {});
    if (answer.http.failure == HttpAnswer::Failure::too_long) limits::hub_answer.refuse();
    return answer;
  };
  const std::string api = "/api/models/" + address.id;
  const std::string revision = address.revision.empty() ? "main" : url_segment(address.revision);
  commit_ = commit_in(ask(client.link_to(api + "/revision/" + revision)).http.body);
  HubClient::Link link = client.link_to(api + "/tree/" + commit_ + "?recursive=true");
  for (std::uint64_t pages = 1;; limits::hub_pages.enforce(++pages)) {
    HubClient::Answer page = ask(link);
    listing_.add_page(std::move(page.http.body));
    const std::string next = next_page_in(page.http.header("link"));
    if (next.empty()) return;
    link = client.follow(page.from, next);
  }
}

Strings HubSource::list(const std::string& folder) const {
  if (status(folder).type != FileType::folder) fail_to_read(folder, ENOENT);
  return listing_.folders.at(relative_path(root_, folder).value());
}

FileStatus HubSource::status(const std::string& path) const {
  if (const auto name = relative_path(root_, path)) {
    if (const auto file = listing_.files.find(*name); file != listing_.files.end())
      return {.type = FileType::regular, .size = file->second.size};
    if (listing_.folders.contains(*name)) return {.type = FileType::folder};
  }
  return {.error = ENOENT};
}

FilePtr HubSource::open(const std::string& path) const {
  const FileStatus found = status(path);
  if (!found.exists()) fail_to_read(path, ENOENT);
  if (found.type != FileType::regular) throw ReadError(path, "it is not a regular file");
  const std::string name = relative_path(root_, path).value();
  const std::string& hash = listing_.files.at(name).hash;
  const HubClient& client = connection_->client;
  std::unique_lock lock(mutex_);
  std::shared_ptr<HubBlob>& blob = blobs_[hash.empty() ? path : fmt::format("{} {}", hash, found.size)];
  if (!blob) {
    const std::string place = fmt::format("/{}/resolve/{}/{}", client.address().id, commit_, url_path(name));
    blob = std::make_shared<HubBlob>(connection_, name, client.link_to(place), found.size);
  }
  auto file = std::make_shared<HubFile>(path, found, blob, hash);
  lock.unlock();
  // The scan opens files side by side, and the rules then read the small ones in turn.
  const ByteRange start{0, 1};
  file->prefetch({&start, 1});
  return file;
}

}  // namespace ckpt_doctor
