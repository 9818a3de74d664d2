#include <nlohmann/json.hpp>

#include "formats/json.hpp"
#include "loaders/pre_tokenizer.hpp"
#include "rules/text/tokenizer_checks.hpp"

namespace ckpt_doctor::rules::tokenizer_config {
namespace {

// A model that a release lacks fails there whatever its tokenizer is.
bool has_the_model(const Context& context, Release release) {
  return !type_traits(context) ||
         model_type(release, json::find_string(context.checkpoint.config(), "/model_type").value_or(""));
}

void check_existence(const Context& context, Findings& findings) {
  const std::string& name = tokenizer_of(context).named_class;
  const auto reach = reach_of(context, tokenizer_writer(context), [&](Release release) {
    return !name.empty() && !tokenizer_of(context, release).traits && has_the_model(context, release);
  });
  if (!reach) return;
  const bool is_in_model = json::find(context.checkpoint.tokenizer_config(), "/tokenizer_class") == nullptr;
  const std::string file = is_in_model ? config_name() : tokenizer_config_name;
  Finding& finding =
      reach->add(findings, file, "{} names the class {}, which {} does not have", file, name, reach->who);
  if (tokenizer_of(context, Release::v5_27).vocabulary_file != tokenizer_name) return;
  finding.fix = use_generic_class(context);
  if (tokenizer_writer(context) == Version::transformers4)
    finding.fix->assume(name + " does nothing that tokenizer.json does not describe");
}

// Texts that the pre-tokenizers in use cut differently. Most differ in what they do with numbers.
Strings probes_for(const Vocabulary& vocabulary) {
  Strings probes{"a  1", "I'M", "x=(y);", "a.\n\nb", "camelCase", "नमस्ते"};
  for (int number = 99; number >= 0; --number) {
    if (!vocabulary.id_of(fmt::format("{:02}", number)) && !vocabulary.id_of(fmt::format("Ġ{}", number / 10))) continue;
    probes.insert(probes.begin(), fmt::format("a {:02}", number));
    break;
  }
  return probes;
}

// Why the pipeline that a class builds differs from the file's; empty when nothing shows that it does.
std::string rebuilt_difference(const Json& pipeline, const Vocabulary& vocabulary, const Strings& rebuilt,
                               Findings& findings) {
  const std::string model = json::find_string(pipeline, "/model/type").value_or(rebuilt.at(0));
  if (model != rebuilt[0])
    return fmt::format("The file holds a {} model, and the class builds a {} one.", model, rebuilt[0]);
  const Json theirs = Json::parse(rebuilt.at(1));
  const Json* ours = json::find(pipeline, "/pre_tokenizer");
  const bool is_byte_level = has_step(ours, "ByteLevel");
  if (theirs.is_null() || (!is_byte_level && !has_step(&theirs, "ByteLevel"))) return "";
  if (!is_byte_level) return "The class works on bytes, and the file does not.";
  if (!has_step(&theirs, "ByteLevel")) return "The file works on bytes and the class does not, so spaces are lost.";
  for (const std::string& text : probes_for(vocabulary)) {
    const auto wanted = pre_tokenize(*ours, text);
    const auto found = pre_tokenize(theirs, text);
    if (!wanted || !found) findings.unchecked(Aspect::tokenizer, "its pre-tokenizer was not compared with its class's");
    // Another cut matters only where a token lies across it.
    if (wanted && found && tokens_within(*wanted, vocabulary) != tokens_within(*found, vocabulary))
      return fmt::format("The file cuts {} into {}, and the class into {}.", json::quote(text), Json(*wanted).dump(),
                         Json(*found).dump());
  }
  return "";
}

void check_pipeline(const Context& context, Findings& findings) {
  const Tokenizer& tokenizer = tokenizer_of(context, Release::v5_27);
  const Strings rebuilt = tokenizer.traits ? tokenizer.traits->cells("rebuilds") : Strings();
  if (rebuilt.empty() || tokenizer.vocabulary == nullptr || tokenizer.vocabulary_file != tokenizer_name ||
      !has_the_model(context, Release::v5_27))
    return;
  const std::string difference =
      rebuilt_difference(context.checkpoint.json(tokenizer_name), *tokenizer.vocabulary, rebuilt, findings);
  if (difference.empty()) return;
  // Version 5 saves the pipeline that it built, so this file is not its work.
  Finding& finding = reach_of(context, Version::transformers4, Version::transformers5)
                         .add(findings, tokenizer_config_name,
                              "transformers 5 replaces the pipeline of tokenizer.json with that of {}",
                              without_fast(tokenizer.class_name));
  finding.details = {difference};
  if (without_fast(tokenizer.class_name) == "LlamaTokenizer" &&
      has_step(json::find(context.checkpoint.json(tokenizer_name), "/pre_tokenizer"), "ByteLevel"))
    finding.details.emplace_back("That is so in 5.17. Release 5.27 notices this one case, and obeys the file.");
  if (tokenizer.is_class_forced) {
    finding.help =
        "no file can change the class for this model type; load with PreTrainedTokenizerFast.from_pretrained";
    return;
  }
  finding.fix = use_generic_class(context);
  if (tokenizer_writer(context) == Version::transformers5 ||
      json::find_string(context.checkpoint.json(tokenizer_name), "/model/type").value_or(rebuilt[0]) != rebuilt[0])
    finding.fix->assume("the model was trained with the pipeline of tokenizer.json");
}

// Llama's class goes by `legacy`, which the file need not agree with. Most Llama 2 tokenizers were published so.
void check_legacy(const Context& context, Findings& findings) {
  const Tokenizer& tokenizer = tokenizer_of(context, Release::v5_27);
  const Json& config = context.checkpoint.tokenizer_config();
  const Json& pipeline = context.checkpoint.json(tokenizer_name);
  if (without_fast(tokenizer.class_name) != "LlamaTokenizer" || json::find_flag(config, "/add_prefix_space") == false)
    return;
  const bool prepends = json::find_string(pipeline, "/normalizer/normalizers/0/type") == "Prepend";
  const std::string scheme =
      json::find_string(pipeline, "/pre_tokenizer/prepend_scheme").value_or(prepends ? "always" : "");
  const bool is_legacy = json::find_flag(config, "/legacy") == true;
  if (scheme != (is_legacy ? "first" : "always")) return;
  Finding& finding = findings.add(Severity::note, tokenizer_config_name,
                                  "transformers {} puts a space after each special token in a text, and {} does not",
                                  is_legacy ? 5 : 4, is_legacy ? 4 : 5);
  finding.help = fmt::format("to have 5 follow tokenizer.json as 4 does, set legacy to {}", !is_legacy);
}

// With add_prefix_space, some classes of version 4 set tokenizer.json aside and convert the SentencePiece model.
void check_conversion(const Context& context, Findings& findings) {
  const auto adds_space = json::find_flag(context.checkpoint.tokenizer_config(), "/add_prefix_space");
  const Tokenizer& older = tokenizer_of(context, Release::v4_57);
  if (!adds_space || !older.traits || !older.traits->has("converts-for-prefix-space") ||
      older.vocabulary_file != tokenizer_name)
    return;
  const std::string model = older.traits->cell("files");
  if (contains(context.checkpoint.entries, model)) return;
  Finding& finding = reach_of(context, tokenizer_writer(context), Version::transformers4)
                         .add(findings, tokenizer_config_name,
                              "add_prefix_space makes transformers 4 look for {}, which is absent", model);
  finding.fix = use_generic_class(context);
}

}  // namespace

Fix use_generic_class(const Context& context) {
  const Json& config = context.checkpoint.tokenizer_config();
  const Tokenizer& tokenizer = tokenizer_of(context);
  Fix fix{fmt::format("name {} as the class", generic_tokenizer),
          {set_key("tokenizer_class", json::quote(generic_tokenizer))}};
  const auto spell_out = [&](const std::string& key, const Json& value) {
    if (!config.contains(key)) fix.edits.emplace_back(set_key(key, value.dump()));
  };
  // Without the key, version 4 adds token_type_ids, which most models refuse.
  const Strings inputs = tokenizer.traits ? tokenizer.traits->cells("inputs") : Strings();
  spell_out("model_input_names", inputs.empty() ? Strings{"input_ids", "attention_mask"} : inputs);
  if (tokenizer.traits && tokenizer.traits->cell("padding") == "left") spell_out("padding_side", "left");
  for (const SpecialToken& token : tokenizer.specials) {
    if (token.file.empty() && tokenizer.special_id(token.role)) spell_out(token.role, token.text);
  }
  // Version 4 writes this key's default over the file's own setting.
  if (tokenizer_writer(context) == Version::transformers5 &&
      json::find_flag(context.checkpoint.json(tokenizer_name), "/pre_tokenizer/add_prefix_space") == true)
    spell_out("add_prefix_space", true);
  return fix;
}

void check_class(const Context& context, Findings& findings) {
  check_existence(context, findings);
  check_pipeline(context, findings);
  check_legacy(context, findings);
  check_conversion(context, findings);
}

}  // namespace ckpt_doctor::rules::tokenizer_config
