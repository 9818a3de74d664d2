#include <nlohmann/json.hpp>

#include "analysis/context/language_model.hpp"
#include "formats/json/json.hpp"
#include "rules/text/key_fixes.hpp"
#include "rules/text/pad_fixes.hpp"

namespace ckpt_doctor::rules::token_id_mismatch {
namespace {

void check_range(const Context& context, const Model& model, Findings& findings) {
  const std::vector<TokenId> ids = model.token_ids();
  if (ids.empty()) return;
  // A strict loader has just as many rows, or another fault.
  const std::uint64_t rows = model.is_strict ? model.tokenizer().vocabulary->size() : rows_of(model.embedding());
  const std::string bound =
      model.is_strict ? "the vocabulary has " + count_of(rows, "token") : "the embedding has " + count_of(rows, "row");
  for (const TokenId& token : ids) {
    if (token.id < rows) continue;
    Finding& finding =
        findings.add(token.severity, token.file, "{} in {} is {}, and {}", token.key, token.file, token.id, bound);
    finding.details = {token.effect};
    if (model.own_files != nullptr) {
      finding.fix = restoring_id(context, model, token);
    } else if (token.role == "pad_token") {
      finding.fix =
          (token.severity == Severity::error ? using_tokenizers_pad : padding_with_stop)(context, token.file, rows);
    }
  }
}

void check_agreement(const Context& context, const std::string& file, std::uint64_t rows, Findings& findings) {
  const AutoTokenizer& tokenizer = tokenizer_of(context);
  const auto type = type_traits(context);
  const bool pools_before_pad = file == config_name() && type && type->has("generators") && !type->has("processor") &&
                                tokenizer.special("cls_token") == nullptr &&
                                class_named_in(context.checkpoint.config()).ends_with("ForSequenceClassification");
  if (!pools_before_pad && !generates_text(context)) return;
  for (const std::string role : {"bos_token", "pad_token"}) {
    const auto id = tokenizer.special_id(role);
    const auto ids = json::numbers_in(setting(context, file, role + "_id"));
    const bool is_pad = role == "pad_token";
    if (is_pad && pools_before_pad && setting(context, file, "pad_token_id") == nullptr)
      findings.add(Severity::note, file,
                   "config.json has no pad_token_id, so the classifier takes only one text at a time");
    if (!id || ids.size() != 1 || ids[0] == id || (is_pad && ids[0] >= rows) || (!is_pad && pools_before_pad)) continue;
    Finding& finding = findings.add(pools_before_pad ? Severity::warning : Severity::note, file,
                                    "{}_id in {} is {}, and the tokenizer's is {}", role, file,
                                    token_label(tokenizer, ids[0]), token_label(tokenizer, *id));
    if (!pools_before_pad) continue;
    finding.details = {"The classifier scores the last token before that id, so in a padded batch it scores padding."};
    finding.fix = using_tokenizers_pad(context, file, rows);
  }
}

void check_image_token(const Context& context, Findings& findings) {
  const Json& names = context.checkpoint.tokenizer_config();
  const std::string text = json::find_string(names, "/extra_special_tokens/image_token")
                               .value_or(json::find_string(names, "/image_token").value_or(""));
  const auto id = tokenizer_of(context).id_of(text);
  const auto type = type_traits(context);
  if (!id || !type || !type->has("processor")) return;
  for (const std::string key : {"image_token_id", "image_token_index"}) {
    const auto wanted = json::find_unsigned(context.checkpoint.config(), "/" + key);
    if (!wanted || wanted == id) continue;
    findings
        .add(Severity::warning, config_name(), "{} in config.json is {}, and the tokenizer's image token is {}", key,
             *wanted, token_label(tokenizer_of(context), *id))
        .details = {"The model then finds no place in the text for an image."};
  }
}

// Calls `visit` with the text and the id of each token that a post-processor adds, at any depth.
void for_each_inserted(Json& step, const std::function<void(const std::string&, Json&)>& visit) {
  const auto take = [&](const Json& text, Json& id) {
    if (text.is_string() && id.is_number_unsigned()) visit(text, id);
  };
  if (!step.is_structured()) return;
  for (const char* role : {"cls", "sep"}) {
    if (step.contains(role) && step[role].is_array() && step[role].size() == 2) take(step[role][0], step[role][1]);
  }
  if (step.contains("tokens") && step.contains("ids") && step["tokens"].is_array() && step["ids"].is_array()) {
    for (std::size_t at = 0; at < std::min(step["tokens"].size(), step["ids"].size()); ++at)
      take(step["tokens"][at], step["ids"][at]);
  }
  for (Json& part : step) for_each_inserted(part, visit);
}

void check_post_processor(const Context& context, std::uint64_t rows, Findings& findings) {
  const AutoTokenizer& tokenizer = tokenizer_of(context);
  const Json* stated = json::find(context.checkpoint.json(tokenizer_name), "/post_processor");
  if (!tokenizer.has_known_ids() || tokenizer.vocabulary_file != tokenizer_name || stated == nullptr) return;
  Json corrected = *stated;
  std::vector<Token> wrong;
  bool are_all_known = true;
  for_each_inserted(corrected, [&](const std::string& text, Json& given) {
    const auto id = tokenizer.id_of(text);
    if (id == given.get<std::uint64_t>() || (!id && given < rows)) return;
    wrong.push_back({given, text});
    are_all_known = are_all_known && id && id < rows;
    given = id.value_or(0);
  });
  if (wrong.empty()) return;
  const Token& token = *std::ranges::max_element(wrong, {}, &Token::id);
  Finding& finding = findings.add(token.id < rows ? Severity::warning : Severity::error, tokenizer_name,
                                  "the post-processor of tokenizer.json adds {} to each text as id {}",
                                  token.text.substr(0, 40), token.id);
  if (const auto id = tokenizer.id_of(token.text))
    finding.details.push_back(fmt::format("The vocabulary has it as {}.", *id));
  if (token.id >= rows) finding.details.push_back(fmt::format("The embedding has {}.", count_of(rows, "row")));
  if (!are_all_known) {
    finding.help = "correct the id under post_processor";
    return;
  }
  finding.fix = Fix{"use the vocabulary's ids", {edit::SetJson{tokenizer_name, "/post_processor", corrected.dump()}}};
  // No training can have used an id that has no row.
  if (std::ranges::any_of(wrong, [&](const Token& one) { return one.id < rows; }))
    finding.fix->assume("the model was trained with the vocabulary's ids, and not with those of the post-processor");
}

void check_files(const Context& context, Findings& findings) {
  const std::uint64_t rows = rows_of(embedding_of(context));
  for (const std::string& file : {config_name(), std::string(generation_config_name)}) {
    if (file == generation_source(context) || !generates_text(context)) check_agreement(context, file, rows, findings);
  }
  check_image_token(context, findings);
  check_post_processor(context, rows, findings);
}

}  // namespace

Rule rule() {
  return {
      .name = "token-id-mismatch",
      .stage = Stage::text,
      .summary = "A special token's id lies past the embedding, or differs between the files.",
      .explanation =
          "Most models cannot be built with a `pad_token_id` past the embedding. A post-processor adds the id that it "
          "holds, whatever the vocabulary says. A classifier that is built on a decoder finds the end of each text by "
          "the pad id. For a model that generates, another BOS or pad id than the tokenizer's is a note, since many "
          "sound models have one. "
          "llama.cpp replaces an id past the tokens of a GGUF file by its own default.",
      .cause =
          "A pad token was added without resizing the embedding, or the tokenizer was changed and the configs were "
          "not.",
      .advice = "set the id to one of the tokenizer's",
      .repair =
          "A pad id that stops the load is set to the tokenizer's, and one that only `generate` uses to the stop "
          "token. "
          "That is unsafe for a class whose code computes with the pad id, as RoBERTa's does for positions. "
          "A post-processor gets the vocabulary's ids, which is unsafe if its own have rows. "
          "In a GGUF file, the pad id is set to the EOS, and the EOS to the token with which the chat template ends an "
          "answer. "
          "That is unsafe if the EOS also goes into prompts. An id that is taken from the tokenizer beside the file is "
          "unsafe too.",
      .messages = {"Padding_idx must be within num_embeddings", "Image features and image tokens do not match",
                   "Cannot handle batch sizes > 1 if no padding token is defined",
                   "Asking to pad but the tokenizer does not have a padding token", "bad special token"},
      .check = both(on_models(check_range), check_files),
  };
}

}  // namespace ckpt_doctor::rules::token_id_mismatch
