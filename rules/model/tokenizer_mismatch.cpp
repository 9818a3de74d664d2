#include <nlohmann/json.hpp>
#include <set>

#include "engine/audits.hpp"
#include "engine/rule.hpp"
#include "formats/json.hpp"
#include "loaders/name_tables.hpp"

namespace ckpt_doctor::rules::tokenizer_mismatch {
namespace {

std::vector<Token> all_tokens(const Checkpoint& checkpoint) {
  std::vector<Token> tokens = checkpoint.highest_tokens();
  const Json* added = json::find(checkpoint.tokenizer_config(), "/added_tokens_decoder");
  if (added == nullptr || !added->is_object()) return tokens;
  for (const auto& item : added->items()) {
    tokens.push_back({parse_number(item.key()).value_or(0), json::find_string(item.value(), "/content").value_or(""),
                      "tokenizer_config.json"});
  }
  return tokens;
}

bool is_media_placeholder(const Token& token) {
  const std::string text = lower_case(token.text);
  return text.starts_with('<') && (has(text, "image") || has(text, "video") || has(text, "audio"));
}

void check(const Context& context, Findings& findings) {
  findings.unchecked(Aspect::tokenizer, "at most its highest ids are compared with the embedding");
  const WeightSet* model = context.model();
  std::vector<Token> tokens = all_tokens(context.checkpoint);
  if (model == nullptr || tokens.empty()) return;
  const Tensor* embedding = nullptr;
  for (const Tensor* tensor : context.tensors(*model).all()) {
    if (tensor->shape.size() == 2 && name_tables().is_embedding(tensor->name) &&
        (embedding == nullptr || tensor->shape[0] > embedding->shape[0]))
      embedding = tensor;
  }
  if (embedding == nullptr) return;
  std::set<std::uint64_t> seen;
  std::erase_if(tokens, [&](const Token& token) {
    return token.id < embedding->shape[0] || is_media_placeholder(token) || !seen.insert(token.id).second;
  });
  if (tokens.empty()) return;
  // BART's summarisers were published without a row for the token that only their pretraining used.
  const std::string& class_name = audit_of(context, *model).class_name;
  const bool is_idle_mask = tokens.size() == 1 && is_one_of(tokens[0].text, {"<mask>", "[MASK]"}) &&
                            !class_name.empty() && !has(class_name, "MaskedLM") && !has(class_name, "PreTraining");
  Strings shown;
  for (const Token& token : tokens) shown.push_back(fmt::format("{} ({})", token.text.substr(0, 40), token.id));
  Finding& finding = findings.add(is_idle_mask ? Severity::note : Severity::error, tokens[0].file,
                                  "{} has token ids up to {}, and the embedding has {}", tokens[0].file, *seen.rbegin(),
                                  count_of(embedding->shape[0], "row"));
  finding.blocks_repair = false;
  finding.tensors = {embedding->name};
  finding.details.push_back("Without a row: " + listing(shown));
  finding.help =
      "call model.resize_token_embeddings(len(tokenizer)) and train those rows, or use the tokenizer that the model "
      "was trained with";
}

}  // namespace

Rule rule() {
  return {
      .name = "tokenizer-mismatch",
      .stage = Stage::model,
      .aspect = Aspect::tokenizer,
      .summary = "The tokenizer has token ids that the embedding has no row for.",
      .explanation =
          "The model loads, and fails with an index error or a device-side assert once such a token occurs. More "
          "rows than tokens is padding, and fine. Placeholders for images, video and audio are replaced before "
          "the look-up, and are not counted. A mask token alone is a note, unless the model is one that fills masks.",
      .cause =
          "Tokens were added without calling `model.resize_token_embeddings(len(tokenizer))`, or the tokenizer is "
          "another model's.",
      .messages = {"index out of range in self", "srcIndex < srcSelectDimSize"},
      .check = check,
  };
}

}  // namespace ckpt_doctor::rules::tokenizer_mismatch
