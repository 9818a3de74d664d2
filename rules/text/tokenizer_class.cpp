#include <nlohmann/json.hpp>

#include "formats/json.hpp"
#include "rules/text/tokenizer_checks.hpp"

namespace ckpt_doctor::rules::tokenizer_config {
namespace {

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

bool has_the_model(const Context& context, Release release) {
  return !type_traits(context) ||
         model_type(release, json::find_string(context.checkpoint.config(), "/model_type").value_or(""));
}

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
  check_conversion(context, findings);
}

}  // namespace ckpt_doctor::rules::tokenizer_config
