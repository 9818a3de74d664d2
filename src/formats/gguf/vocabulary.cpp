#include <nlohmann/json.hpp>

#include "formats/gguf/faults.hpp"
#include "formats/gguf/table.hpp"
#include "formats/json/json.hpp"

namespace ckpt_doctor::gguf {
namespace {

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

void warn_of_unknown(const GgufModel& model, std::string_view what, const std::string& name, FindingList& findings) {
  findings
      .add(Severity::warning, model.name(), "{} names the {} {}, which ckpt-doctor does not know", model.name(), what,
           json::quote(name.substr(0, 40)))
      .help = "a llama.cpp that lacks it refuses the file; use the one that converted it, or a newer one";
  findings.unchecked(Aspect::tokenizer, fmt::format("its {} is not known", what));
}

}  // namespace

void check_vocabulary(const GgufModel& model, FindingList& findings) {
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
  compare_keys(model, model_table().at("tokenizer_keys"), findings);
  Strings faults;
  const std::string pre = header.text("tokenizer.ggml.pre").value_or("");
  if (is_one_of(kind, {"gpt2", "gemma4"}) && header.find("tokenizer.ggml.merges") == nullptr && pre != "kimi-k2")
    faults.emplace_back("tokenizer.ggml.merges is absent");
  if (header.tokens) check_lists(model, faults);
  for (const std::string& fault : faults) findings.add(Severity::error, model.name(), "{}", fault);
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

}  // namespace ckpt_doctor::gguf
