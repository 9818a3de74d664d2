#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>

#include "source/hub/client.hpp"

namespace ckpt_doctor {

// What the files of one repository share.
struct HubConnection {
  struct Traffic {
    std::atomic<std::uint64_t> reads = 0;
    std::atomic<std::uint64_t> bytes = 0;
  };

  explicit HubConnection(HubAddress address) : client(std::move(address)) {}

  HubClient client;
  Traffic structure;  // headers and small files
  Traffic values;
};

// The bytes of a file on the Hub. It keeps the ranges that it has fetched, and may stand behind several paths.
class HubBlob {
 public:
  enum class Purpose { structure, values };

  HubBlob(std::shared_ptr<HubConnection> connection, std::string name, HubClient::Link link, std::uint64_t size)
      : connection_(std::move(connection)), name_(std::move(name)), link_(std::move(link)), size_(size) {}

  [[nodiscard]] bool is_small() const;  // it is fetched whole
  void read(const std::string& path, std::span<const ReadRequest> requests, Purpose purpose);
  void prefetch(std::span<const ByteRange> ranges, Purpose purpose);

 private:
  [[nodiscard]] std::string_view kept_from(std::uint64_t offset) const;
  [[nodiscard]] ByteRange lacking_part(ByteRange range) const;
  [[nodiscard]] ByteRange widened(ByteRange range, Purpose purpose) const;
  void charge(const std::vector<ByteRange>& ranges, Purpose purpose);
  std::string fetch(ByteRange range);

  std::shared_ptr<HubConnection> connection_;
  std::string name_;
  HubClient::Link link_;
  std::uint64_t size_;
  mutable std::mutex mutex_;
  HubClient::Link shortcut_;                   // where the link led, which spares the Hub a request
  std::map<std::uint64_t, std::string> kept_;  // by offset; they do not overlap, and never change
};

class HubFile final : public File {
 public:
  HubFile(std::string path, FileStatus status, std::shared_ptr<HubBlob> blob, std::string hash)
      : File(std::move(path), status), blob_(std::move(blob)), hash_(std::move(hash)) {}

  void read_ranges(std::span<const ReadRequest> requests) const override {
    blob_->read(path(), requests, HubBlob::Purpose::structure);
  }
  void read_values(std::span<const ReadRequest> requests) const override {
    blob_->read(path(), requests, HubBlob::Purpose::values);
  }
  void prefetch(std::span<const ByteRange> ranges) const override {
    blob_->prefetch(ranges, HubBlob::Purpose::structure);
  }
  [[nodiscard]] bool is_metered() const override { return !blob_->is_small(); }
  [[nodiscard]] std::string_view content_hash() const override { return hash_; }

 private:
  std::shared_ptr<HubBlob> blob_;
  std::string hash_;
};

}  // namespace ckpt_doctor
