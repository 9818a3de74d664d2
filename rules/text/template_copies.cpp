#include "rules/text/template_copies.hpp"

#include <nlohmann/json.hpp>

#include "analysis/chat/markers.hpp"
#include "analysis/context/language_model.hpp"
#include "analysis/context/models.hpp"
#include "base/unicode.hpp"
#include "engine/versions.hpp"
#include "formats/json/json.hpp"

namespace ckpt_doctor::rules::chat_template {
namespace {

bool compiles(std::string_view source) {
  bool is_valid = false;
  return !defect_while([&] { is_valid = !jinja::parse(source).error; }) && is_valid;
}

chat::TokenTexts tokens_in(const Context& context) { return chat::tokens_of(*models_of(context).at(0)); }

bool prints_a_chat(std::string_view source, const Context& context) {
  return chat::prompts_of(source, tokens_in(context))
      ->between(chat::Conversation::several, chat::turns[0], chat::turns[4])
      .has_value();
}

Fix copying(const TemplateCopy& source, const std::string& file) {
  return {fmt::format("copy {} into {}", source.file, file),
          {edit::SetJson{file, "/chat_template", json::quote(source.text)}}};
}

void check_against_file(const Context& context, const std::vector<TemplateCopy>& copies, const TemplateCopy& own,
                        Findings& findings) {
  const std::pair<const char*, const char*> readers[] = {
      {tokenizer_config_name, "transformers 4.57 and 5 read the file, and 4.39 reads the key."},
      {"chat_template.json",
       "A tokenizer reads the .jinja file; a processor, and vLLM through it, read the JSON file."},
      {processor_config_name, "A processor of transformers 4 reads the file, and one of 5 reads the key."}};
  const bool can_be_copied =
      is_utf8(own.text) && !own.text.starts_with(utf8_mark) && !trim(own.text).empty() && compiles(own.text);
  for (const auto& [file, who] : readers) {
    const TemplateCopy* other = default_template(copies, file);
    const auto difference = other != nullptr && can_be_copied
                                ? chat::difference_between(own.text, other->text, tokens_in(context))
                                : std::nullopt;
    if (!difference) continue;
    Finding& finding = findings.add(Severity::warning, file, "chat_template.jinja differs from {}", other->label());
    finding.details = {difference->sentence("the first", "the second"), who};
    if (!prints_a_chat(own.text, context) && prints_a_chat(other->text, context)) {
      finding.help = fmt::format("only the one in {} works, so copy that into chat_template.jinja", file);
      continue;
    }
    if (!json::find_string(context.checkpoint.json(file), "/chat_template")) continue;
    finding.fix = copying(own, file);
    finding.fix->assume("chat_template.jinja is the one that the model was trained with");
  }
  const Json& config = context.checkpoint.tokenizer_config();
  if (config.empty() || json::find(config, "/chat_template") != nullptr || !can_be_copied) return;
  if (targets_4_39(context)) {
    findings
        .add(Severity::error, template_name,
             "transformers 4.39 does not read chat_template.jinja, and silently uses a default template")
        .fix = copying(own, tokenizer_config_name);
  } else if (config.contains("chat_template") && contains(context.settings.targets, "llama.cpp")) {
    findings
        .add(Severity::error, tokenizer_config_name,
             "chat_template is null in tokenizer_config.json, so llama.cpp's converter skips chat_template.jinja")
        .fix = Fix{"remove the key", {edit::SetJson{tokenizer_config_name, "/chat_template", std::nullopt}}};
  }
}

// A processor does not look in tokenizer_config.json.
void check_for_processor(const Context& context, const std::vector<TemplateCopy>& copies, Findings& findings) {
  const auto type = type_traits(context);
  const auto is_of_tokenizer = [](const TemplateCopy& copy) { return copy.file == tokenizer_config_name; };
  if (!type || !type->has("processor") || !context.checkpoint.has(Part::processor) || !generates_text(context) ||
      context.checkpoint.config().contains("auto_map") || !std::ranges::all_of(copies, is_of_tokenizer))
    return;
  Finding& finding =
      findings.add(Severity::warning, tokenizer_config_name,
                   "the chat template is only in tokenizer_config.json, where a processor does not look");
  finding.details = {"The processor's apply_chat_template raises."};
  if (copies.size() == 1 && is_utf8(copies[0].text) && compiles(copies[0].text) &&
      !contains(context.checkpoint.folder->entries, template_name))
    finding.fix =
        Fix{"repeat it in chat_template.jinja", {edit::WriteText{template_name, std::string(copies[0].text)}}};
}

void check_absence(const Context& context, Findings& findings) {
  if (context.checkpoint.has(Part::chat_template) || !generates_text(context)) return;
  const SpecialToken* eos = tokenizer_of(context).special("eos_token");
  if (eos == nullptr || !chat::is_turn_end(eos->text)) return;
  findings
      .add(Severity::note, tokenizer_config_name,
           "there is no chat template, though the tokenizer's EOS, {}, is a chat model's", eos->text)
      .help = "if this is a chat model, copy its chat_template.jinja here";
}

}  // namespace

void check_copies(const Context& context, const std::vector<TemplateCopy>& copies, Findings& findings) {
  if (copies.empty()) return check_absence(context, findings);
  check_for_processor(context, copies, findings);
  const TemplateCopy* in_config = default_template(copies, tokenizer_config_name);
  const TemplateCopy* in_json = default_template(copies, "chat_template.json");
  if (const TemplateCopy* own = default_template(copies, template_name)) {
    check_against_file(context, copies, *own, findings);
  } else if (default_template(copies) == nullptr && !context.checkpoint.folder->raw_files.contains(template_name)) {
    Finding& finding =
        findings.add(Severity::warning, copies[0].file,
                     "no chat template is the default one, so apply_chat_template raises unless it is given a name");
    if (in_config != nullptr)
      finding.details = {"A file in additional_chat_templates hides the key of tokenizer_config.json."};
  } else if (in_config != nullptr && in_json != nullptr &&
             chat::difference_between(in_config->text, in_json->text, tokens_in(context))) {
    // Vision models are published with one template for images and another for text alone.
    findings.add(Severity::note, in_json->file,
                 "a processor reads the template in chat_template.json, and a tokenizer the different one in "
                 "tokenizer_config.json");
  }
}

}  // namespace ckpt_doctor::rules::chat_template
