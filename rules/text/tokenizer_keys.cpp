#include <nlohmann/json.hpp>

#include "formats/json/json.hpp"
#include "rules/config/retyping.hpp"
#include "rules/text/tokenizer_checks.hpp"

namespace ckpt_doctor::rules::tokenizer_config {
namespace {

void check_method_name(const Context& context, const std::string& key, Findings& findings) {
  const auto affected = affected_versions(context, tokenizer_writer(context), [&](Release release) {
    return release != Release::v4_39 && is_listed(release, "methods", key);
  });
  if (!affected) return;
  affected
      ->add(findings, tokenizer_config_name,
            "{} refuses the key {} in tokenizer_config.json, because a method has that name", affected->who, key)
      .fix = Fix{"remove " + key, {set_key(key, std::nullopt)}};
}

// Whether special_tokens_map.json is read, and has the key.
bool is_overruled(const Context& context, const std::string& key) {
  return !context.checkpoint.tokenizer_config().contains("added_tokens_decoder") &&
         context.checkpoint.json(token_map_name).contains(key);
}

bool is_token(const Json& value) { return value.is_string() || json::find_string(value, "/__type") == "AddedToken"; }

void check_token_value(const Context& context, const std::string& role, const Json& value, Findings& findings) {
  if (is_overruled(context, role) || value.is_null() || is_token(value)) return;
  Finding& finding = findings.add(Severity::error, tokenizer_config_name,
                                  "{} in tokenizer_config.json is neither a string nor an AddedToken", role);
  if (token_text(value)) finding.fix = Fix{"mark it as an AddedToken", {set_key(role + "/__type", R"("AddedToken")")}};
  if (value.is_array())
    finding.help = "name one token here; several stop tokens go in eos_token_id of generation_config.json";
}

void check_token_list(const Context& context, const Json& list, Findings& findings) {
  if (is_overruled(context, "additional_special_tokens") || list.is_null() ||
      (list.is_array() && std::ranges::all_of(list, is_token)))
    return;
  findings.add(Severity::error, tokenizer_config_name,
               "additional_special_tokens in tokenizer_config.json is not a list of strings");
}

// image_token and its like, which version 4 takes only from an extra_special_tokens object.
Json named_tokens(const Json& config) {
  Json named = Json::object();
  for (const auto& item : config.items()) {
    if (item.key().ends_with("_token") && item.value().is_string() && !contains(token_roles, item.key()))
      named[item.key()] = item.value();
  }
  const Json* grouped = json::find(config, "/model_specific_special_tokens");
  if (grouped != nullptr && grouped->is_object()) named.update(*grouped);
  return named;
}

// A map that version 4 left behind lists its tokens as objects. Beside named tokens, version 5 raises for those.
void spell_out_listed_tokens(const Context& context, Fix& fix) {
  constexpr const char* pointer = "/additional_special_tokens";
  const Json* listed = json::find(context.checkpoint.json(token_map_name), pointer);
  if (listed == nullptr || !listed->is_array() || std::ranges::none_of(*listed, &Json::is_object)) return;
  Json texts = Json::array();
  for (const Json& token : *listed) texts.push_back(token_text(token) ? Json(*token_text(token)) : token);
  fix.edits.emplace_back(edit::SetJson{token_map_name, pointer, texts.dump()});
}

void check_extra_tokens(const Context& context, Findings& findings) {
  const Json& config = context.checkpoint.tokenizer_config();
  const auto extra = config.find("extra_special_tokens");
  const Json named = tokenizer_writer(context) == Version::transformers5 ? named_tokens(config) : Json::object();
  if (extra == config.end() ? named.empty() : !extra->is_array() && !extra->is_null()) return;
  // Only version 5 writes anything but an object here.
  const AffectedVersions affected = affected_versions(context, Version::transformers5, Version::transformers4);
  Fix fix{"remove it", {set_key("extra_special_tokens", named.empty() ? std::nullopt : std::optional(named.dump()))}};
  Json listed = extra != config.end() && extra->is_array() ? *extra : Json::array();
  if (!listed.empty()) fix.summary = "move the list to additional_special_tokens";
  const auto list = [&](const Json& token) {
    if (!contains(listed, token)) listed.push_back(token);
  };
  // 4.39 has no named tokens, and keeps them special only in the list.
  if (targets_4_39(context)) std::ranges::for_each(named, list);
  if (!listed.empty()) {
    std::ranges::for_each(json::find_strings(config, "/additional_special_tokens"), list);
    fix.edits.emplace_back(set_key("additional_special_tokens", listed.dump()));
  }
  if (!named.empty()) spell_out_listed_tokens(context, fix);
  if (extra == config.end()) {
    fix.summary = "repeat such tokens in extra_special_tokens";
    affected
        .add(findings, tokenizer_config_name, "transformers 4 does not see {}, which a processor needs",
             named.begin().key())
        .fix = std::move(fix);
    return;
  }
  affected
      .add(findings, tokenizer_config_name, "extra_special_tokens is {}, and transformers 4 wants an object",
           extra->is_null() ? "null" : "a list")
      .fix = std::move(fix);
}

}  // namespace

void check_keys(const Context& context, Findings& findings) {
  for (const auto& item : context.checkpoint.tokenizer_config().items()) {
    const std::string& key = item.key();
    check_method_name(context, key, findings);
    if (contains(token_roles, key)) check_token_value(context, key, item.value(), findings);
    if (key == "additional_special_tokens") check_token_list(context, item.value(), findings);
    if (key == "model_max_length" && item.value().is_string())
      findings.add(Severity::error, tokenizer_config_name, "model_max_length is in quotes, so encoding raises").fix =
          retyping(tokenizer_config_name, "/" + key, item.value(), "integer");
    if (is_one_of(key, {"padding_side", "truncation_side"}) && item.value() != "left" && item.value() != "right")
      findings.add(Severity::error, tokenizer_config_name,
                   R"({} in tokenizer_config.json is neither "left" nor "right")", key);
  }
  check_extra_tokens(context, findings);
}

}  // namespace ckpt_doctor::rules::tokenizer_config
