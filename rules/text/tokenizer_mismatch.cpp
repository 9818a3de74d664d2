#include <nlohmann/json.hpp>
#include <set>

#include "analysis/context/adapters.hpp"
#include "analysis/context/language_model.hpp"
#include "formats/json/json.hpp"

namespace ckpt_doctor::rules::tokenizer_mismatch {
namespace {

// Gives each appended special token the text that config.json's id for it stands for.
std::optional<Fix> renaming_specials(const Context& context, const std::vector<AddedToken>& tokens) {
  const AutoTokenizer& tokenizer = tokenizer_of(context);
  Fix fix;
  Strings changes;
  for (const AddedToken& token : tokens) {
    if (token.file.empty()) continue;
    const auto ids =
        json::numbers_in(token.role.empty() ? nullptr : setting(context, config_name(), token.role + "_id"));
    const auto text = ids.size() == 1 ? tokenizer.text_of(ids[0]) : std::nullopt;
    if (!text || text == token.text) return std::nullopt;
    changes.push_back(fmt::format("{} to {}", token.role, *text));
    for (const char* file : {tokenizer_config_name, token_map_name}) {
      if (context.checkpoint.json(file).contains(token.role))
        fix.edits.emplace_back(edit::SetJson{file, "/" + token.role, json::quote(*text)});
    }
  }
  fix.summary = "set " + listing(changes);
  fix.assume("the ids in config.json are right, and the tokenizer's names are not");
  return fix;
}

void check_past_embedding(const Context& context, const Tensor& embedding, Findings& findings) {
  const AutoTokenizer& tokenizer = tokenizer_of(context);
  std::vector<AddedToken> tokens = tokenizer.added;
  if (const auto last = tokenizer.vocabulary != nullptr ? tokenizer.vocabulary->last() : std::nullopt)
    tokens.push_back({last->text, last->id, last->id, tokenizer.vocabulary_file});
  std::set<std::uint64_t> seen;
  std::erase_if(tokens, [&](const AddedToken& token) {
    return token.id < embedding.shape()[0] || is_media_placeholder(token) || !seen.insert(token.id).second;
  });
  if (tokens.empty()) return;
  Strings shown;
  for (const AddedToken& token : tokens) shown.push_back(fmt::format("{} ({})", token.text.substr(0, 40), token.id));
  const auto named = std::ranges::find_if(tokens, [](const AddedToken& token) { return !token.file.empty(); });
  if (named == tokens.end()) {
    findings
        .add(Severity::note, tokenizer.vocabulary_file, "{} appends {} by default, past the embedding",
             tokenizer.class_name, listing(shown))
        .tensors = {embedding.name.str()};
    return;
  }
  // BART's summarisers were published without a row for the token that only their pretraining used.
  const std::string& class_name = audit_of(context, *context.model()).class_name;
  const bool is_idle_mask = tokens.size() == 1 && is_one_of(named->text, {"<mask>", "[MASK]"}) && !class_name.empty() &&
                            !has(class_name, "MaskedLM") && !has(class_name, "PreTraining");
  Finding& finding = findings.add(is_idle_mask ? Severity::note : Severity::error, named->file,
                                  "{} has token ids up to {}, and the embedding has {}", named->file, *seen.rbegin(),
                                  count_of(embedding.shape()[0], "row"));
  finding.blocks_repair = false;
  finding.tensors = {embedding.name.str()};
  finding.details.push_back("These tokens have no row: " + listing(shown));
  if (!named->stated_id) {
    finding.message =
        fmt::format("{} names {} as {}, and loading appends it past the embedding, because no vocabulary has it",
                    named->file, named->text.substr(0, 40), named->role);
    finding.fix = renaming_specials(context, tokens);
  }
  finding.help =
      "call model.resize_token_embeddings(len(tokenizer)) and train those rows, or use the tokenizer that the model "
      "was trained with";
}

// A padded embedding has a row for an appended token, which no training has touched.
void check_spare_rows(const Context& context, const Tensor& embedding, Findings& findings) {
  for (const AddedToken& token : tokenizer_of(context).added) {
    if (!is_one_of(token.role, {"bos_token", "eos_token"}) || token.file.empty() || token.id >= embedding.shape()[0] ||
        contains(json::numbers_in(setting(context, config_name(), token.role + "_id")), token.id))
      continue;
    Finding& finding = findings.add(Severity::warning, token.file, "{} names {} as {}, and no vocabulary has it",
                                    token.file, token.text.substr(0, 40), token.role);
    finding.details = {fmt::format("Loading appends it as id {}, a spare row of the embedding.", token.id)};
    finding.fix = renaming_specials(context, {token});
  }
}

void check_exact_rows(const Context& context, const Model& model, const Tensor& embedding, Findings& findings) {
  const Tokenizer& tokenizer = model.tokenizer();
  if (tokenizer.vocabulary == nullptr)
    return findings.unchecked(Aspect::tokenizer, model.weights->name() + " has no tokens");
  const std::uint64_t rows = embedding.shape()[0];
  const std::uint64_t tokens = tokenizer.vocabulary->size();
  if (rows == tokens) return;
  // A few architectures add rows for images or sound, and each says how many in its own way.
  const bool is_certain = rows < tokens || is_decided(model.audit(writer_version(context)));
  Finding& finding = findings.add(is_certain ? model.at_worst : Severity::warning, tokenizer.vocabulary_file,
                                  "{} has {}, and its embedding has {}", tokenizer.vocabulary_file,
                                  count_of(tokens, "token"), count_of(rows, "row"));
  finding.tensors = {embedding.name.str()};
  finding.details = {model.loader + " needs just as many."};
  finding.help = "make the source model's tokenizer, vocab_size and embedding agree, and convert it again";
}

void check(const Context& context, const Model& model, Findings& findings) {
  if (!model.has_tokenizer) return;
  const Tensor* embedding = model.embedding();
  // base-mismatch compares an adapter's tokens with the base's embedding.
  if (embedding == nullptr && !context.checkpoint.candidates(Library::peft).empty() && base_weights(context) != nullptr)
    return;
  if (embedding == nullptr)
    return findings.unchecked(Aspect::tokenizer, "no embedding was found to compare its ids with");
  if (model.is_strict) return check_exact_rows(context, model, *embedding, findings);
  check_past_embedding(context, *embedding, findings);
  check_spare_rows(context, *embedding, findings);
}

}  // namespace

Rule rule() {
  return {
      .name = "tokenizer-mismatch",
      .stage = Stage::model,
      .aspect = Aspect::tokenizer,
      .summary = "The tokenizer has token ids that the embedding has no row for.",
      .explanation =
          "The model loads, and fails with an index error or a device-side assert once such a token occurs. A special "
          "token that is in no vocabulary is silently appended, and counts too. More rows than tokens is padding, and "
          "fine. Placeholders for images, video and audio are replaced before the look-up, and are not counted. A "
          "mask token alone is a note, unless the model is one that fills masks. In a GGUF file, the rows must equal "
          "the tokens.",
      .cause =
          "Tokens were added without calling `model.resize_token_embeddings(len(tokenizer))`, or the tokenizer or its "
          "config is another model's.",
      .advice =
          "call model.resize_token_embeddings(len(tokenizer)) and train the new rows, or use the tokenizer that the "
          "model was trained with",
      .repair = "An appended special token gets the text that its id in config.json stands for. That is unsafe.",
      .messages = {"index out of range in self", "srcIndex < srcSelectDimSize",
                   "tensor 'token_embd.weight' has wrong shape"},
      .check = on_models(check),
  };
}

}  // namespace ckpt_doctor::rules::tokenizer_mismatch
