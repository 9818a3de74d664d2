#include "source/hub/client.hpp"

#include <array>
#include <thread>

#include "base/error.hpp"
#include "base/executor.hpp"
#include "base/limits.hpp"
#include "base/wording.hpp"
#include "source/hub/cache.hpp"
#include "source/local_disk.hpp"

namespace ckpt_doctor {
namespace {

using Failure = HttpAnswer::Failure;

constexpr std::array<std::uint64_t, 5> retry_seconds{1, 2, 4, 8, 8};
constexpr std::uint64_t most_seconds_waited = 330;  // the Hub counts requests over five minutes

std::string hub_variable(const char* name) { return RuntimeScope::current().variable(name); }

bool is_switched_on(const std::string& value) { return is_one_of(lower_case(value), {"1", "on", "yes", "true"}); }

std::string hub_token() {
  if (is_switched_on(hub_variable("HF_HUB_DISABLE_IMPLICIT_TOKEN"))) return "";
  std::string token(trim(hub_variable("HF_TOKEN")));
  if (token.empty()) token = hub_variable("HUGGING_FACE_HUB_TOKEN");
  const std::string file = path_in_variable("HF_TOKEN_PATH", join_path(hub_home(), "token"));
  constexpr std::uint64_t longest_token = 16384;
  if (trim(token).empty() && status_of(file).type == FileType::regular)
    token = local_disk().open(file)->peek(0, longest_token);
  std::erase_if(token, [](char letter) { return letter == '\r' || letter == '\n'; });
  return std::string(trim(token));
}

bool is_worth_retrying(const HttpAnswer& answer) {
  return answer.failure == Failure::none ? contains(std::array{408, 429, 500, 502, 503, 504}, answer.status)
                                         : answer.failure == Failure::passing;
}

std::optional<std::uint64_t> seconds_asked_for(const HttpAnswer& answer) {
  std::optional<std::uint64_t> until_reset;
  bool is_used_up = false;
  const std::string limit = answer.header("ratelimit");
  for (const std::string_view field : split(limit, ';')) {
    is_used_up = is_used_up || trim(field) == "r=0";
    if (trim(field).starts_with("t=")) until_reset = parse_number(trim(field).substr(2));
  }
  return answer.status == 429 && is_used_up && until_reset ? until_reset : parse_number(answer.header("retry-after"));
}

}  // namespace

HubClient::HubClient(HubAddress address) : address_(std::move(address)), endpoint_(hub_variable("HF_ENDPOINT")) {
  const char* offline = hub_variable("HF_HUB_OFFLINE").empty() ? "TRANSFORMERS_OFFLINE" : "HF_HUB_OFFLINE";
  if (is_switched_on(hub_variable(offline)))
    give_up(fmt::format("{} is set, so the Hub is not asked; to check the cached copy, name it as {}", offline,
                        address_.id));
  http_.emplace();
  token_ = hub_token();
  if (endpoint_.empty()) endpoint_ = "https://huggingface.co";
  while (endpoint_.ends_with('/')) endpoint_.pop_back();
  if (!resolve_url(endpoint_, endpoint_)) give_up("HF_ENDPOINT is not an http or https address");
}

HubClient::Link HubClient::follow(const Link& from, const std::string& reference) const {
  const auto url = reference.empty() ? std::nullopt : resolve_url(from.url, reference);
  if (!url) give_up("the Hub points to something that is not a web address");
  if (origin_of(from.url).starts_with("https:") && !origin_of(*url).starts_with("https:"))
    give_up("the Hub points from an encrypted address to a plain one");
  return {*url, from.takes_token && origin_of(*url) == origin_of(endpoint_)};
}

HubClient::Answer HubClient::get_through_redirects(Link link, std::optional<ByteRange> range,
                                                   std::uint64_t most_bytes) {
  for (std::uint64_t hops = 0; hops <= limits::hub_redirects.most; ++hops) {
    if (const std::lock_guard lock(mutex_); failure_) throw HubError(*failure_);
    HttpAnswer answer = http_->get({link.url, link.takes_token ? token_ : "", range, most_bytes});
    if (answer.status != 0) has_answered_ = true;
    if (answer.failure != Failure::none || !contains(std::array{301, 302, 303, 307, 308}, answer.status))
      return {std::move(answer), std::move(link)};
    link = follow(link, answer.header("location"));
  }
  give_up("a request " + limits::hub_redirects.complaint());
}

HubClient::Answer HubClient::get(const Link& link, std::optional<ByteRange> range, std::uint64_t most_bytes,
                                 const Link& shortcut) {
  bool uses_shortcut = !shortcut.url.empty();
  std::uint64_t waited = 0;
  for (std::size_t retries = 0;;) {
    Answer answer = get_through_redirects(uses_shortcut ? shortcut : link, range, most_bytes);
    const HttpAnswer& http = answer.http;
    if (http.status / 100 == 2 && (http.failure == Failure::none || http.failure == Failure::too_long)) return answer;
    // A signed address expires, and the Hub then gives a new one.
    if (std::exchange(uses_shortcut, false) && http.status == 403) continue;
    const bool may_pass = is_worth_retrying(http) || (http.failure == Failure::unreachable && has_answered_);
    if (!may_pass || retries == retry_seconds.size()) explain(answer);
    const auto asked = seconds_asked_for(http);
    const std::uint64_t seconds = asked ? std::min(*asked, most_seconds_waited) + 1 : retry_seconds.at(retries);
    if ((waited += seconds) > most_seconds_waited) explain(answer);
    wait(http, seconds);
    ++retries;
  }
}

void HubClient::wait(const HttpAnswer& answer, std::uint64_t seconds) {
  const auto now = std::chrono::steady_clock::now();
  const std::chrono::seconds pause(seconds);
  if (const std::lock_guard lock(mutex_); now >= announced_until_ && RuntimeScope::current().on_wait) {
    announced_until_ = now + pause;
    const std::string what = answer.cause.empty() ? fmt::format("the Hub answers {}", answer.status) : answer.cause;
    RuntimeScope::current().on_wait(fmt::format("{}; trying again in {}", what, count_of(seconds, "second")));
  }
  std::this_thread::sleep_for(pause);
}

// A server may quote the request, so its words are passed on only if they can hold neither the token nor an address.
std::string HubClient::words_of(const Answer& answer) const {
  constexpr std::size_t longest = 300;
  std::string words = fmt::format("status {}", answer.http.status);
  for (const auto& [label, header] : {std::pair(": ", "x-error-message"), std::pair("; request ", "x-request-id")}) {
    const std::string text = answer.http.header(header);
    const bool may_tell_secret = has(text, "/") || has(text, "?") || (!token_.empty() && has(text, token_));
    if (!text.empty() && answer.from.takes_token && !may_tell_secret) words += label + text.substr(0, longest);
  }
  return words;
}

void HubClient::explain(const Answer& answer) const {
  const HttpAnswer& http = answer.http;
  if (http.failure != Failure::none)
    give_up(fmt::format("cannot read from {}: {}", origin_of(answer.from.url), http.cause));
  const std::string code = http.header("x-error-code");
  const std::string message = http.header("x-error-message");
  const std::string log_in = "set HF_TOKEN, or run hf auth login";
  if (code == "GatedRepo") {
    give_up(http.status == 401 ? "the repository is gated; accept its terms on its page, and " + log_in
                               : "the repository is gated, and your account has no access; ask for it on its page");
  }
  if (code == "RevisionNotFound")
    give_up("the repository has no revision " + (address_.revision.empty() ? "main" : address_.revision),
            HubError::Kind::no_revision);
  if (http.status == 401 && answer.from.takes_token && !token_.empty() && has(message, "Invalid credentials"))
    give_up("the Hub does not accept the token; " + log_in);
  if (code == "RepoNotFound" || (http.status == 401 && answer.from.takes_token)) {
    give_up(token_.empty() ? "there is no such repository, or it is private; if so, " + log_in
                           : "there is no such repository, or your token cannot see it",
            HubError::Kind::no_repository);
  }
  if (http.status == 429) give_up(fmt::format("the Hub limits requests; try again later ({})", words_of(answer)));
  give_up(fmt::format("{} {} ({})", answer.from.takes_token ? "the Hub" : "the Hub's storage",
                      http.status >= 500 ? "keeps failing; try again later" : "refuses a request", words_of(answer)));
}

void HubClient::give_up(const std::string& why, HubError::Kind kind) const {
  const std::lock_guard lock(mutex_);
  if (!failure_) failure_.emplace(kind, fmt::format("{}: {}", address_.root(), why));
  throw HubError(*failure_);
}

}  // namespace ckpt_doctor
