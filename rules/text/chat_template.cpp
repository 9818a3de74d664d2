#include <nlohmann/json.hpp>

#include "analysis/chat/markers.hpp"
#include "analysis/loaders/tokenizer.hpp"
#include "base/unicode.hpp"
#include "engine/versions.hpp"
#include "formats/json/json.hpp"
#include "rules/text/key_fixes.hpp"
#include "rules/text/prompts/prompt_check.hpp"
#include "rules/text/template_copies.hpp"

namespace ckpt_doctor::rules::chat_template {
namespace {

class TemplateCheck {
 public:
  TemplateCheck(const Context& context, const Model& model, const TemplateCopy& copy, Findings& findings)
      : context_(context), model_(model), copy_(copy), findings_(findings) {}

  void run() {
    // llama.cpp takes an empty template for none, and plain text for the name of one of its own.
    const bool is_for_transformers = model_.jinja == JinjaEngine::transformers;
    if (is_for_transformers && !check_text()) return;
    const auto prompts = chat::prompts_of(copy_.text, chat::tokens_of(model_));
    if (!prompts->obstacle.empty())
      return findings_.unchecked(Aspect::chat_template, copy_.label() + " " + prompts->obstacle);
    const jinja::Template& parsed = prompts->parsed;
    if (parsed.error) {
      return offer_other(add(Severity::error, "is not valid Jinja", parsed.error->offset, parsed.error->message));
    }
    const bool is_default = copy_.is_read && copy_.name == "default";
    const auto is_fatal = [](const jinja::Use& use) { return !use.is_deferred && !chat::is_available(use); };
    const bool is_rendered =
        has(copy_.text, "{") && !(is_for_transformers && std::ranges::any_of(parsed.uses, is_fatal));
    // The source shows some faults in the branches that no conversation reaches.
    const bool has_raised = is_rendered && PromptCheck{context_, model_, copy_, *prompts, findings_}.run();
    if (is_for_transformers) {
      if (!has_raised) {
        check_uses(parsed);
        check_appends(parsed.lexemes);
      }
      if (copy_.file == tokenizer_config_name && targets_4_39(context_)) check_for_4_39(parsed.lexemes);
    } else if (is_default && std::ranges::any_of(parsed.lexemes, &jinja::Lexeme::is_raw)) {
      offer_other(add(Severity::error, "has a raw block, which llama.cpp's Jinja lacks"));
    }
    if (!is_default || !model_.tokenizer().has_known_ids()) return;
    if (is_for_transformers && !has_raised) check_variables(parsed.lexemes);
    check_markers(chat::all_markers(*prompts));
  }

 private:
  // A copy that the loader skips can only trouble other readers.
  Finding& add(Severity severity, std::string_view fault) {
    return findings_.add(copy_.is_read ? severity : std::min(severity, Severity::warning), copy_.file, "{} {}",
                         copy_.label(), fault);
  }
  Finding& add(Severity severity, std::string_view fault, std::size_t offset, std::string_view cause) {
    return add(severity, fmt::format("{}: {}: {}", fault, line_and_column(copy_.text, offset), cause));
  }

  void offer_other(Finding& finding) {
    if (model_.own_files == nullptr) return;
    finding.fix = taking_template(context_, model_, copy_);
    if (!finding.fix)
      finding.help =
          "put the right one beside it as chat_template.jinja, and check the folder with --fix --unsafe-fixes";
  }

  bool check_text() {
    if (!is_utf8(copy_.text)) {
      add(Severity::error, "is not UTF-8, so the tokenizer does not load").help = "save it as UTF-8";
      return false;
    }
    if (copy_.text.starts_with(utf8_mark))
      add(Severity::warning, "starts with a byte order mark, which goes into every prompt").help =
          "save it as UTF-8 without one";
    if (trim(copy_.text).empty())
      add(copy_.file.ends_with(".jinja") ? Severity::error : Severity::warning, "is empty, and so is every prompt");
    else if (!has(copy_.text, "{"))
      add(Severity::warning, "holds no Jinja, so every prompt is that very text").help =
          "it must be the template itself, not its name or path";
    return true;
  }

  void check_uses(const jinja::Template& parsed) {
    const jinja::Use* worst = nullptr;
    for (const jinja::Use& use : parsed.uses) {
      if (!chat::is_available(use) && (worst == nullptr || (worst->is_deferred && !use.is_deferred))) worst = &use;
    }
    if (worst == nullptr) return;
    const std::string name = worst->name.substr(0, 40);
    const std::string cause =
        worst->kind == jinja::Use::Kind::other_template
            ? fmt::format("`{}` cannot reach another template", name)
            : fmt::format("there is no {} `{}`", worst->kind == jinja::Use::Kind::filter ? "filter" : "test", name);
    add(worst->is_deferred ? Severity::warning : Severity::error,
        worst->is_deferred ? "raises for some chats" : "does not compile", worst->offset, cause);
  }

  void check_appends(const std::vector<jinja::Lexeme>& lexemes) {
    for (std::size_t at = 1; at + 1 < lexemes.size(); ++at) {
      if (!lexemes[at].is("append") || !lexemes[at - 1].is(".") || !lexemes[at + 1].is("(")) continue;
      add(Severity::warning, "raises for some chats", lexemes[at].offset,
          "the sandbox of transformers lets no list change");
      return;
    }
  }

  void check_for_4_39(const std::vector<jinja::Lexeme>& lexemes) {
    for (std::size_t at = 1; at < lexemes.size(); ++at) {
      if (lexemes[at - 1].kind != jinja::Lexeme::Kind::tag_start ||
          !is_one_of(lexemes[at].value, {"generation", "break", "continue"}))
        continue;
      findings_.add(Severity::error, copy_.file, "{} has the tag `{}`, which transformers 4.39 does not know",
                    copy_.label(), lexemes[at].value);
      return;
    }
  }

  // A token that is not set prints as nothing, but adding it to a string raises.
  void check_variables(const std::vector<jinja::Lexeme>& lexemes) {
    for (const char* role : token_roles) {
      if (model_.tokenizer().special(role) != nullptr) continue;
      std::optional<std::size_t> sum;
      bool is_guarded = false;
      for (std::size_t at = 1; at + 1 < lexemes.size(); ++at) {
        if (lexemes[at].kind != jinja::Lexeme::Kind::name || lexemes[at].value != role) continue;
        const jinja::Lexeme& before = lexemes[at - 1];
        const jinja::Lexeme& after = lexemes[at + 1];
        is_guarded =
            is_guarded || before.is("set") || before.is("if") || before.is("and") || after.is("is") || after.is("|");
        if (!sum && (before.is("+") || after.is("+"))) sum = lexemes[at].offset;
      }
      if (sum && !is_guarded)
        add(Severity::warning, "raises for some chats", *sum, fmt::format("the tokenizer has no {}", role));
    }
  }

  void check_markers(const Strings& markers) {
    Strings plain;
    Strings mistyped;
    std::vector<std::uint64_t> ids;
    for (const std::string& marker : markers) {
      if (!chat::looks_special(marker)) continue;
      const auto id = model_.tokenizer().id_of(marker);
      if (!id) plain.push_back(marker);
      if (!id || !model_.splits(*id)) continue;
      mistyped.push_back(marker);
      ids.push_back(*id);
    }
    if (!ids.empty()) {
      Finding& finding = add(Severity::warning, fmt::format("prints {}, typed as normal, which {} cuts into pieces",
                                                            listing(mistyped), model_.loader));
      if (auto edit = model_.keeping_whole(ids)) {
        finding.fix =
            Fix{"type them as control tokens", {std::move(*edit)}, "the model was trained with each as one token"};
      } else {
        finding.help = "mark them as special in the source model's tokenizer, and convert it again";
      }
    }
    if (plain.empty()) return;
    // Some models were trained on markers in plain text, but generate can stop only on a token.
    const chat::Endings endings = chat::endings_of(model_);
    const SpecialToken* eos = model_.tokenizer().special("eos_token");
    const bool cannot_stop =
        std::ranges::any_of(plain,
                            [&](const std::string& marker) {
                              return chat::is_turn_end(marker) || contains(endings.of_last, marker);
                            }) &&
        (eos == nullptr || !contains(endings.of_last, eos->text));
    Finding& finding = add(cannot_stop ? Severity::warning : Severity::note,
                           fmt::format("prints {}, which the tokenizer cuts into pieces", listing(plain)));
    finding.help =
        "unless the model was trained that way, the template is another model's, or the added tokens were lost";
  }

  const Context& context_;
  const Model& model_;
  const TemplateCopy& copy_;
  Findings& findings_;
};

void check(const Context& context, const Model& model, Findings& findings) {
  constexpr std::size_t most_templates = 64;
  const std::vector<TemplateCopy> copies = model.templates();
  if (copies.size() > most_templates)
    findings.unchecked(Aspect::chat_template, fmt::format("there are more than {}", most_templates));
  for (const TemplateCopy& copy : std::span(copies).first(std::min(copies.size(), most_templates)))
    TemplateCheck(context, model, copy, findings).run();
}

void check_files(const Context& context, Findings& findings) {
  const std::vector<TemplateCopy> copies = template_copies(context.checkpoint);
  for (const auto& [name, file] : context.checkpoint.folder->raw_files) {
    if (name.ends_with(".jinja") && file->defect)
      findings.unchecked(Aspect::chat_template, name + " " + file->defect->message);
  }
  const Json* listed = json::find(context.checkpoint.tokenizer_config(), "/chat_template");
  if (copies.empty() && listed != nullptr && listed->is_array() && !listed->empty())
    findings.add(
        Severity::error, tokenizer_config_name,
        "chat_template in tokenizer_config.json is a list, and its items are not objects with a name and a template");
  if (copies.empty() && context.checkpoint.has(Part::chat_template))
    findings.unchecked(Aspect::chat_template, "none could be read");
  check_copies(context, copies, findings);
}

}  // namespace

Rule rule() {
  return {
      .name = "chat-template",
      .stage = Stage::text,
      .aspect = Aspect::chat_template,
      .concern = Concern::lost_template,
      .summary = "A chat template raises, builds a wrong prompt, does not fit the tokenizer, or differs from its copy.",
      .explanation =
          "The tokenizer loads, and `apply_chat_template` raises or builds another prompt than in training. Each "
          "template is rendered for a few conversations. It must not raise, lose or repeat a message, mark the roles "
          "alike, ignore the generation prompt, or print `None`, a Python list or an absent token. A template may "
          "refuse a conversation with `raise_exception`. An unknown filter in a branch that was not reached is a "
          "warning. Up to four files can hold a template, and tokenizers, processors and llama.cpp each prefer "
          "another. llama.cpp aborts on a GGUF file whose template does not parse, and cuts a marker that is typed as "
          "a normal token into pieces.",
      .cause =
          "The template was edited by hand or in only one of its places, was taken from another model, or was left out "
          "of a copy.",
      .advice = "mend the template, or copy it again from the model that was trained",
      .repair =
          "In a GGUF file, unsafe fixes replace an unusable template by the one in the folder, and type markers as "
          "control tokens. "
          "For `--target transformers4.39`, chat_template.jinja is repeated in tokenizer_config.json. Replacing a "
          "different copy with it is unsafe.",
      .messages = {"failed to initialize chat template", "Unknown statement: raw", "TemplateSyntaxError",
                   "TemplateAssertionError", "TemplateRuntimeError", "No filter named", "access to attribute*is unsafe",
                   "UndefinedError", "tokenizer.chat_template is not set", "does not have a chat template",
                   "multiple chat templates with no default", "default chat template is no longer allowed",
                   "no loader for this environment specified"},
      .check = both(on_models(check), check_files),
  };
}

}  // namespace ckpt_doctor::rules::chat_template
