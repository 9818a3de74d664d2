#include "rules/text/stop_trial.hpp"

#include "analysis/chat/markers.hpp"
#include "analysis/context/language_model.hpp"
#include "formats/json/json.hpp"
#include "rules/behaviour/figures.hpp"
#include "rules/behaviour/garbling.hpp"
#include "rules/text/stop_fix.hpp"

namespace ckpt_doctor::rules::stop_token {
namespace {

constexpr double real_chance = 0.02;
constexpr double wish = 0.1;
constexpr double clear_wish = 0.5;

std::string label_of(const Chance& token) { return fmt::format("{} ({})", token.text, token.id); }

std::string chances_in(const Trial& trial, const Stopping& stopping, const std::optional<Chance>& other) {
  const std::string stops = stopping.stops.empty() ? "generate has no stop token"
                                                   : fmt::format("generate stops on {}, with a chance of {}",
                                                                 listing(transformed(stopping.stops, label_of)),
                                                                 percent(stop_chance_of(stopping)));
  return fmt::format("{}: {}.{}", trial.library, stops,
                     other ? fmt::format(" {} has {}.", other->text, percent(other->chance)) : "");
}

void report_wish(const Context& context, const Trial& trial, const Stopping& stopping, const Chance& wanted,
                 Findings& findings) {
  const std::string file = generation_source(context);
  const JsonFile* settings = context.checkpoint.json_file(file);
  Ids ids = json::numbers_in(setting(context, file, "eos_token_id"));
  // The run was before the fix, which changes no chance.
  if (settings != nullptr && settings->rewrite && contains(ids, wanted.id)) return;
  const bool ends_turn = stopping.turn_end && stopping.turn_end->id == wanted.id;
  Finding& finding =
      add_once(findings, ends_turn && wanted.chance >= clear_wish ? Severity::error : Severity::warning,
               settings != nullptr ? file : ".",
               fmt::format("the model ends its answer with {}, and generate does not stop there", label_of(wanted)));
  finding.details.push_back(chances_in(trial, stopping, wanted));
  const bool is_written = contains(ids, wanted.id);
  ids = transformed(stopping.stops, &Chance::id);
  ids.push_back(wanted.id);
  if (settings != nullptr && !is_written) finding.fix = stopping_on(context, file, ids);
  if (!finding.fix) {
    finding.help = fmt::format("add {} to eos_token_id in generation_config.json, or pass it to generate", wanted.id);
  } else if (!ends_turn) {
    finding.fix->assume(fmt::format("the model writes {} only at the end of an answer", label_of(wanted)));
  }
}

void report_unlearned(const Context& context, const Trial& trial, const Stopping& stopping, Findings& findings) {
  const std::optional<Chance>& end = stopping.turn_end;
  const bool stops_there = end && std::ranges::count(stopping.stops, end->id, &Chance::id) > 0;
  // Only someone who trained it to chat makes a turn marker its stop token.
  const bool is_for_chat = stops_there && chat::is_turn_end(end->text);
  Finding& finding = add_once(
      findings, is_for_chat ? Severity::warning : Severity::note, weights_name_of(context),
      end ? fmt::format("the model never learned to end its turn with {}", label_of(*end))
          : "the model does not stop after an answer, and its chat template ends the turn with no special token");
  finding.details.push_back(chances_in(trial, stopping, stops_there ? std::nullopt : end));
  finding.help =
      is_for_chat ? "keep that token in the labels of a fine-tune; with a LoRA, also train the embedding and the head"
                  : "that is right for a base model; a chat model would run on past its answer";
}

}  // namespace

void check_trials(const Context& context, Findings& findings) {
  for (const Trial& trial : *context.settings.trials) {
    if (!trial.stopping || stop_chance_of(*trial.stopping) >= real_chance) continue;
    // What a damaged model wants to write means nothing.
    const std::optional<Garbling> garbling = garbling_in(trial);
    if (garbling && garbling->severity == Severity::error) continue;
    const Stopping& stopping = *trial.stopping;
    if (stopping.favourite && stopping.favourite->chance >= wish) {
      report_wish(context, trial, stopping, *stopping.favourite, findings);
    } else if (!garbling || garbling->doubt.empty()) {
      report_unlearned(context, trial, stopping, findings);
    }
  }
}

}  // namespace ckpt_doctor::rules::stop_token
