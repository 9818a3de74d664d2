#pragma once

#include <atomic>
#include <chrono>
#include <mutex>
#include <optional>
#include <string>

#include "source/hub/address.hpp"
#include "source/hub/http.hpp"

namespace ckpt_doctor {

// The Hub could not be read. That is never a fault of a file, so this is no ReadError.
class HubError : public Error {
 public:
  enum class Kind { no_repository, no_revision, other };
  HubError(Kind kind, const std::string& message) : Error(message), kind_(kind) {}
  [[nodiscard]] Kind kind() const { return kind_; }

 private:
  Kind kind_;
};

// Reads from one repository as huggingface_hub would: its endpoint, its token, its redirects and its retries.
class HubClient {
 public:
  struct Link {
    std::string url;
    bool takes_token = true;  // false once the way to it has left the endpoint's origin
  };
  struct Answer {
    HttpAnswer http;
    Link from;  // after the redirects
  };

  // Throws HubError when the environment says to stay offline.
  explicit HubClient(HubAddress address);

  [[nodiscard]] const HubAddress& address() const { return address_; }
  [[nodiscard]] bool has_token() const { return !token_.empty(); }
  [[nodiscard]] Link link_to(const std::string& path) const { return {endpoint_ + path}; }

  // These throw HubError, and may be called from several threads. `shortcut` is where `link` led before, or empty.
  Answer get(const Link& link, std::optional<ByteRange> range, std::uint64_t most_bytes, const Link& shortcut);
  [[nodiscard]] Link follow(const Link& from, const std::string& reference) const;
  [[noreturn]] void give_up(const std::string& why, HubError::Kind kind = HubError::Kind::other) const;

 private:
  Answer get_through_redirects(Link link, std::optional<ByteRange> range, std::uint64_t most_bytes);
  void wait(const HttpAnswer& answer, std::uint64_t seconds);
  [[nodiscard]] std::string words_of(const Answer& answer) const;
  [[noreturn]] void explain(const Answer& answer) const;

  HubAddress address_;
  std::string endpoint_;
  std::string token_;
  std::optional<Http> http_;
  std::atomic<bool> has_answered_ = false;
  mutable std::mutex mutex_;
  mutable std::optional<HubError> failure_;  // the first, which ends every other request too
  std::chrono::steady_clock::time_point announced_until_;
};

}  // namespace ckpt_doctor
