#include <nlohmann/json.hpp>

#include "analysis/chat/markers.hpp"
#include "analysis/context/language_model.hpp"
#include "analysis/loaders/chat_templates.hpp"
#include "formats/gguf/table.hpp"
#include "formats/json/json.hpp"
#include "rules/text/key_fixes.hpp"
#include "rules/text/stop_fix.hpp"
#include "rules/text/stop_trial.hpp"

namespace ckpt_doctor::rules::stop_token {
namespace {

std::string stop_labels(const Tokenizer& tokenizer, const Ids& stops) {
  Strings labels;
  for (const std::uint64_t id : stops) labels.push_back(labels.size() < 4 ? token_label(tokenizer, id) : "");
  return listing(labels);
}

// An EOS may be a mere separator, or belong to the encoder. Only the chat template shows how answers ended in training.
void state_guesses(const Context& context, const Model& model, const Ids& stops, const Ids& wanted, Fix& fix) {
  const AutoTokenizer& tokenizer = tokenizer_of(context);
  const Strings ends = chat::endings_of(model).of_answer(tokenizer);
  const Ids added(wanted.begin() + std::ssize(stops), wanted.end());
  const auto ends_answers = [&](std::uint64_t id) { return contains(ends, tokenizer.text_of(id)); };
  const SpecialToken* eos = tokenizer.special("eos_token");
  if (!std::ranges::all_of(added, ends_answers) || std::ranges::any_of(stops, ends_answers) ||
      (eos != nullptr && eos->file.empty()) ||
      json::find_flag(context.checkpoint.config(), "/is_encoder_decoder") == true)
    fix.assume(fmt::format("the model writes {} only at the end of an answer", stop_labels(tokenizer, added)));
  if (!is_known_generator(context)) fix.assume("the model's own code takes a list of stop tokens");
  const std::string old = stops.empty() ? "" : tokenizer.text_of(stops[0]).value_or("");
  if (!stops.empty() && tokenizer.find_added(old) == nullptr && !old.starts_with('<') && !old.starts_with('['))
    fix.assume("this is the model's own tokenizer, though the old stop id is no special token in it");
}

void say_what_targets_do(const Context& context, const std::string& token, bool is_eos, Finding& finding) {
  if (contains(context.settings.targets, "vllm"))
    finding.details.emplace_back(is_eos ? "vLLM stops there, since it adds the tokenizer's EOS."
                                        : "vLLM runs past it too.");
  if (!contains(context.settings.targets, "llama.cpp")) return;
  finding.details.emplace_back(is_eos ? "llama.cpp stops there, since its converter takes the tokenizer's EOS."
                               : gguf::is_in_table("stop_spellings", token)
                                   ? "llama.cpp stops there, since it knows that spelling."
                                   : "llama.cpp runs past it too.");
}

bool check_eos(const Context& context, const Model& model, const std::string& file, const Ids& stops,
               Findings& findings) {
  const AutoTokenizer& tokenizer = tokenizer_of(context);
  const Tensor* embedding = embedding_of(context);
  auto eos = tokenizer.special_id("eos_token");
  if (eos && embedding != nullptr && *eos >= embedding->shape()[0]) eos.reset();  // a tokenizer-mismatch
  Ids wanted = stops.empty() ? json::numbers_in(setting(context, config_name(), "eos_token_id")) : stops;
  // Without the key, config.json leaves the class's default, which the table does not have.
  if ((stops.empty() && file == config_name()) ||
      (wanted.empty() && json::find_flag(context.checkpoint.config(), "/is_encoder_decoder") == true))
    return false;
  if (eos && !contains(wanted, *eos)) wanted.push_back(*eos);
  if (wanted == stops) return false;
  Finding& finding = stops.empty()
                         ? findings.add(Severity::warning, file,
                                        "generation_config.json has no eos_token_id, so generate never stops by itself")
                         : findings.add(Severity::warning, file, "generate does not stop on the tokenizer's EOS, {}",
                                        token_label(tokenizer, wanted.back()));
  if (!stops.empty()) finding.details = {fmt::format("{} has it stop on {}.", file, stop_labels(tokenizer, stops))};
  if (eos) say_what_targets_do(context, "", true, finding);
  finding.fix = stopping_on(context, file, wanted);
  if (finding.fix)
    state_guesses(context, model, stops, wanted, *finding.fix);
  else
    finding.help = "if the model ends its answers with that token, pass its id to generate as eos_token_id";
  return true;
}

void check_converted_eos(const Context& context, const chat::Endings& endings, Findings& findings) {
  const auto eos = tokenizer_of(context).special_id("eos_token");
  if (!eos || !contains(context.settings.targets, "llama.cpp")) return;
  const auto end = chat::turn_end_in(endings, tokenizer_of(context));
  if (!end || chat::stops_after_answer(endings, tokenizer_of(context), {*eos}) ||
      gguf::is_in_table("stop_spellings", *end))
    return;
  findings
      .add(Severity::warning, tokenizer_config_name,
           "llama.cpp does not stop on {}, with which the chat template ends a turn", *end)
      .help = "its converter keeps one stop token; make this one the tokenizer's eos_token";
}

// The model learns no end at all, or one that is no token.
void report_endless_answer(const Model& model, const TemplateCopy& used, const Stops& stops, Findings& findings,
                           chat::Conversation conversation = chat::Conversation::answered) {
  const auto prompts = chat::prompts_of(used.text, chat::tokens_of(model));
  const jinja::Rendering& answered = prompts->of(conversation);
  const std::size_t end = answered.text.find(chat::turns[1]) + chat::turns[1].size();
  Finding& finding = findings.add(Severity::warning, used.file, "{} ends an answer with no token at which {} stops",
                                  used.label(), stops.program);
  finding.details = {fmt::format("For {}, it gives {}", description_of(conversation),
                                 chat::excerpt_at(answered.text, end, chat::turns[1].size())),
                     fmt::format("That is printed at {}.", line_and_column(used.text, answered.origin_of(end - 1)))};
  finding.help =
      fmt::format("print {} after each answer, or a model that is trained with this template never learns to stop",
                  token_label(model.tokenizer(), stops.ids[0]));
}

// The template has a stop token after some answers. Gives a conversation in which the last, or an earlier one, has
// none.
std::optional<chat::Conversation> with_open_answer(const Model& model, const TemplateCopy& used,
                                                   const chat::Endings& endings, const Stops& stops) {
  const auto closes = [&](const std::string& marker) {
    return chat::is_turn_end(marker) || contains(stops.ids, model.tokenizer().id_of(marker).value_or(UINT64_MAX));
  };
  if (std::ranges::none_of(endings.between, closes)) return chat::Conversation::several;
  if (!endings.of_last.empty()) return std::nullopt;
  // Some models stop at the token that opens the next question.
  const auto prompts = chat::prompts_of(used.text, chat::tokens_of(model));
  const std::string& text = prompts->of(chat::Conversation::answered).text;
  const bool opens =
      !chat::is_turn_end(endings.between[0]) && has(text.substr(0, text.find(chat::turns[0])), endings.between[0]);
  return opens || !closes(endings.between[0]) ? std::nullopt : std::optional(chat::Conversation::answered);
}

void check_turn_end(const Context& context, const Model& model, Stops stops, Findings& findings) {
  const Tokenizer& tokenizer = model.tokenizer();
  const std::vector<TemplateCopy> copies = model.templates();
  const TemplateCopy* used = default_template(copies);
  if (used == nullptr || stops.ids.empty() || !has(used->text, "{") || !tokenizer.has_known_ids()) return;
  const chat::Endings endings = chat::endings_of(model);
  if (!endings.is_known) return findings.unchecked(Aspect::generation, "the chat template shows no end of an answer");
  // A folder may be a base model to train on. A self-contained file is made to be run, and its template is used.
  const bool is_for_chat = model.own_files != nullptr;
  if (chat::stops_after_answer(endings, tokenizer, stops.ids)) {
    if (const auto conversation = with_open_answer(model, *used, endings, stops))
      report_endless_answer(model, *used, stops, findings, *conversation);
    if (!is_for_chat) check_converted_eos(context, endings, findings);
    return;
  }
  auto end = chat::turn_end_in(endings, tokenizer);
  // Only one that is there when no turn follows closes the answer.
  if (!end && !endings.of_last.empty() && tokenizer.id_of(endings.of_last[0]) &&
      contains(endings.between, endings.of_last[0]))
    end = endings.of_last[0];
  // Another special token there is no convention of a base model.
  if (end && !chat::is_turn_end(*end) &&
      std::ranges::any_of(std::array{"bos_token", "pad_token", "unk_token"},
                          [&](const char* role) { return tokenizer.special_id(role) == tokenizer.id_of(*end); }) &&
      !is_for_chat)
    end.reset();
  if (!end) {  // chat-template reports a marker that is no token.
    const auto is_plain = [&](const std::string& marker) {
      return chat::looks_special(marker) && !tokenizer.id_of(marker);
    };
    if (std::ranges::none_of(endings.of_answer(tokenizer), is_plain))
      report_endless_answer(model, *used, stops, findings);
    return;
  }
  const std::uint64_t id = tokenizer.id_of(*end).value_or(0);
  Finding& finding = findings.add(is_for_chat ? Severity::warning : Severity::note, stops.file,
                                  "the chat template ends a turn with {}, and {} does not stop there",
                                  token_label(tokenizer, id), stops.program);
  if (is_for_chat) {
    finding.details = {fmt::format("Its EOS is {}.", token_label(tokenizer, stops.ids[0]))};
    finding.fix = also_stopping_on(model, stops, id);
    return;
  }
  stops.ids.push_back(id);
  finding.details = {"That is right for a base model. A chat model runs on past its answer."};
  say_what_targets_do(context, *end, false, finding);
  finding.help = fmt::format(
      "for a chat model, set eos_token_id to {} in generation_config.json, and eos_token to {} in "
      "tokenizer_config.json",
      Json(stops.ids).dump(), *end);
}

// Version 5 writes no special_tokens_map.json, so one that overrules its EOS is left from another model.
bool has_stale_eos(const Context& context) {
  const SpecialToken* eos = tokenizer_of(context).special("eos_token");
  const Json* saved = json::find(context.checkpoint.tokenizer_config(), "/eos_token");
  return eos != nullptr && saved != nullptr && token_text(*saved) != eos->text &&
         tokenizer_writer(context) == Version::transformers5;
}

void check(const Context& context, const Model& model, Findings& findings) {
  const std::optional<Stops> stops = model.stops();
  if (!stops) return;
  if (model.own_files == nullptr) {
    // Only a folder states its EOS twice, in the tokenizer and in the settings.
    if (has_stale_eos(context)) return;  // a tokenizer-config
    if (!model.tokenizer().special_id("eos_token")) findings.unchecked(Aspect::generation, "no tokenizer names an EOS");
    if (check_eos(context, model, stops->file, stops->ids, findings)) return;
  } else if (!model.tokenizer().has_known_ids() || model.tokenizer().vocabulary->size() == 0) {
    return findings.unchecked(Aspect::generation, stops->file + " has no tokens");
  }
  if (const auto& eos = stops->unstated_eos) {
    findings
        .add(Severity::warning, eos->file, "{} has no {}, so {} stops on {}", eos->file, eos->key, stops->program,
             token_label(model.tokenizer(), eos->id))
        .fix = restoring_id(context, model, *eos);
  } else {
    check_turn_end(context, model, *stops, findings);
  }
}

}  // namespace

Rule rule() {
  return {
      .name = "stop-token",
      .stage = Stage::text,
      .aspect = Aspect::generation,
      .summary = "`generate` does not stop where the model ends its answer.",
      .explanation =
          "It stops only on `eos_token_id` of generation_config.json, or of config.json if that file is absent. The "
          "tokenizer plays no part, so the model runs on to the length limit. vLLM adds the tokenizer's EOS. llama.cpp "
          "takes only that one, and tokens whose spelling it knows. A chat template that ends turns with another token "
          "is a note, because base models are published that way. "
          "In a GGUF file it is a warning, and so is a template that ends an answer with no token at all. `--run` asks "
          "the model itself, at the end of an answer in its own template. "
          "It is an error if the model then clearly wants the template's end of turn, and that is no stop token.",
      .cause =
          "The tokenizer got a new EOS for a fine-tune, and the generation config is still the base model's, as after "
          "merging a LoRA. Set `model.generation_config.eos_token_id` before saving.",
      .repair =
          "The tokenizer's EOS is added to the stop tokens, and the old ones stay. That is safe if the chat template "
          "ends the assistant's turn with it, and with none of the old ones. A class with its own `generate` has no "
          "fix. A GGUF file gets the token as its end of turn, and keeps its EOS. With `--run`, the token that the "
          "model wants is added. That is safe if the template ends the turn with it too.",
      .check = on_models(check),
      .trial_check = check_trials,
  };
}

}  // namespace ckpt_doctor::rules::stop_token
