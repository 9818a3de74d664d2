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

Markers markers_of(const Model& model) {
  const std::vector<TemplateCopy> copies = model.templates();
  const TemplateCopy* used = default_template(copies);
  return markers_in(used != nullptr ? used->text : "");
}

// A template is not rendered, so it proves where an answer ends only if one token closes every message. Where there
// are several, one may end a thought or a tool call.
std::optional<std::uint64_t> proven_end(const Model& model, const Markers& markers) {
  if (markers.closing.size() != 1 || markers.after_answer != markers.closing || !is_turn_end(markers.closing[0]))
    return std::nullopt;
  const auto id = model.tokenizer().id_of(markers.closing[0]);
  return id && !model.splits(*id) ? id : std::nullopt;
}

// An end of turn at which the loader stops already, or else one after the assistant's words, or else any stop token.
std::optional<std::uint64_t> likely_eos(const Model& model, const Stops& stops, const Markers& markers) {
  std::optional<std::uint64_t> id = stops.spelled.empty() ? std::nullopt : std::optional(stops.spelled[0]);
  for (const std::string& marker : markers.all) {
    const auto printed = model.tokenizer().id_of(marker);
    if (!printed || !is_turn_end(marker)) continue;
    if (contains(stops.spelled, *printed)) return printed;
    if (contains(markers.after_answer, marker)) id = printed;
  }
  return id;
}

}  // namespace

std::optional<Fix> restoring_id(const Context& context, const Model& model, const TokenId& wrong) {
  const Tokenizer& tokenizer = model.tokenizer();
  // llama.cpp computes nothing with the pad id.
  if (const auto eos = tokenizer.special_id("eos_token"); eos && wrong.role == "pad_token")
    return setting_id(model, wrong.key, *eos);
  const std::optional<Stops> stops = wrong.role == "eos_token" ? model.stops() : std::nullopt;
  const Markers markers = markers_of(model);
  auto shown = stops ? proven_end(model, markers) : std::nullopt;
  // As good as a proof is an end of the assistant's turn at which the loader stops anyway.
  for (const std::string& marker : stops && !shown ? markers.after_answer : Strings()) {
    const auto id = tokenizer.id_of(marker);
    if (id && is_turn_end(marker) && contains(stops->spelled, *id)) shown = id;
  }
  if (stops && shown && !stops->is_eos_in_prompts) return setting_id(model, wrong.key, *shown);

  const SpecialToken* beside = models_of(context)[0]->tokenizer().special(wrong.role);
  auto id = beside != nullptr && !beside->file.empty() ? tokenizer.id_of(beside->text) : std::nullopt;
  const bool is_from_beside = id.has_value();
  if (!id) id = shown;
  if (!id && stops) id = likely_eos(model, *stops, markers);
  if (!id) return std::nullopt;
  Fix fix = setting_id(model, wrong.key, *id);
  fix.assume(is_from_beside ? fmt::format("{} beside it belongs to the same model", beside->file)
                            : "the model was trained with that token as its EOS");
  return fix;
}

std::optional<Fix> also_stopping_on(const Model& model, const Stops& stops, std::uint64_t id) {
  const Markers markers = markers_of(model);
  // If a message already ends in a stop token, this one may only end a part of it.
  const auto is_stop = [&](const std::string& marker) {
    return marker == "eos_token" || contains(stops.ids, model.tokenizer().id_of(marker).value_or(UINT64_MAX));
  };
  if (stops.spare_key.empty() || std::ranges::any_of(markers.closing, is_stop)) return std::nullopt;
  // Among several tokens that are not spelled like an end, it may be the one after the role's name.
  if (markers.closing.size() > 1 && !is_turn_end(model.tokenizer().text_of(id).value_or(""))) return std::nullopt;
  Fix fix = setting_id(model, stops.spare_key, id);
  if (proven_end(model, markers) != id)
    fix.assume(fmt::format("the model writes {} only at the end of an answer", token_label(model.tokenizer(), id)));
  return fix;
}

std::optional<Fix> taking_template(const Context& context, const Model& model, const TemplateCopy& broken) {
  const auto is_own_token = [&](const std::string& marker) {
    return !looks_special(marker) || model.tokenizer().id_of(marker);
  };
  for (const TemplateCopy& copy : models_of(context)[0]->templates()) {
    if (!copy.is_read || copy.name != broken.name || !is_utf8(copy.text) || !has(copy.text, "{")) continue;
    jinja::Template parsed;
    if (defect_while([&] { parsed = jinja::parse(copy.text); }) || parsed.error ||
        !std::ranges::all_of(parsed.uses, is_available) ||
        std::ranges::any_of(parsed.lexemes, &jinja::Lexeme::is_raw) ||
        !std::ranges::all_of(markers_in(parsed).all, is_own_token))
      continue;
    return Fix{"replace it with " + copy.label(),
               {edit::SetKey{broken.file, broken.key, json::quote(copy.text)}},
               "the model was trained with that template"};
  }
  return std::nullopt;
}

}  // namespace ckpt_doctor::rules
