#include <nlohmann/json.hpp>

#include "analysis/loaders/pre_tokenizer.hpp"
#include "formats/json/json.hpp"
#include "rules/text/tokenizer_checks.hpp"

// Version 4 obeys tokenizer.json. In version 5 a class builds a pipeline of its own.
namespace ckpt_doctor::rules::tokenizer_config {
namespace {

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

void check_rebuilding(const Context& context, Findings& findings) {
  const AutoTokenizer& tokenizer = tokenizer_of(context, Release::v5_27);
  const Strings rebuilt = tokenizer.traits ? tokenizer.traits->cells("rebuilds") : Strings();
  if (rebuilt.empty() || tokenizer.vocabulary == nullptr || tokenizer.vocabulary_file != tokenizer_name ||
      !has_the_model(context, Release::v5_27))
    return;
  const std::string difference =
      rebuilt_difference(context.checkpoint.json(tokenizer_name), *tokenizer.vocabulary, rebuilt, findings);
  if (difference.empty()) return;
  // Version 5 saves the pipeline that it built, so this file is not its work.
  Finding& finding = affected_versions(context, Version::transformers4, Version::transformers5)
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
  finding.fix = use_generic_class(context, Version::transformers4);
  assume_trained_under(context, Version::transformers4, *finding.fix);
}

// Many published tokenizers have these smaller differences, so they are notes unless 5 is a named target.
Finding& add_small_difference(const Context& context, Findings& findings, const std::string& message) {
  return findings.add(is_named_target(context, Version::transformers5) ? Severity::error : Severity::note,
                      tokenizer_config_name, "{}", message);
}

// In version 5, Llama's class takes that from two keys, which the file need not agree with.
void check_prepend_scheme(const Context& context, Findings& findings) {
  const Json& config = context.checkpoint.tokenizer_config();
  if (without_fast(tokenizer_of(context, Release::v5_27).class_name) != "LlamaTokenizer" ||
      json::find_flag(config, "/add_prefix_space") == false)
    return;
  const std::string scheme = prepend_scheme_in(context.checkpoint.json(tokenizer_name));
  const bool is_legacy = json::find_flag(config, "/legacy") == true;
  if (scheme == "never") {
    Fix fix = use_generic_class(context, Version::transformers4);
    assume_trained_under(context, Version::transformers4, fix);
    affected_versions(context, Version::transformers4, Version::transformers5)
        .add(findings, tokenizer_config_name,
             "transformers 5 puts a space before each text, and tokenizer.json does not")
        .fix = std::move(fix);
  } else if (scheme == (is_legacy ? "first" : "always")) {
    Finding& finding = add_small_difference(
        context, findings,
        is_legacy ? "transformers 5 puts a space after each special token, and tokenizer.json does not"
                  : "tokenizer.json puts a space after each special token, and transformers 5 does not");
    finding.fix = Fix{fmt::format("set legacy to {}", !is_legacy), {set_key("legacy", Json(!is_legacy).dump())}};
    // Version 5 drops the key when it saves, and so changes its own tokenizer.
    const Version writer = tokenizer_writer(context);
    if (writer == Version::transformers5) finding.severity = Severity::error;
    if (writer == Version::transformers5 && config.contains("legacy"))
      finding.fix->assume("the model was trained with the pipeline of tokenizer.json, and not as the key says");
    else
      assume_trained_under(context, writer, *finding.fix);
    if (finding.severity == Severity::note)
      finding.help = fmt::format("to have 5 follow the file as 4 does, set legacy to {}", !is_legacy);
  }
}

void check_padding_side(const Context& context, Findings& findings) {
  const auto pads_left = [&](Release release) {
    const auto& traits = tokenizer_of(context, release).traits;
    return traits && traits->cell("padding") == "left";
  };
  if (!tokenizer_of(context).has_known_ids() || tokenizer_writer(context) == Version::transformers5 ||
      !pads_left(Release::v4_57) || pads_left(Release::v5_27) ||
      context.checkpoint.tokenizer_config().contains("padding_side") ||
      json::find(context.checkpoint.json(tokenizer_name), "/padding") != nullptr)
    return;
  Finding& finding = add_small_difference(context, findings, "transformers 4 pads on the left, and 5 on the right");
  finding.fix = Fix{"set padding_side to left", {set_key("padding_side", R"("left")")}};
  assume_trained_under(context, Version::transformers4, *finding.fix);
  if (finding.severity == Severity::note) finding.help = "generating in batches needs padding_side set to left";
}

}  // namespace

void check_pipeline(const Context& context, Findings& findings) {
  check_rebuilding(context, findings);
  check_prepend_scheme(context, findings);
  check_padding_side(context, findings);
}

}  // namespace ckpt_doctor::rules::tokenizer_config
