#include "analysis/context/language_model.hpp"
#include "analysis/context/tokenizers.hpp"
#include "analysis/loaders/module_names.hpp"
#include "analysis/loaders/name_tables.hpp"
#include "rules/adapter/checks.hpp"

namespace ckpt_doctor::rules {
namespace {

// The rows that the embedding and each head have with the adapter on them, and in the base.
struct Rows {
  std::uint64_t least = UINT64_MAX;
  std::uint64_t most = 0;
  std::uint64_t in_base = 0;
  std::string shortest;
};

Rows rows_of(const lora::Fit& fit) {
  Rows rows;
  const auto& all = fit.base->parameters.all;
  for (const lora::Parameter& one : all) {
    const Shape shape = name_tables().is_embedding(one.names.back()) ? fit.base->shape_of(one) : Shape();
    if (shape.size() == 2) rows.in_base = std::max(rows.in_base, shape[0]);
  }
  for (const lora::Parameter& one : all) {
    const Shape stored = is_embedding_or_head(one.names.back()) ? fit.base->shape_of(one) : Shape();
    if (stored.size() != 2 || stored[0] != rows.in_base || fit.shape_of(one).empty()) continue;
    std::uint64_t count = fit.shape_of(one)[0];
    for (const lora::Parameter* member : fit.base->tied_with(one)) {
      const auto trained = fit.token_rows.find(member);
      while (trained != fit.token_rows.end() && contains(trained->second.second, count)) ++count;
    }
    if (count < rows.least) rows.shortest = one.names.back();
    rows.least = std::min(rows.least, count);
    rows.most = std::max(rows.most, count);
  }
  return rows;
}

}  // namespace

void check_new_tokens(const Context& context, const WeightSet& adapter, const lora::Fit& fit, Findings& findings) {
  const Rows rows = rows_of(fit);
  if (rows.most == 0) return;
  Strings lost;
  std::uint64_t token_count = 0;
  if (context.checkpoint.has(Part::tokenizer)) {
    const AutoTokenizer& tokenizer = tokenizer_of(context);
    std::vector<AddedToken> tokens = tokenizer.added;
    if (const auto last = tokenizer.vocabulary != nullptr ? tokenizer.vocabulary->last() : std::nullopt;
        last && !tokenizer.find_added(last->text))
      tokens.push_back({last->text, last->id, last->id, tokenizer.vocabulary_file});
    for (const AddedToken& token : tokens) token_count = std::max(token_count, token.id + 1);
    std::erase_if(tokens, [&](const AddedToken& token) {
      return token.id < rows.least || token.file.empty() || is_media_placeholder(token);
    });
    const AutoTokenizer of_base =
        tokens.empty() ? AutoTokenizer() : resolve_tokenizer(*context.settings.base.checkpoint, Release::v4_57);
    for (const AddedToken& token : tokens) {
      if (!of_base.id_of(token.text)) lost.push_back(fmt::format("{} ({})", token.text.substr(0, 40), token.id));
    }
  }
  if (!lost.empty() || rows.least != rows.most) {
    Finding& finding =
        findings.add(Severity::warning, adapter.name(), "{} has no rows of {} for {}", adapter.name(), rows.shortest,
                     lost.empty() ? count_of(rows.most - rows.least, "new token") : "the new tokens " + listing(lost));
    finding.details = {"The base has none either, so each load makes them up."};
    finding.help =
        "train with trainable_token_indices, or with the embedding and the head in modules_to_save, and save with "
        "save_embedding_layers=True";
  } else if (rows.most != rows.in_base && (token_count != rows.most || rows.most < rows.in_base)) {
    Finding& finding =
        findings.add(token_count == 0 ? Severity::warning : Severity::note, adapter.name(),
                     "the adapter has {} tokens and the base {}, so PEFT needs resize_token_embeddings({}) first",
                     with_commas(rows.most), with_commas(rows.in_base), rows.most);
    if (token_count > 0) return;
    finding.details = {"AutoPeftModel raises, since no tokenizer tells it the size or the new tokens."};
    finding.help = "save the run's tokenizer into this folder";
  }
}

}  // namespace ckpt_doctor::rules
