#include <nlohmann/json.hpp>

#include "analysis/context/language_model.hpp"
#include "analysis/loaders/name_tables.hpp"
#include "formats/json/json.hpp"
#include "rules/gguf/checks.hpp"
#include "rules/gguf/table.hpp"
#include "rules/text/markers.hpp"

namespace ckpt_doctor::rules::gguf {
namespace {

constexpr const char* template_key = "tokenizer.chat_template";
constexpr const char* eos_key = "tokenizer.ggml.eos_token_id";

std::string setting_command(const std::string& option) {
  return fmt::format("write a copy with gguf-new-metadata {}, from the gguf package", option);
}

void check_lists(const GgufModel& model, Strings& faults) {
  const Vocabulary& tokens = *model.header.tokens;
  for (const char* key : {"tokenizer.ggml.scores", "tokenizer.ggml.token_type"}) {
    const GgufValue* list = model.header.find(key);
    if (list == nullptr) continue;
    if (!list->is_array || list->is_array_of(GgufScalar::string)) {
      faults.push_back(fmt::format("{} is {}, and must be an array of numbers", key, list->type_name()));
    } else if (list->count < tokens.size()) {
      faults.push_back(
          fmt::format("{} has {} entries for {}", key, with_commas(list->count), count_of(tokens.size(), "token")));
    }
  }
  if (!tokens.repeated().empty())
    faults.push_back(fmt::format(
        "{} repeated, on which llama.cpp aborts; the first is {} ({})", count_is(tokens.repeated().size(), "token"),
        tokens.text_of(tokens.repeated()[0]).value_or("").substr(0, 40), tokens.repeated()[0]));
}

void warn_of_unknown(const GgufModel& model, std::string_view what, const std::string& name, Findings& findings) {
  findings
      .add(Severity::warning, model.name(), "{} names the {} {}, which ckpt-doctor does not know", model.name(), what,
           json::quote(name.substr(0, 40)))
      .help = "a llama.cpp that lacks it refuses the file; use the one that converted it, or a newer one";
  findings.unchecked(Aspect::tokenizer, fmt::format("its {} is not known", what));
}

void check_vocabulary(const Context& /*context*/, const GgufModel& model, Findings& findings) {
  const GgufHeader& header = model.header;
  const std::string kind = header.text("tokenizer.ggml.model").value_or("");
  if (is_one_of(kind, {"none", "no_vocab"})) {
    if (!parts_of(model.architecture).empty() && !model.number("*.vocab_size"))
      findings.add(Severity::error, model.name(), "{} has no tokenizer, and {} is absent", model.name(),
                   model.key("*.vocab_size"));
    return;
  }
  if (!header.has_known_architecture)
    return findings.unchecked(Aspect::tokenizer, "it is not known which program reads it");
  Strings faults = faults_of_keys(model, model_table().at("tokenizer_keys"));
  const std::string pre = header.text("tokenizer.ggml.pre").value_or("");
  if (is_one_of(kind, {"gpt2", "gemma4"}) && header.find("tokenizer.ggml.merges") == nullptr && pre != "kimi-k2")
    faults.emplace_back("tokenizer.ggml.merges is absent");
  if (header.tokens) check_lists(model, faults);
  for (const std::string& fault : faults) findings.add(Severity::error, model.name(), "{}: {}", model.name(), fault);
  if (!kind.empty() && !is_in_table("tokenizers", kind)) warn_of_unknown(model, "tokenizer", kind, findings);
  if (kind != "gpt2") return;
  if (pre.empty()) {
    findings
        .add(Severity::warning, model.name(),
             "{} does not name its pre-tokenizer, so llama.cpp may split text otherwise than in training", model.name())
        .details = {"tokenizer.ggml.pre is absent, as in files from before April 2024."};
  } else if (!is_in_table("pre_tokenizers", pre)) {
    warn_of_unknown(model, "pre-tokenizer", pre, findings);
  }
}

void check_ids(const Context& /*context*/, const GgufModel& model, Findings& findings) {
  if (!model.header.tokens) return;
  const std::uint64_t count = model.header.tokens->size();
  for (const auto& [key, value] : model.header.keys) {
    const auto id = key.starts_with("tokenizer.ggml.") && key.ends_with("_token_id") ? value.number() : std::nullopt;
    // Converters have written -1 for a token that the model does not have.
    if (!id || id < count || (id == UINT32_MAX && key != eos_key)) continue;
    Finding& finding = findings.add(key == eos_key ? Severity::error : Severity::warning, model.name(),
                                    "{}: {} is {}, and there are {}", model.name(), key, *id, count_of(count, "token"));
    finding.details = {"llama.cpp only warns, and takes its default id."};
    finding.help = setting_command("--special-token NAME TEXT");
  }
}

void check_stops(const Context& /*context*/, const GgufModel& model, Findings& findings) {
  const GgufHeader& header = model.header;
  if (!header.tokens || header.tokens->size() == 0)
    return findings.unchecked(Aspect::generation, model.name() + " has no tokens");
  if (model.number("*.pooling_type") > 0 || model.number("*.attention.causal") == 0) return;
  Tokenizer tokenizer{.vocabulary = header.tokens.get()};
  const bool is_bpe = header.text("tokenizer.ggml.model") == "gpt2";
  if (is_bpe && header.find(eos_key) == nullptr) {
    findings
        .add(Severity::warning, model.name(), "{} has no {}, so llama.cpp stops on {}", model.name(), eos_key,
             token_label(tokenizer, 11))
        .help = setting_command("--special-token eos TEXT");
    return;
  }
  const std::uint64_t eos = header.number(eos_key).value_or(2);
  std::vector<std::uint64_t> stops{eos};
  for (const char* key : {"tokenizer.ggml.eot_token_id", "tokenizer.ggml.eom_token_id"})
    stops.push_back(header.number(key).value_or(eos));
  for (const std::string& text : name_tables().llama_cpp_stops) stops.push_back(tokenizer.id_of(text).value_or(eos));
  if (header.text("tokenizer.ggml.pre") == "flint") {
    for (const char* text : {"<|user|>", "<|observation|>"}) stops.push_back(tokenizer.id_of(text).value_or(eos));
  }
  if (const auto text = tokenizer.text_of(eos)) tokenizer.specials.push_back({"eos_token", *text, model.name()});
  const std::string source = header.text(template_key).value_or("");
  auto end = turn_end_outside(stops, tokenizer, source);
  // A template that prints no stop token at all ends a turn with whichever token follows the content.
  Markers markers;
  defect_while([&] { markers = markers_in(jinja::parse(source)); });
  const auto is_stop = [&](const std::string& marker) {
    return contains(stops, tokenizer.id_of(marker).value_or(UINT64_MAX));
  };
  // The marker that opens the answer would stop it at once.
  const std::string_view prompt =
      std::string_view(source).substr(std::min(source.rfind("add_generation_prompt"), source.size()));
  const std::string last = markers.after_content.empty() ? "" : markers.after_content.back();
  if (!end && !has(source, "eos_token") && !has(source, tokenizer.text_of(eos).value_or("")) &&
      std::ranges::none_of(markers.all, is_stop) && looks_special(last) && !has(prompt, last) && tokenizer.id_of(last))
    end = last;
  if (!end) return;
  Finding& finding = findings.add(Severity::warning, model.name(),
                                  "{}: the chat template ends a turn with {}, and llama.cpp does not stop there",
                                  model.name(), token_label(tokenizer, tokenizer.id_of(*end).value_or(0)));
  finding.details = {fmt::format("Its EOS is {}.", token_label(tokenizer, eos))};
  finding.help = setting_command("--special-token eos " + shell_quote(*end));
}

void check_marker_types(const GgufModel& model, const Markers& markers, Findings& findings) {
  constexpr std::uint64_t normal = 1;
  const GgufValue* types = model.header.find("tokenizer.ggml.token_type");
  Strings split_markers;
  Strings absent;
  for (const std::string& marker : markers.all) {
    const auto id = model.header.tokens->id_of(marker);
    if (!looks_special(marker)) continue;
    // llama.cpp gives the stop tokens that it knows their type by itself.
    const bool is_retyped = contains(name_tables().llama_cpp_stops, marker) || has(marker, "fim") ||
                            is_one_of(marker, {"<|channel|>", "<|message|>", "<|start|>", "<|constrain|>"});
    if (!id) absent.push_back(marker);
    if (id && !is_retyped && (types == nullptr || types->number(*id) == normal)) split_markers.push_back(marker);
  }
  if (!split_markers.empty())
    findings
        .add(Severity::warning, model.name(),
             "{}: the chat template prints {}, typed as normal, which llama.cpp cuts into pieces", model.name(),
             listing(split_markers))
        .help = "mark them as special in the source model's tokenizer, and convert it again";
  if (!absent.empty())
    findings.add(
        !markers.ends_with_eos && std::ranges::any_of(absent, is_turn_end) ? Severity::warning : Severity::note,
        model.name(), "{}: the chat template prints {}, which the vocabulary lacks", model.name(), listing(absent));
}

void check_templates(const Context& /*context*/, const GgufModel& model, Findings& findings) {
  for (const auto& entry : model.header.keys) {
    const std::string& key = entry.first;
    if (!entry.second.is(GgufScalar::string) || !key.starts_with(template_key)) continue;
    const std::string& source = entry.second.bytes;
    const auto defect = defect_while([&] {
      const jinja::Template parsed = jinja::parse(source);
      if (!parsed.error && key == template_key && model.header.tokens)
        check_marker_types(model, markers_in(parsed), findings);
      if (std::ranges::any_of(parsed.lexemes, &jinja::Lexeme::is_raw) && !parsed.error && key == template_key)
        findings
            .add(Severity::error, model.name(), "{}: {} has a raw block, which llama.cpp's Jinja lacks", model.name(),
                 key)
            .help = "write its text as a string, and " + setting_command("--chat-template-file FILE");
      if (!parsed.error) return;
      findings
          .add(key == template_key ? Severity::error : Severity::warning, model.name(),
               "{}: {} is not valid Jinja: {}: {}", model.name(), key, line_and_column(source, parsed.error->offset),
               parsed.error->message)
          .help = setting_command("--chat-template-file FILE");
    });
    if (defect) findings.unchecked(Aspect::chat_template, key + " " + defect->message);
  }
}

}  // namespace

Check tokenizer_config() { return on_kind(GgufKind::model, check_vocabulary); }
Check token_id_mismatch() { return on_kind(GgufKind::model, check_ids); }
Check stop_token() { return on_kind(GgufKind::model, check_stops); }
Check chat_template() { return on_kind(GgufKind::model, check_templates); }

}  // namespace ckpt_doctor::rules::gguf
