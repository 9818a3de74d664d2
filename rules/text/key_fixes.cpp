#include "rules/text/key_fixes.hpp"

#include "analysis/chat/markers.hpp"
#include "analysis/context/language_model.hpp"
#include "analysis/context/models.hpp"
#include "analysis/loaders/chat_templates.hpp"
#include "base/unicode.hpp"
#include "formats/json/json.hpp"

namespace ckpt_doctor::rules {
namespace {

Fix setting_id(const Model& model, const std::string& key, std::uint64_t id) {
  return {fmt::format("set {} to {}", key, token_label(model.tokenizer(), id)),
          {edit::SetKey{model.own_files->name(), key, std::to_string(id)}}};
}

// The one token that follows the assistant's words, in the last answer and in earlier ones.
std::optional<std::uint64_t> proven_end(const Model& model, const chat::Endings& endings) {
  const Strings& last = endings.of_last;
  if (last.size() != 1 || endings.between.empty() || endings.between[0] != last[0] || !chat::is_turn_end(last[0]))
    return std::nullopt;
  const auto id = model.tokenizer().id_of(last[0]);
  return id && !model.splits(*id) ? id : std::nullopt;
}

}  // namespace

std::optional<Fix> restoring_id(const Context& context, const Model& model, const TokenId& wrong) {
  const Tokenizer& tokenizer = model.tokenizer();
  // llama.cpp computes nothing with the pad id.
  if (const auto eos = tokenizer.special_id("eos_token"); eos && wrong.role == "pad_token")
    return setting_id(model, wrong.key, *eos);
  const std::optional<Stops> stops = wrong.role == "eos_token" ? model.stops() : std::nullopt;
  const chat::Endings endings = stops ? chat::endings_of(model) : chat::Endings();
  const auto turn_end = tokenizer.id_of(chat::turn_end_in(endings, tokenizer).value_or(""));
  auto shown = proven_end(model, endings);
  // As good as a proof is an end of the assistant's turn at which the loader stops anyway.
  if (stops && turn_end && contains(stops->spelled, *turn_end)) shown = turn_end;
  if (stops && shown && !stops->is_eos_in_prompts) return setting_id(model, wrong.key, *shown);

  const SpecialToken* beside = models_of(context)[0]->tokenizer().special(wrong.role);
  auto id = beside != nullptr && !beside->file.empty() ? tokenizer.id_of(beside->text) : std::nullopt;
  const bool is_from_beside = id.has_value();
  if (!id) id = shown;
  if (!id) id = turn_end;
  if (!id && stops && !stops->spelled.empty()) id = stops->spelled[0];
  if (!id) return std::nullopt;
  Fix fix = setting_id(model, wrong.key, *id);
  fix.assume(is_from_beside ? fmt::format("{} beside it belongs to the same model", beside->file)
                            : "the model was trained with that token as its EOS");
  return fix;
}

std::optional<Fix> also_stopping_on(const Model& model, const Stops& stops, std::uint64_t id) {
  if (stops.spare_key.empty()) return std::nullopt;
  Fix fix = setting_id(model, stops.spare_key, id);
  if (proven_end(model, chat::endings_of(model)) != id)
    fix.assume(fmt::format("the model writes {} only at the end of an answer", token_label(model.tokenizer(), id)));
  return fix;
}

std::optional<Fix> taking_template(const Context& context, const Model& model, const TemplateCopy& broken) {
  const auto is_own_token = [&](const std::string& marker) {
    return !chat::looks_special(marker) || model.tokenizer().id_of(marker);
  };
  for (const TemplateCopy& copy : models_of(context)[0]->templates()) {
    if (!copy.is_read || copy.name != broken.name || !is_utf8(copy.text) || !has(copy.text, "{")) continue;
    const auto prompts = chat::prompts_of(copy.text, chat::tokens_of(model));
    if (prompts->text_of(chat::Conversation::question) == nullptr ||
        !std::ranges::all_of(prompts->parsed.uses, chat::is_available) ||
        std::ranges::any_of(prompts->parsed.lexemes, &jinja::Lexeme::is_raw) ||
        !std::ranges::all_of(chat::all_markers(*prompts), is_own_token))
      continue;
    return Fix{"replace it with " + copy.label(),
               {edit::SetKey{broken.file, broken.key, json::quote(copy.text)}},
               "the model was trained with that template"};
  }
  return std::nullopt;
}

}  // namespace ckpt_doctor::rules
