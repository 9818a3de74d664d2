#include "source/hub/http.hpp"

#include <curl/curl.h>
#include <dlfcn.h>

#include <chrono>

#include "base/error.hpp"
#include "base/executor.hpp"
#include "base/text.hpp"
#include "source/local_disk.hpp"

namespace ckpt_doctor {
namespace {

void* curl_symbol(const char* name) {
  static void* const library = ::dlopen(CKPT_DOCTOR_LIBCURL, RTLD_NOW | RTLD_LOCAL);
  void* const symbol = library != nullptr ? ::dlsym(library, name) : nullptr;
  if (symbol == nullptr)
    fail("the Hub is reached through " CKPT_DOCTOR_LIBCURL ", 7.62 or later, which cannot be loaded; install curl");
  return symbol;
}

// NOLINTBEGIN(bugprone-macro-parentheses)
#define CURL_FUNCTION(name) \
  decltype(&::curl_##name) name = reinterpret_cast<decltype(&::curl_##name)>(curl_symbol("curl_" #name))
// NOLINTEND(bugprone-macro-parentheses)

struct Curl {
  CURL_FUNCTION(global_init);
  CURL_FUNCTION(easy_init);
  CURL_FUNCTION(easy_cleanup);
  CURL_FUNCTION(easy_setopt);
  CURL_FUNCTION(easy_perform);
  CURL_FUNCTION(easy_strerror);
  CURL_FUNCTION(slist_append);
  CURL_FUNCTION(slist_free_all);
  CURL_FUNCTION(url);
  CURL_FUNCTION(url_cleanup);
  CURL_FUNCTION(url_set);
  CURL_FUNCTION(url_get);
  CURL_FUNCTION(free);
  CURLcode started = global_init(CURL_GLOBAL_DEFAULT);
};

#undef CURL_FUNCTION

const Curl& curl() {
  static const Curl functions;
  if (functions.started != CURLE_OK) fail("libcurl does not start: {}", functions.easy_strerror(functions.started));
  return functions;
}

class Url {
 public:
  // Relative to what it holds.
  bool set(const std::string& text) {
    return curl().url_set(handle_.get(), CURLUPART_URL, text.c_str(), 0) == CURLUE_OK;
  }

  [[nodiscard]] std::string part(CURLUPart which, unsigned flags = 0) const {
    char* text = nullptr;
    curl().url_get(handle_.get(), which, &text, flags);
    const std::unique_ptr<char, void (*)(void*)> owned(text, curl().free);
    return text != nullptr ? text : "";
  }

 private:
  std::shared_ptr<CURLU> handle_{curl().url(), curl().url_cleanup};
};

struct Transfer {
  const HttpRequest& request;
  std::chrono::steady_clock::time_point deadline;  // for an answer without a body
  HttpAnswer answer{};
  std::uint64_t skipped = 0;
  bool has_hung_up = false;
};

std::size_t take_header(char* data, std::size_t /*unit*/, std::size_t size, void* context) {
  HttpAnswer& answer = static_cast<Transfer*>(context)->answer;
  const std::string_view line(data, size);
  const std::size_t colon = line.find(':');
  if (line.starts_with("HTTP/")) {
    // A proxy's answer, or an interim one, may have come before.
    answer.headers.clear();
    answer.status = static_cast<long>(parse_number(line.substr(line.find(' ') + 1, 3)).value_or(0));
  } else if (colon != std::string_view::npos) {
    std::string& value = answer.headers[lower_case(line.substr(0, colon))];
    value.append(value.empty() ? "" : ", ").append(trim(line.substr(colon + 1)));
  }
  constexpr std::size_t most_headers = 256;
  return answer.headers.size() > most_headers ? 0 : size;
}

std::size_t take_body(char* data, std::size_t /*unit*/, std::size_t size, void* context) {
  auto& [request, deadline, answer, skipped, has_hung_up] = *static_cast<Transfer*>(context);
  if (answer.status / 100 != 2) {
    // The page that comes with a redirect or an error is read only to keep the connection.
    constexpr std::uint64_t longest_page = 65536;
    has_hung_up = (skipped += size) > longest_page;
  } else if ((request.range && answer.status != 206) || size > request.most_bytes - answer.body.size()) {
    answer.failure = HttpAnswer::Failure::too_long;
    has_hung_up = true;
  } else {
    answer.body.append(data, size);
  }
  return has_hung_up ? 0 : size;
}

// Only bytes that were asked for buy more time, and their number is bounded, so every request ends.
int stop_if_overdue(void* context, curl_off_t /*to_receive*/, curl_off_t /*received*/, curl_off_t /*to_send*/,
                    curl_off_t /*sent*/) {
  constexpr std::size_t bytes_for_a_second = 16 << 10;
  const Transfer& transfer = *static_cast<const Transfer*>(context);
  const std::chrono::seconds earned(transfer.answer.body.size() / bytes_for_a_second);
  return std::chrono::steady_clock::now() > transfer.deadline + earned ? 1 : 0;
}

HttpAnswer::Failure failure_of(CURLcode code) {
  if (contains(std::array{CURLE_COULDNT_RESOLVE_PROXY, CURLE_COULDNT_RESOLVE_HOST, CURLE_COULDNT_CONNECT}, code))
    return HttpAnswer::Failure::unreachable;
  constexpr std::array passing{CURLE_OPERATION_TIMEDOUT, CURLE_PARTIAL_FILE,     CURLE_GOT_NOTHING,
                               CURLE_SEND_ERROR,         CURLE_RECV_ERROR,       CURLE_HTTP2,
                               CURLE_HTTP2_STREAM,       CURLE_SSL_CONNECT_ERROR};
  return contains(passing, code) ? HttpAnswer::Failure::passing : HttpAnswer::Failure::lasting;
}

long patience_in_seconds() {
  constexpr std::uint64_t usual = 10;
  constexpr std::uint64_t most = 86'400;
  const std::uint64_t asked = parse_number(RuntimeScope::current().variable("HF_HUB_DOWNLOAD_TIMEOUT")).value_or(0);
  return static_cast<long>(asked == 0 ? usual : std::min(asked, most));
}

}  // namespace

std::string HttpAnswer::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

Http::Http() : patience_(patience_in_seconds()) {
  curl();
  // Python's requests takes a file or a folder in the last two.
  for (const char* name : {"SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}) {
    const std::string path = RuntimeScope::current().variable(name);
    const bool is_folder = std::string_view(name) == "SSL_CERT_DIR" || status_of(path).type == FileType::folder;
    if (std::string& trusted = is_folder ? certificate_folders_ : certificate_file_; trusted.empty()) trusted = path;
  }
}

std::shared_ptr<void> Http::new_handle() const {
  std::shared_ptr<void> handle(curl().easy_init(), curl().easy_cleanup);
  if (!handle) throw std::bad_alloc();
  const auto set = [&](CURLoption option, auto value) { return curl().easy_setopt(handle.get(), option, value); };
  set(CURLOPT_USERAGENT, "ckpt-doctor/" CKPT_DOCTOR_VERSION);
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_CONNECTTIMEOUT, patience_);
  set(CURLOPT_LOW_SPEED_LIMIT, 100L);  // bytes a second
  // libcurl 8.23 can take a transfer for silent until it has measured its first second.
  set(CURLOPT_LOW_SPEED_TIME, std::max(patience_, 2L));
  set(CURLOPT_NOPROGRESS, 0L);
  set(CURLOPT_XFERINFOFUNCTION, stop_if_overdue);
  set(CURLOPT_HEADERFUNCTION, take_header);
  set(CURLOPT_WRITEFUNCTION, take_body);
  if (certificate_file_.empty() && certificate_folders_.empty()) return handle;
  // libcurl is built with a file and a folder of its own, and would go on trusting the one that is not replaced.
  for (const auto& [option, path] :
       {std::pair(CURLOPT_CAINFO, &certificate_file_), std::pair(CURLOPT_CAPATH, &certificate_folders_)}) {
    if (set(option, path->empty() ? nullptr : path->c_str()) != CURLE_OK && !path->empty())
      fail("this libcurl cannot take certificates from {}", *path);
  }
  return handle;
}

HttpAnswer Http::get(const HttpRequest& request) {
  std::unique_lock lock(mutex_);
  if (idle_.empty()) idle_.push_back(new_handle());
  std::shared_ptr<void> handle = std::move(idle_.back());
  idle_.pop_back();
  lock.unlock();

  const std::shared_ptr<curl_slist> headers(curl().slist_append(nullptr, "Accept-Encoding: identity"),
                                            curl().slist_free_all);
  const auto add = [&](const std::string& header) { curl().slist_append(headers.get(), header.c_str()); };
  if (!request.token.empty()) add("Authorization: Bearer " + request.token);
  if (const auto& range = request.range)
    add(fmt::format("Range: bytes={}-{}", range->offset, range->offset + range->size - 1));
  constexpr long silences_until_deadline = 6;
  Transfer transfer{request,
                    std::chrono::steady_clock::now() + std::chrono::seconds(silences_until_deadline * patience_)};
  curl().easy_setopt(handle.get(), CURLOPT_URL, request.url.c_str());
  curl().easy_setopt(handle.get(), CURLOPT_HTTPHEADER, headers.get());
  curl().easy_setopt(handle.get(), CURLOPT_HEADERDATA, &transfer);
  curl().easy_setopt(handle.get(), CURLOPT_WRITEDATA, &transfer);
  curl().easy_setopt(handle.get(), CURLOPT_XFERINFODATA, &transfer);
  const CURLcode code = curl().easy_perform(handle.get());
  if (code != CURLE_OK && !transfer.has_hung_up) {
    transfer.answer.failure = failure_of(code);
    transfer.answer.cause = code == CURLE_ABORTED_BY_CALLBACK
                                ? "it answers too slowly; to wait longer, raise HF_HUB_DOWNLOAD_TIMEOUT"
                                : curl().easy_strerror(code);
  }
  lock.lock();
  idle_.push_back(std::move(handle));
  return std::move(transfer.answer);
}

std::optional<std::string> resolve_url(const std::string& base, const std::string& reference) {
  Url url;
  if (!url.set(base) || !url.set(reference) || !is_one_of(url.part(CURLUPART_SCHEME), {"http", "https"}))
    return std::nullopt;
  return url.part(CURLUPART_URL);
}

std::string origin_of(const std::string& url) {
  Url parsed;
  parsed.set(url);
  return lower_case(fmt::format("{}://{}:{}", parsed.part(CURLUPART_SCHEME), parsed.part(CURLUPART_HOST),
                                parsed.part(CURLUPART_PORT, CURLU_DEFAULT_PORT)));
}

}  // namespace ckpt_doctor
