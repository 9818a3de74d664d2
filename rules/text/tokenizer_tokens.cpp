#include <nlohmann/json.hpp>

#include "base/limits.hpp"
#include "formats/json/json.hpp"
#include "formats/json/json_edit.hpp"
#include "rules/text/tokenizer_checks.hpp"

// Several files list the special and the added tokens, and may disagree.
namespace ckpt_doctor::rules::tokenizer_config {
namespace {

void check_map_entry(const Context& context, const std::string& role, Findings& findings) {
  const Json& config = context.checkpoint.tokenizer_config();
  const Json& map = context.checkpoint.json(token_map_name);
  if (!config.contains(role) || !map.contains(role)) return;
  const std::string in_config = token_text(config[role]).value_or("");
  const std::string in_map = token_text(map[role]).value_or("");
  if (in_config.empty() || in_config == in_map) return;
  if (config.contains("added_tokens_decoder")) {
    findings.add(Severity::note, token_map_name,
                 "special_tokens_map.json says that {} is {}, and transformers takes {} from tokenizer_config.json",
                 role, in_map, in_config);
    return;
  }
  // Early releases of version 4 meant the map to win. Version 5 writes none.
  if (tokenizer_writer(context) == Version::transformers4) return;
  Finding& finding = findings.add(Severity::error, token_map_name,
                                  "special_tokens_map.json overrules tokenizer_config.json: {} is {}, not {}", role,
                                  in_map, in_config);
  finding.details = {"transformers 5 saved this tokenizer, and leaves the map of an earlier save in place."};
  finding.fix = Fix{fmt::format("set {} to {} in special_tokens_map.json", role, in_config),
                    {edit::SetJson{token_map_name, "/" + role, json::quote(in_config)}}};
  const auto is_models = [&](const std::string& text) {
    const auto id = tokenizer_of(context).id_of(text);
    return id && contains(json::numbers_in(setting(context, config_name(), role + "_id")), *id);
  };
  if (!is_models(in_config) || is_models(in_map))
    finding.fix->assume("the map is left from an earlier save, and was not edited on purpose");
}

void check_stated_ids(const AutoTokenizer& tokenizer, Findings& findings) {
  Strings moved;
  std::string file;
  for (const AddedToken& token : tokenizer.added) {
    if (token.stated_id.value_or(token.id) == token.id) continue;
    if (file.empty()) file = token.file;
    moved.push_back(fmt::format("{} gets {} for {}", token.text.substr(0, 40), token.id, token.stated_id.value_or(0)));
  }
  if (moved.empty()) return;
  Finding& finding = findings.add(Severity::warning, file, "loading gives {} another id than {} states",
                                  count_of(moved.size(), "added token"), file);
  finding.details = {listing(moved, 3) + ".", "A token that the vocabulary lacks always takes the next free id."};
  finding.help = "to rename a token, change it in every file that lists it; to keep a gap, fill it with placeholders";
}

// Version 4 would save the same entries. The vocabulary keeps no flags, so the list is parsed again here.
std::optional<Fix> listing_tokens(const Context& context, const AutoTokenizer& newer) {
  constexpr std::size_t most_edits = 256;
  const auto added = json::member_text(context.checkpoint.json_file(tokenizer_name)->text->view(), "added_tokens");
  if (!added || added->size() > limits::config_size.most) return std::nullopt;
  const JsonFile tokens = json::parsed(std::string(*added));
  const Json& listed = context.checkpoint.tokenizer_config().at("added_tokens_decoder");
  Fix fix{"list them there"};
  for (Json token : *tokens.value) {
    const auto id = json::find_unsigned(token, "/id");
    if (!id || newer.id_of(token_text(token).value_or(""))) continue;
    if (listed.contains(std::to_string(*id)) || fix.edits.size() == most_edits) return std::nullopt;
    token.erase("id");
    fix.edits.emplace_back(set_key(fmt::format("added_tokens_decoder/{}", *id), token.dump()));
  }
  return fix.edits.empty() ? std::nullopt : std::optional(fix);
}

void check_unshared_tokens(const Context& context, Findings& findings) {
  const AutoTokenizer& older = tokenizer_of(context, Release::v4_57);
  const AutoTokenizer& newer = tokenizer_of(context, Release::v5_27);
  if (older.vocabulary_file != tokenizer_name || !older.has_known_ids() || !newer.has_known_ids()) return;
  Strings only_in_config;
  Strings lost;
  for (const AddedToken& token : older.added) {
    if (token.stated_id && token.file != tokenizer_name && !older.vocabulary->id_of(token.text))
      only_in_config.push_back(token.text.substr(0, 40));
    if (token.file == tokenizer_name && !newer.id_of(token.text)) lost.push_back(token.text.substr(0, 40));
  }
  if (!only_in_config.empty()) {
    Finding& finding =
        findings.add(Severity::note, tokenizer_name,
                     "tokenizer.json lacks {}, which transformers adds from the other files", listing(only_in_config));
    finding.details = {"Whatever reads tokenizer.json alone cuts such a token into pieces."};
    finding.help = "load the tokenizer in transformers, and save it again";
  }
  if (lost.empty()) return;
  Finding& finding = affected_versions(context, Version::transformers4, Version::transformers5)
                         .add(findings, tokenizer_config_name,
                              "transformers 5 drops {}, which added_tokens_decoder does not list", listing(lost));
  finding.fix = listing_tokens(context, newer);
  if (finding.fix) assume_trained_under(context, Version::transformers4, *finding.fix);
}

}  // namespace

void check_tokens(const Context& context, Findings& findings) {
  for (const char* role : token_roles) check_map_entry(context, role, findings);
  check_stated_ids(tokenizer_of(context), findings);
  check_unshared_tokens(context, findings);
}

}  // namespace ckpt_doctor::rules::tokenizer_config
