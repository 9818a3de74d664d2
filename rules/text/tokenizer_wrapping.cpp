#include <nlohmann/json.hpp>

#include "formats/json.hpp"
#include "loaders/pre_tokenizer.hpp"
#include "rules/text/tokenizer_checks.hpp"

// Version 5 wraps a text as the post-processor of tokenizer.json says. Some classes of version 4 go by two flags.
namespace ckpt_doctor::rules::tokenizer_config {
namespace {

struct Wrapping {
  Strings before;
  Strings after;
  bool operator==(const Wrapping&) const = default;

  [[nodiscard]] std::string text() const {
    return before.empty() && after.empty() ? "the bare text"
                                           : std::string(trim(join(before, " ") + " TEXT " + join(after, " ")));
  }
};

Wrapping wrapping_in(const Json& pipeline) {
  Wrapping wrapping;
  for (const Json* step : steps_of(json::find(pipeline, "/post_processor"))) {
    if (const auto first = json::find_string(*step, "/cls/0")) wrapping.before.push_back(*first);
    if (const auto last = json::find_string(*step, "/sep/0")) wrapping.after.push_back(*last);
    const Json* single = json::find(*step, "/single");
    if (single == nullptr) continue;
    bool is_past_text = false;
    for (const Json& piece : *single) {
      const auto token = json::find_string(piece, "/SpecialToken/id");
      if (token) (is_past_text ? wrapping.after : wrapping.before).push_back(*token);
      is_past_text = is_past_text || !token;
    }
  }
  return wrapping;
}

// The post-processor that version 4 builds from the flags.
std::optional<std::string> post_processor_for(const Wrapping& wrapping, const Tokenizer& tokenizer) {
  using Ordered = nlohmann::ordered_json;
  Ordered result = {{"type", "TemplateProcessing"},
                    {"single", Ordered::array()},
                    {"pair", Ordered::array()},
                    {"special_tokens", Ordered::object()}};
  for (const int type : {0, 1}) {
    const auto add = [&](const char* kind, const std::string& id) {
      result["pair"].emplace_back()[kind] = {{"id", id}, {"type_id", type}};
    };
    for (const std::string& token : wrapping.before) add("SpecialToken", token);
    add("Sequence", type == 0 ? "A" : "B");
    for (const std::string& token : wrapping.after) add("SpecialToken", token);
    if (type == 0) result["single"] = result["pair"];
  }
  for (const Strings& side : {wrapping.before, wrapping.after}) {
    for (const std::string& token : side) {
      const auto id = tokenizer.id_of(token);
      if (!id) return std::nullopt;
      result["special_tokens"][token] = {
          {"id", token}, {"ids", Ordered::array({*id})}, {"tokens", Ordered::array({token})}};
    }
  }
  return result.dump();
}

Strings text_of_role(const Tokenizer& tokenizer, std::string_view role) {
  const SpecialToken* token = tokenizer.special(role);
  return token != nullptr ? Strings{token->text} : Strings();
}

}  // namespace

void check_wrapping(const Context& context, Findings& findings) {
  const Tokenizer& older = tokenizer_of(context, Release::v4_57);
  const Strings defaults = older.traits ? older.traits->cells("flags") : Strings();
  if (defaults.empty() || older.vocabulary_file != tokenizer_name || !older.has_known_ids()) return;
  const Json& config = context.checkpoint.tokenizer_config();
  const bool adds_bos = json::find_flag(config, "/add_bos_token").value_or(defaults.at(0) == "true");
  const bool adds_eos = json::find_flag(config, "/add_eos_token").value_or(defaults.at(1) == "true");
  const Strings bos = text_of_role(older, "bos_token");
  const Strings eos = text_of_role(older, "eos_token");
  const Wrapping by_flags{adds_bos ? bos : Strings(), adds_eos ? eos : Strings()};
  const Wrapping by_file = wrapping_in(context.checkpoint.json(tokenizer_name));
  const bool lacks_bos = adds_bos && bos.empty();
  if (by_flags == by_file && !lacks_bos) return;

  const Version writer = tokenizer_writer(context);
  const bool follows_file = writer == Version::transformers5 || lacks_bos;
  Finding& finding = reach_of(context, writer, follows_file ? Version::transformers4 : Version::transformers5)
                         .add(findings, tokenizer_config_name,
                              "add_bos_token and add_eos_token disagree with the post-processor of tokenizer.json");
  finding.details = {fmt::format("transformers 4 {}, and 5 gives {}.",
                                 lacks_bos ? "raises for want of a bos_token" : "gives " + by_flags.text(),
                                 by_file.text())};
  if (!follows_file) {
    if (auto processor = post_processor_for(by_flags, older))
      finding.fix = Fix{"make the post-processor do what the flags say",
                        {edit::SetJson{tokenizer_name, "/post_processor", std::move(processor)}}};
  } else if ((by_file.before.empty() || by_file.before == bos) && (by_file.after.empty() || by_file.after == eos)) {
    finding.fix = Fix{"make the flags say what the post-processor does",
                      {set_key("add_bos_token", Json(!by_file.before.empty()).dump()),
                       set_key("add_eos_token", Json(!by_file.after.empty()).dump())}};
  } else {
    finding.fix = use_generic_class(context);
  }
}

}  // namespace ckpt_doctor::rules::tokenizer_config
