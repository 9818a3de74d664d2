#include "source/hub/account.hpp"

#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/limits.hpp"
#include "base/path.hpp"
#include "formats/json/json.hpp"
#include "source/hub/client.hpp"

namespace ckpt_doctor {
namespace {

bool sees_all_of(const Json& account, const std::string& owner) {
  const auto names_owner = [&](const Json& entry, std::string_view pointer) {
    return lower_case(json::find_string(entry, pointer).value_or("")) == lower_case(owner);
  };
  const auto any_in = [&](std::string_view pointer, const auto& test) {
    const Json* list = json::find(account, pointer);
    return list != nullptr && std::any_of(list->begin(), list->end(), test);
  };
  if (json::find_string(account, "/auth/accessToken/role") == "fineGrained") {
    return any_in("/auth/accessToken/fineGrained/scoped", [&](const Json& scope) {
      return names_owner(scope, "/entity/name") &&
             contains(json::find_strings(scope, "/permissions"), "repo.content.read");
    });
  }
  return names_owner(account, "/name") ||
         any_in("/orgs", [&](const Json& organization) { return names_owner(organization, "/name"); });
}

}  // namespace

void require_truly_absent(const HubAddress& address) {
  HubClient client(address);
  const std::string doubt = "the upload was not checked: the repository is private or does not exist yet, and ";
  if (!client.has_token()) client.give_up(doubt + "only a token can tell which; set HF_TOKEN, or run hf auth login");
  HubClient::Answer answer = client.get(client.link_to("/api/whoami-v2"), std::nullopt, limits::hub_answer.most, {});
  const std::string owner = parent_of(address.id);
  JsonFile account;
  try {
    account = json::parsed(std::move(answer.http.body));
  } catch (const FormatError& error) {
    client.give_up(fmt::format("the Hub's answer {}", error.what()));
  }
  if (!account.parses() || !sees_all_of(*account.value, owner)) {
    client.give_up(
        fmt::format("{}your token cannot read all repositories of {}; use one that can, or create the repository first",
                    doubt, owner));
  }
}

}  // namespace ckpt_doctor
