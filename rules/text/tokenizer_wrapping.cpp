#include <nlohmann/json.hpp>

#include "analysis/loaders/pre_tokenizer.hpp"
#include "formats/json/json.hpp"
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
std::optional<std::string> post_processor_for(const Wrapping& wrapping, const AutoTokenizer& tokenizer) {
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

Strings text_of_role(const AutoTokenizer& tokenizer, std::string_view role) {
  const SpecialToken* token = tokenizer.special(role);
  return token != nullptr ? Strings{token->text} : Strings();
}

// What the flags ask of a class of version 4 that goes by them.
struct Flags {
  Wrapping wrapping;
  bool lacks_bos = false;
  bool are_defaults = false;
};

std::optional<Flags> flags_of(const Context& context) {
  const AutoTokenizer& older = tokenizer_of(context, Release::v4_57);
  const Strings defaults = older.traits ? older.traits->cells("flags") : Strings();
  if (defaults.empty()) return std::nullopt;
  const Json& config = context.checkpoint.tokenizer_config();
  const bool usual_bos = defaults.at(0) == "true";
  const bool usual_eos = defaults.at(1) == "true";
  const bool adds_bos = json::find_flag(config, "/add_bos_token").value_or(usual_bos);
  const bool adds_eos = json::find_flag(config, "/add_eos_token").value_or(usual_eos);
  const Wrapping wrapping{adds_bos ? text_of_role(older, "bos_token") : Strings(),
                          adds_eos ? text_of_role(older, "eos_token") : Strings()};
  return Flags{wrapping, adds_bos && wrapping.before.empty(), adds_bos == usual_bos && adds_eos == usual_eos};
}

Fix following_file(const Context& context, const Wrapping& by_file) {
  const AutoTokenizer& older = tokenizer_of(context, Release::v4_57);
  if ((!by_file.before.empty() && by_file.before != text_of_role(older, "bos_token")) ||
      (!by_file.after.empty() && by_file.after != text_of_role(older, "eos_token")))
    return use_generic_class(context, Version::transformers5);
  return {"make the flags say what the post-processor does",
          {set_key("add_bos_token", Json(!by_file.before.empty()).dump()),
           set_key("add_eos_token", Json(!by_file.after.empty()).dump())}};
}

}  // namespace

bool obeys_post_processor(const Context& context) {
  const auto flags = flags_of(context);
  return !flags || flags->wrapping == wrapping_in(context.checkpoint.json(tokenizer_name));
}

void check_wrapping(const Context& context, Findings& findings) {
  const AutoTokenizer& older = tokenizer_of(context, Release::v4_57);
  const auto flags = flags_of(context);
  if (!flags || older.vocabulary_file != tokenizer_name || !older.has_known_ids()) return;
  const Wrapping by_file = wrapping_in(context.checkpoint.json(tokenizer_name));
  if (flags->wrapping == by_file && !flags->lacks_bos) return;

  const Version writer = tokenizer_writer(context);
  const bool fails_in_4 = writer == Version::transformers5 || flags->lacks_bos;
  Finding& finding = affected_versions(context, writer, fails_in_4 ? Version::transformers4 : Version::transformers5)
                         .add(findings, tokenizer_config_name,
                              "add_bos_token and add_eos_token disagree with the post-processor of tokenizer.json");
  // Such a class saves a post-processor that it does not load, so a run may have had it or not.
  const auto& newer = tokenizer_of(context, Release::v5_27).traits;
  const bool is_reset = newer && newer->has("resets-post-processor");
  finding.details = {
      fmt::format("transformers 4 {}, and {} {}.",
                  flags->lacks_bos ? "raises for want of a bos_token" : "gives " + flags->wrapping.text(),
                  is_reset ? "tokenizer.json asks for" : "5 gives", by_file.text())};
  // Version 4 saves the two in agreement, and 5 saves no flags. So one side was set by hand, before the training or
  // after it, and the likelier is the one that is not as the class makes it.
  const Json& config = context.checkpoint.tokenizer_config();
  const bool has_flags = config.contains("add_bos_token") || config.contains("add_eos_token");
  if (fails_in_4 || (flags->are_defaults && by_file != Wrapping())) {
    finding.fix = following_file(context, by_file);
    if (flags->lacks_bos) return;
    if (has_flags || !fails_in_4 || is_reset)
      finding.fix->assume("the model was trained on " + by_file.text());
    else
      assume_trained_under(context, Version::transformers5, *finding.fix);
  } else if (auto processor = post_processor_for(flags->wrapping, older)) {
    finding.fix = Fix{"make the post-processor do what the flags say",
                      {edit::SetJson{tokenizer_name, "/post_processor", std::move(processor)}}};
    finding.fix->assume("the model was trained on " + flags->wrapping.text());
  }
}

}  // namespace ckpt_doctor::rules::tokenizer_config
