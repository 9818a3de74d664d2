#include <nlohmann/json.hpp>

#include "analysis/loaders/pre_tokenizer.hpp"
#include "formats/json/json.hpp"
#include "rules/text/tokenizer_checks.hpp"

namespace ckpt_doctor::rules::tokenizer_config {
namespace {

void check_existence(const Context& context, Findings& findings) {
  const std::string& name = tokenizer_of(context).named_class;
  const auto affected = affected_versions(context, tokenizer_writer(context), [&](Release release) {
    return !name.empty() && !tokenizer_of(context, release).traits && has_the_model(context, release);
  });
  if (!affected) return;
  const bool is_in_model = json::find(context.checkpoint.tokenizer_config(), "/tokenizer_class") == nullptr;
  const std::string file = is_in_model ? config_name() : tokenizer_config_name;
  Finding& finding =
      affected->add(findings, file, "{} names the class {}, which {} does not have", file, name, affected->who);
  if (tokenizer_of(context, Release::v5_27).vocabulary_file != tokenizer_name) return;
  finding.fix = use_generic_class(context, tokenizer_writer(context));
  if (!tokenizer_class(Release::v4_57, name) && !tokenizer_class(Release::v5_27, name))
    finding.fix->assume(name + " does nothing that tokenizer.json does not describe");
}

// With add_prefix_space, some classes of version 4 set tokenizer.json aside and convert the SentencePiece model.
bool converts_in_4(const Context& context) {
  const auto& traits = tokenizer_of(context, Release::v4_57).traits;
  return json::find_flag(context.checkpoint.tokenizer_config(), "/add_prefix_space") && traits &&
         traits->has("converts-for-prefix-space");
}

void check_conversion(const Context& context, Findings& findings) {
  const AutoTokenizer& older = tokenizer_of(context, Release::v4_57);
  if (!converts_in_4(context) || !older.traits || older.vocabulary_file != tokenizer_name) return;
  const std::string model = older.traits->cell("files");
  if (contains(context.checkpoint.folder->entries, model)) return;
  Finding& finding = affected_versions(context, tokenizer_writer(context), Version::transformers4)
                         .add(findings, tokenizer_config_name,
                              "add_prefix_space makes transformers 4 look for {}, which is absent", model);
  // True is the default in both versions, so the class can stay.
  if (json::find_flag(context.checkpoint.tokenizer_config(), "/add_prefix_space") == true) {
    finding.fix = Fix{"remove the key", {set_key("add_prefix_space", std::nullopt)}};
    return;
  }
  finding.fix = use_generic_class(context, Version::transformers5);
  // Version 5 builds its pipeline from the key, and only a file that it saved with that key is the same pipeline.
  if (tokenizer_writer(context) != Version::transformers5 ||
      prepend_scheme_in(context.checkpoint.json(tokenizer_name)) != "never")
    finding.fix->assume("the model was trained with the pipeline of tokenizer.json");
}

// Most classes of version 4 return token_type_ids unless they are told otherwise, and those of 5 do not.
void check_inputs(const Context& context, Findings& findings) {
  const Json& config = context.checkpoint.tokenizer_config();
  const std::string model = class_named_in(context.checkpoint.config());
  const auto gives_types = [&](Release release) {
    const auto& traits = tokenizer_of(context, release).traits;
    if (!traits || !is_listed(release, "without-token-types", model)) return false;
    if (config.contains("model_input_names"))
      return contains(json::find_strings(config, "/model_input_names"), "token_type_ids");
    return traits->has("inputs") ? contains(traits->cells("inputs"), "token_type_ids")
                                 : release == Release::v4_57 && traits->cell("kind") == "generic";
  };
  // Many published models have this fault, and work for whoever passes only the ids.
  auto affected = affected_versions(context, Version::transformers5, gives_types);
  if (!affected || architecture::names_remote_model(context.checkpoint.config())) return;
  if (!gives_types(Release::v5_27) && !contains(context.settings.targets, "transformers4"))
    affected = {Severity::note, affected->who, 4};
  else if (context.settings.targets.empty())
    affected->severity = Severity::warning;
  Finding& finding =
      affected->add(findings, tokenizer_config_name,
                    "under {}, the tokenizer returns token_type_ids, on which generate raises", affected->who);
  // Version 5 does not save this class, so someone has chosen it by hand for a loader that may not mind.
  if (!gives_types(Release::v5_27) && tokenizer_writer(context) == Version::transformers5) {
    finding.severity = Severity::note;
    finding.fails_in = 4;
    finding.help = R"(set model_input_names to ["input_ids", "attention_mask"])";
    return findings.unchecked(Aspect::targets,
                              "generate of transformers 4 does not take all that the tokenizer returns");
  }
  finding.fix =
      Fix{"leave them out of model_input_names", {set_key("model_input_names", R"(["input_ids", "attention_mask"])")}};
}

// What the present class does beyond tokenizer.json, and the generic one would not. Empty when there is nothing.
std::string lost_behaviour(const Context& context, Version followed) {
  for (const Release release : {Release::v4_57, Release::v5_27}) {
    const AutoTokenizer& tokenizer = tokenizer_of(context, release);
    if (!tokenizer.traits || tokenizer.is_class_forced) continue;
    if (is_one_of(tokenizer.traits->cell("kind"), {"slow", "opaque"})) return "own files";
    Strings own = tokenizer.traits->cells("own");
    // The constructor of version 4 is what makes it differ from 5.
    if (followed == Version::transformers5) std::erase(own, "__init__");
    if (!own.empty()) return "own " + listing(own, 2);
  }
  if (followed == Version::transformers4 && converts_in_4(context)) return "SentencePiece model";
  if (followed == Version::transformers4 && !obeys_post_processor(context)) return "add_bos_token and add_eos_token";
  const Tensor* embedding = embedding_of(context);
  for (const AddedToken& token : tokenizer_of(context).added) {
    if (token.file.empty() && (embedding == nullptr || token.id < embedding->shape()[0]))
      return "default token " + token.text;
  }
  return "";
}

}  // namespace

void assume_trained_under(const Context& context, Version followed, Fix& fix) {
  if (tokenizer_writer(context) != followed || writer_version(context) != followed ||
      !context.checkpoint.config().contains("transformers_version"))
    fix.assume(fmt::format("the model was trained with the tokenizer that {} loads", name_of(followed)));
}

bool has_the_model(const Context& context, Release release) {
  return !type_traits(context) || model_type(release, type_named_in(context.checkpoint.config()));
}

Fix use_generic_class(const Context& context, Version followed) {
  const Json& config = context.checkpoint.tokenizer_config();
  const AutoTokenizer& tokenizer = tokenizer_of(context);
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
  if (const std::string lost = lost_behaviour(context, followed); !lost.empty())
    fix.assume(fmt::format("nothing needs {}'s {}", without_fast(tokenizer.class_name), lost));
  return fix;
}

void check_class(const Context& context, Findings& findings) {
  check_existence(context, findings);
  check_conversion(context, findings);
  check_inputs(context, findings);
}

}  // namespace ckpt_doctor::rules::tokenizer_config
