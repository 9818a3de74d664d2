#include <nlohmann/json.hpp>

#include "analysis/context/language_model.hpp"
#include "engine/versions.hpp"
#include "formats/json/json.hpp"
#include "rules/config/retyping.hpp"
#include "rules/text/pad_fixes.hpp"

namespace ckpt_doctor::rules::generation_config {
namespace {

// The generation settings of one file. Version 4 validates those of config.json too, even beside the other file.
class SettingsCheck {
 public:
  SettingsCheck(const Context& context, std::string file, Findings& findings)
      : context_(context), file_(std::move(file)), values_(context.checkpoint.json(file_)), findings_(findings) {}

  void check_loading() {
    refuse_at_load("max_new_tokens", number("max_new_tokens").value_or(1) <= 0, "it must be above 0",
                   "no limit was meant");
    const double sequences = number("num_return_sequences").value_or(1);
    refuse_at_load("num_return_sequences", sequences > beams() && (beams() > 1 || !samples()),
                   "that takes sampling, or as many beams", "one sequence was meant");
    const Json* stopping = json::find(values_, "/early_stopping");
    refuse_at_load(
        "early_stopping",
        stopping != nullptr && !stopping->is_boolean() && *stopping != "never" && *stopping != 0 && *stopping != 1,
        R"(it must be true, false or "never")", "the default was meant");
    const Json* pad = file_ == config_name() ? nullptr : json::find(values_, "/pad_token_id");
    refuse_at_load("pad_token_id", pad != nullptr && !pad->is_number(), "it must be one id",
                   "generate may pad with EOS");
    const auto cache = json::find_string(values_, "/cache_implementation");
    refuse_at_load("cache_implementation", "there is no such cache", "", [&](Release release) {
      return cache && release != Release::v4_39 && !is_listed(release, "caches", *cache);
    });
    for (const char* key : {"early_stopping", "num_beams", "num_return_sequences"}) {
      refuse_at_load(key, "it cannot be null", "", [&](Release release) {
        return values_.contains(key) && values_[key].is_null() &&
               (release == Release::v4_39 || (release == Release::v4_57 && file_ != config_name()));
      });
    }
    const bool takes_any_key = file_ != config_name() && json::find_flag(values_, "/_from_model_config") != true;
    for (const char* key : {"logits_processor", "stopping_criteria", "prefix_allowed_tokens_fn", "synced_gpus",
                            "assistant_model", "streamer", "negative_prompt_ids", "negative_prompt_attention_mask"}) {
      const bool steers =
          json::is_truthy(json::find(values_, fmt::format("/{}", key))) && !is_one_of(key, {"synced_gpus", "streamer"});
      refuse_at_load(key, takes_any_key && values_.contains(key), "it is an argument of generate",
                     steers ? "whoever calls generate passes it, or does not need it" : "");
    }
  }

  void check_generating() {
    check_factor("repetition_penalty");
    for (const char* key : {"num_beams", "max_new_tokens", "max_length"}) check_type(key, "integer");
    refuse("num_beams", number("num_beams") == 0, "it must be at least 1");
    if (samples()) {
      check_sampling();
    } else {
      check_type("top_k", "integer");
    }
    const Json* eos = json::find(values_, "/eos_token_id");
    if (Finding* finding = refuse(
            "eos_token_id", eos != nullptr && std::ranges::any_of(*eos, [](const Json& id) { return !id.is_number(); }),
            "it must hold ids"))
      finding->fix = spelling_as_ids(*eos);
    if (json::find(values_, "/stop_strings") != nullptr)
      findings_.add(Severity::warning, file_,
                    "{} has stop_strings, so generate raises unless it is given the tokenizer", file_);
    if (json::find_flag(values_, "/use_cache") == false)
      findings_
          .add(Severity::note, file_, "use_cache is false in {}, so generate computes every token again at each step",
               file_)
          .help = "gradient checkpointing switches it off; set it to true for inference";
  }

  // Before it saves, version 4 moves the settings of config.json into the other file.
  void check_saving(const Json& beside) {
    const auto is_own = [&](const char* key) {
      return json::find(values_, fmt::format("/{}", key)) != nullptr &&
             (file_ != config_name() || !beside.contains(key));
    };
    const auto changed = [&](std::initializer_list<std::pair<const char*, double>> defaults) {
      Strings keys;
      for (const auto& [key, usual] : defaults) {
        if (is_own(key) && number(key) != usual) keys.emplace_back(key);
      }
      return keys;
    };
    const Strings sampling = changed({{"temperature", 1},
                                      {"top_k", 50},
                                      {"top_p", 1},
                                      {"typical_p", 1},
                                      {"min_p", -1},
                                      {"epsilon_cutoff", 0},
                                      {"eta_cutoff", 0}});
    if (!samples() && json::find_flag(beside, "/do_sample") != true && !sampling.empty()) {
      Finding& finding = refuse_at_save(fmt::format("{} without do_sample", listing(sampling)));
      finding.details.emplace_back("generate ignores such values, and vLLM uses them.");
      if (!is_overruled() && could_sample()) {
        finding.fix = Fix{"set do_sample to true", {edit::SetJson{file_, "/do_sample", "true"}}};
        finding.fix->assume("sampling was meant; generate then stops giving the same answer each time");
      }
    }
    Strings searching = changed({{"length_penalty", 1}});
    if (is_own("early_stopping") && (values_["early_stopping"] == true || values_["early_stopping"] == "never"))
      searching.emplace_back("early_stopping");
    if (beams() == 1 && json::find_unsigned(beside, "/num_beams").value_or(1) == 1 && !searching.empty())
      refuse_at_save(listing(searching) + " with one beam");
    if (!is_overruled() && number("pad_token_id").value_or(0) < 0) report_negative_pad();
    if (json::find_flag(values_, "/output_scores") == true &&
        json::find_flag(values_, "/return_dict_in_generate") != true)
      refuse_at_save("output_scores without return_dict_in_generate");
  }

 private:
  [[nodiscard]] std::optional<double> number(const char* key) const {
    return values_.contains(key) && values_[key].is_number() ? std::optional(values_[key].get<double>()) : std::nullopt;
  }
  [[nodiscard]] bool is_overruled() const { return file_ != generation_source(context_); }
  [[nodiscard]] bool samples() const { return json::find_flag(values_, "/do_sample") == true; }
  [[nodiscard]] double beams() const { return std::max(number("num_beams").value_or(1), 1.0); }
  [[nodiscard]] std::string shown(const std::string& key) const {
    return fmt::format("{} is {} in {}", key, json::excerpt(values_[key]), file_);
  }

  void refuse_at_load(const std::string& key, std::string_view why, const char* guess,
                      const std::function<bool(Release)>& fails) {
    const auto affected = affected_versions(context_, writer_version(context_), [&](Release release) {
      return !(is_overruled() && architecture::is_version_5(release)) && fails(release);
    });
    if (!affected) return;
    affected->add(findings_, file_, "{}, and {} does not load the model: {}", shown(key), affected->who, why).fix =
        Fix{"remove " + key, {edit::SetJson{file_, "/" + key, std::nullopt}}, guess};
  }
  void refuse_at_load(const std::string& key, bool fails, std::string_view why, const char* guess) {
    refuse_at_load(key, why, guess, [=](Release /*release*/) { return fails; });
  }

  Finding* refuse(const std::string& key, bool fails, std::string_view why) {
    return fails ? &findings_.add(Severity::error, file_, "{}, and generate raises: {}", shown(key), why) : nullptr;
  }

  Finding& refuse_at_save(const std::string& fault) {
    Finding& finding = findings_.add(Severity::warning, file_, "{} has {}", file_, fault);
    finding.details = {
        "The model loads. save_pretrained of transformers 4 then raises, before it has written the weights."};
    return finding;
  }

  void report_negative_pad() {
    Finding& finding = refuse_at_save("a negative pad_token_id");
    finding.details.emplace_back("In a batch, generate raises once one text has ended.");
    const std::uint64_t rows = rows_of(embedding_of(context_));
    finding.fix = padding_with_stop(context_, file_, rows);
    const Json* other = setting(context_, config_name(), "pad_token_id");
    if (!finding.fix || file_ == config_name() || other == nullptr || *other != values_["pad_token_id"]) return;
    if (const auto more = padding_with_stop(context_, config_name(), rows); more && more->is_safe())
      finding.fix->edits.push_back(more->edits.at(0));
  }

  // Returns whether the value has another type. Nothing looks at one that equals `idle`.
  bool check_type(const std::string& key, std::string_view kind, std::optional<int> idle = std::nullopt) {
    const Json* value = json::find(values_, "/" + key);
    const bool is_wrong =
        value != nullptr && kind_of(*value) != kind && !(idle && *value == *idle) && (idle || value->is_string());
    if (Finding* finding = refuse(
            key, is_wrong, kind == "float" ? "it must be a number with a decimal point" : "it must be a whole number"))
      finding->fix = retyping(file_, "/" + key, *value, kind);
    return is_wrong;
  }

  void check_factor(const char* key) {
    if (!check_type(key, "float", 1)) refuse(key, number(key).value_or(1) <= 0, "it must be above 0");
  }

  [[nodiscard]] bool could_sample() const {
    // These kinds of beam search refuse to sample.
    if (number("num_beam_groups").value_or(1) > 1 || json::find(values_, "/force_words_ids") != nullptr) return false;
    Findings trial("", context_.settings);
    SettingsCheck(context_, file_, trial).check_sampling();
    return trial.found.empty();
  }

  void check_sampling() {
    check_factor("temperature");
    if (Finding* finding = check_type("top_k", "integer", 0)
                               ? nullptr
                               : refuse("top_k", number("top_k").value_or(0) < 0, "it cannot be negative"))
      finding->fix = Fix{"set it to 0, which turns it off in vLLM too", {edit::SetJson{file_, "/top_k", "0"}}};
    check_type("top_p", "float");
    refuse("top_p", number("top_p").value_or(0) < 0, "it cannot be negative");
    refuse("min_p", number("min_p").value_or(0) < 0 || number("min_p").value_or(0) > 1, "it must lie between 0 and 1");
    refuse("typical_p", number("typical_p").value_or(1) <= 0, "it must be above 0");
  }

  [[nodiscard]] std::optional<Fix> spelling_as_ids(Json stops) const {
    const AutoTokenizer& tokenizer = tokenizer_of(context_);
    Fix fix;
    for (Json& stop : stops) {
      if (stop.is_number()) continue;
      if (!stop.is_string()) return std::nullopt;
      const std::string text = stop;
      const auto token = tokenizer.id_of(text);
      const auto id = parse_number(text) ? parse_number(text) : token;
      if (!id) return std::nullopt;
      if (token && token != id && id != tokenizer.special_id("eos_token"))
        fix.assume(fmt::format("{} is an id, and not the token with that text", json::quote(text)));
      stop = *id;
    }
    fix.summary = "set it to " + stops.dump();
    fix.edits = {edit::SetJson{file_, "/eos_token_id", stops.dump()}};
    return fix;
  }

  const Context& context_;
  std::string file_;
  const Json& values_;
  Findings& findings_;
};

void check(const Context& context, Findings& findings) {
  if (!context.checkpoint.has(Part::generation) && !generates_text(context)) return;
  if (!generates_text(context))
    return findings.unchecked(Aspect::generation, "no config names a class that is known to generate text");
  const std::string source = generation_source(context);
  if (source == config_name()) {
    findings.unchecked(Aspect::generation, "generation_config.json could not be read");
  } else {
    SettingsCheck overruled(context, config_name(), findings);
    overruled.check_loading();
    overruled.check_saving(context.checkpoint.json(source));
  }
  SettingsCheck settings(context, source, findings);
  settings.check_loading();
  settings.check_generating();
  settings.check_saving(context.checkpoint.json(source == config_name() ? generation_config_name : config_name()));
}

}  // namespace

Rule rule() {
  return {
      .name = "generation-config",
      .stage = Stage::text,
      .aspect = Aspect::generation,
      .summary = "A generation setting makes loading, `generate` or the next save raise.",
      .explanation =
          "transformers checks some settings when it loads the model, and others only when it generates. Sampling "
          "values without `do_sample` load, and make transformers 4 raise at the next save, which may be the end of "
          "a training run. `use_cache: false` only slows generation down, and is a note.",
      .cause =
          "The file was edited by hand, often with values that vLLM or an API accepts, such as `top_k: -1` or "
          "`temperature: 0`.",
      .advice = "correct or remove that setting",
      .repair =
          "A value of the wrong type is written in the right one, and a setting that changes no result is removed. "
          "A negative pad id becomes the stop token. "
          "Removing any other, or switching sampling on, is unsafe.",
      .messages = {"GenerationConfig is invalid", "The generation config instance is invalid",
                   "`max_new_tokens` must be greater than 0", "`early_stopping` must be a boolean",
                   "Invalid `cache_implementation`", "do not support `num_return_sequences`",
                   "has to be smaller or equal to `num_beams`", "is not a valid argument of `GenerationConfig`",
                   "has to be a strictly positive float", "has to be a strictly positive integer",
                   "`top_p` has to be a float", "`min_p` has to be a float", "`typical_p` has to be a float",
                   "There are one or more stop strings", "new(): invalid data type 'str'",
                   "transformers/generation/*not supported between instances of",
                   "transformers/generation/*ZeroDivisionError", "too many dimensions 'str'",
                   "transformers/generation/*cannot be interpreted as an integer"},
      .check = check,
  };
}

}  // namespace ckpt_doctor::rules::generation_config
