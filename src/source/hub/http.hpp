#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "ckpt_doctor/source.hpp"

namespace ckpt_doctor {

struct HttpRequest {
  std::string url;
  std::string token;  // sent as a bearer token, unless empty
  std::optional<ByteRange> range;
  std::uint64_t most_bytes = 0;  // of a successful answer
};

struct HttpAnswer {
  // A passing failure may go away by itself. A server that was never reached is more likely not there.
  enum class Failure { none, passing, unreachable, lasting, too_long };
  Failure failure = Failure::none;
  std::string cause;  // of the failure; it holds no address
  long status = 0;
  std::map<std::string, std::string> headers;  // by lower-case name
  std::string body;

  [[nodiscard]] std::string header(const std::string& name) const;
};

// GET requests through libcurl, from any number of threads, over connections that are kept. It follows no redirect.
class Http {
 public:
  // Loads libcurl, so that a run without a network never pays for that. Throws Error if it is not installed.
  Http();

  HttpAnswer get(const HttpRequest& request);

 private:
  [[nodiscard]] std::shared_ptr<void> new_handle() const;

  // If either of these two is set, they replace the system's certificates.
  std::string certificate_file_;
  std::string certificate_folders_;
  long patience_;  // the seconds for which a server may be silent
  std::mutex mutex_;
  std::vector<std::shared_ptr<void>> idle_;
};

// A link or a redirect as an absolute http or https address; nothing for any other.
std::optional<std::string> resolve_url(const std::string& base, const std::string& reference);
// The scheme, the host and the port of such an address.
std::string origin_of(const std::string& url);

}  // namespace ckpt_doctor
