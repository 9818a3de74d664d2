#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "source/hub/file.hpp"
#include "source/hub/listing.hpp"

namespace ckpt_doctor {

// One commit of a repository on the Hub. Its paths begin with the root of the address that it is given.
class HubSource final : public Source {
 public:
  // An upload creates a repository that is known not to be there, and makes a new branch from main.
  enum class Use { reading, uploading };

  // Lists the whole repository. Any member may throw HubError.
  HubSource(const HubAddress& address, Use use);

  [[nodiscard]] const std::string& commit() const { return commit_; }  // empty when there is no repository

  [[nodiscard]] const HubListing& listing() const { return listing_; }

  [[nodiscard]] Strings list(const std::string& folder) const override;
  [[nodiscard]] FileStatus status(const std::string& path) const override;
  [[nodiscard]] FilePtr open(const std::string& path) const override;

 private:
  void connect(const HubAddress& address);
  void read_listing(const HubAddress& address);

  std::string root_;
  std::shared_ptr<HubConnection> connection_;
  std::string commit_;
  HubListing listing_;
  mutable std::mutex mutex_;
  mutable std::map<std::string, std::shared_ptr<HubBlob>> blobs_;  // by hash and size, or by path
};

}  // namespace ckpt_doctor
