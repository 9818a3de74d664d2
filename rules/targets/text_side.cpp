#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "analysis/context/language_model.hpp"
#include "base/checksum.hpp"
#include "formats/json/json.hpp"
#include "model/trial.hpp"
#include "rules/targets/checks.hpp"

namespace ckpt_doctor::rules::unsupported_by_target {
namespace {

// As the converter's table names it. Empty for a kind that was not tried.
std::string kind_of_tokenizer(const Checkpoint& checkpoint) {
  const Strings& entries = checkpoint.folder->entries;
  const Json& pipeline = checkpoint.json(tokenizer_name);
  const std::string model = json::find_string(pipeline, "/model/type").value_or("");
  if (contains(entries, "tokenizer.model")) return "sentencepiece";
  if (std::ranges::any_of(entries, [](const std::string& name) { return name.ends_with(".model"); })) return "";
  if (!checkpoint.has(Part::tokenizer)) return "none";
  if (json::find_flag(pipeline, "/model/byte_fallback") == true && model == "BPE") return "byte-fallback";
  if (model == "BPE" || contains(entries, "merges.txt")) return "byte-level";
  return contains(entries, "vocab.txt") ? "wordpiece" : lower_case(model);
}

Outcome outcome_of_tokenizer(const Context& context, const Target& target) {
  const std::string kind = kind_of_tokenizer(context.checkpoint);
  const Outcome outcome = target.entry.value().outcome("tokenizer", kind);
  return outcome == Outcome::untried && kind == "none" ? Outcome::refuses : outcome;
}

// transformers replaces these before it looks up their rows, so tokenizer-mismatch lets them pass.
void check_placeholders(const Context& context, const Target& target, Findings& findings) {
  const Tensor* embedding = embedding_of(context);
  for (const AddedToken& token : tokenizer_of(context).added) {
    if (embedding == nullptr || token.id < embedding->shape()[0] || !is_media_placeholder(token)) continue;
    add_refusal(findings, *target.loader, token.file, "{}'s converter raises on {}, which has no row in the embedding",
                target.name(), token_label(tokenizer_of(context), token.id))
        .help = "copy tokenizer.model from the base model, if it has one";
    return;
  }
}

void check_tokenizer_for_converter(const Context& context, const Target& target, Findings& findings) {
  const Outcome outcome = outcome_of_tokenizer(context, target);
  const RawFile* pieces = outcome == Outcome::takes ? context.checkpoint.raw_file("tokenizer.model") : nullptr;
  if (pieces != nullptr && pieces->vocabulary == nullptr) {
    add_refusal(findings, *target.loader, "tokenizer.model",
                "{}'s converter raises on tokenizer.model, which is no SentencePiece model", target.name())
        .help = "copy it again from the base model, or move it away if tokenizer.json holds the tokenizer";
  } else if (outcome == Outcome::hashes) {
    check_placeholders(context, target, findings);
    findings.gaps.push_back({Aspect::targets, "only --run tells whether llama.cpp knows the pre-tokenizer", "--run"});
  } else if (outcome == Outcome::untried) {
    findings.unchecked(Aspect::targets, fmt::format("{} was not tried with such a tokenizer", target.name()));
  } else if (outcome == Outcome::refuses) {
    const bool has_one = context.checkpoint.has(Part::tokenizer);
    add_refusal(findings, *target.loader, config_name(), "{}'s converter needs {} for {}, and the folder has none",
                target.name(), has_one ? "a tokenizer.model" : "a tokenizer", target.class_name)
        .help = has_one ? "copy it from the base model" : "copy the tokenizer's files from the base model";
  }
}

// A bound is a number, after `>` if the range leaves it out.
bool is_within(double value, std::string_view low, std::string_view high) {
  const bool is_open = low.starts_with('>');
  const double least = low.empty() ? value : std::stod(std::string(low.substr(is_open ? 1 : 0)));
  return (is_open ? value > least : value >= least) && (high.empty() || value <= std::stod(std::string(high)));
}

void check_sampling(const Context& context, const Loader& loader, Findings& findings) {
  const std::string file = generation_source(context);
  for (const architecture::Row& range : target_record(loader, "sampling")) {
    const Json* value = setting(context, file, range[0]);
    if (value == nullptr || !value->is_number() || is_within(value->get<double>(), range[1], range[2])) continue;
    add_refusal(findings, loader, file, "{} is {} in {}, and {} refuses that as its default for each request", range[0],
                value->dump(), file, loader.name)
        .help = "remove the setting, or serve with --generation-config vllm";
  }
}

}  // namespace

void check_text_side(const Context& context, const Target& target, Findings& findings) {
  const Loader& loader = *target.loader;
  if (loader.reads_gguf) return check_tokenizer_for_converter(context, target, findings);
  if (!context.checkpoint.has(Part::tokenizer) && embedding_of(context) != nullptr)
    add_refusal(findings, loader, config_name(), "there is no tokenizer, so {} does not start", loader.name).help =
        "copy the tokenizer's files from the base model, or serve with --tokenizer DIR";
  const bool needs_processor = target.entry.value().has("needs-processor");
  if (needs_processor && !context.checkpoint.has(Part::processor))
    add_refusal(findings, loader, config_name(), "there are no processor settings, which {} needs for {}", loader.name,
                target.class_name)
        .help = "copy preprocessor_config.json from the base model";
  if (needs_processor)
    findings.unchecked(Aspect::targets, fmt::format("the processor was not tried with {}", loader.name));
  if (generates_text(context)) check_sampling(context, loader, findings);
}

void check_pre_tokenizer(const Context& context, Findings& findings) {
  const WeightSet* model = context.model();
  for (const Target& target : model != nullptr ? targets_of(context, *model) : std::vector<Target>()) {
    if (!target.entry || outcome_of_tokenizer(context, target) != Outcome::hashes) continue;
    const architecture::Record known = target_record(*target.loader, "pre-tokenizers");
    for (const Trial& trial : *context.settings.trials) {
      if (trial.test_ids.empty()) {
        findings.unchecked(Aspect::targets, "the tokenizer did not load, so its pre-tokenizer is not known");
        continue;
      }
      Sha256 hash;
      hash.add(fmt::format("[{}]", fmt::join(trial.test_ids, ", ")));
      const std::string digest = hash.finish();
      if (std::ranges::any_of(known, [&](const architecture::Row& row) { return row[0] == digest; })) continue;
      Finding& finding = add_refusal(findings, *target.loader, tokenizer_name,
                                     "{}'s converter does not know this tokenizer's pre-tokenizer", target.name());
      finding.details = {fmt::format("Under {}, its test text gets ids with the hash {}.", trial.library, digest)};
      finding.help = "use the base model's tokenizer, or register this one with convert_hf_to_gguf_update.py";
      break;
    }
  }
}

}  // namespace ckpt_doctor::rules::unsupported_by_target
