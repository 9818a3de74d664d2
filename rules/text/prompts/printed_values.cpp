#include "analysis/loaders/tokenizer.hpp"
#include "rules/text/prompts/prompt_check.hpp"

namespace ckpt_doctor::rules::chat_template {
namespace {

// Empty if that is no fault. Templates print tools and their arguments in Python's notation on purpose, and a BOS only
// if there is one.
std::string fault_in(const jinja::Printed& printed, const std::string& prompt) {
  if (printed.type == "undefined") {
    const bool is_token = printed.text.ends_with("_token") || nearest(printed.text, {"bos_token", "eos_token"});
    return is_token && printed.text != "bos_token"
               ? fmt::format("prints {}, which the tokenizer does not have", printed.text)
               : "";
  }
  if (!has(prompt, printed.text)) return "";
  if (printed.type == "none") return "prints None into the prompt";
  const bool holds_message =
      has(printed.text, turns[0]) || has(printed.text, "'role'") || has(printed.text, chat::instruction);
  return holds_message ? fmt::format("prints a Python {} into the prompt", printed.type) : "";
}

void check_python_values(const PromptCheck& check) {
  for (const Conversation conversation : check.conversations()) {
    const jinja::Rendering& rendering = check.prompts.of(conversation);
    for (const jinja::Printed& printed : rendering.printed) {
      const std::string fault = rendering.failure ? "" : fault_in(printed, rendering.text);
      if (fault.empty()) continue;
      Finding& finding = check.add(Severity::warning, fault);
      if (printed.type != "undefined")
        finding.details.push_back(fmt::format("For {}, it gives {}", description_of(conversation),
                                              chat::excerpt_at(rendering.text, rendering.text.find(printed.text))));
      finding.details.push_back(check.line_at(printed.offset));
      return;
    }
  }
}

void check_bos(const PromptCheck& check) {
  const SpecialToken* bos = check.model.tokenizer().special("bos_token");
  if (bos == nullptr || bos->text.empty()) return;
  for (const Conversation conversation : {Conversation::question, Conversation::instructed}) {
    const std::string* prompt = check.prompts.text_of(conversation);
    if (prompt != nullptr && trim(*prompt).starts_with(bos->text) &&
        trim(trim(*prompt).substr(bos->text.size())).starts_with(bos->text))
      return check.warn("prints BOS twice", conversation, *prompt);
  }
  const std::string* prompt = check.prompts.text_of(Conversation::question);
  if (prompt == nullptr || !trim(*prompt).starts_with(bos->text) || !check.model.adds_bos()) return;
  const Strings& targets = check.context.settings.targets;
  // llama.cpp drops the template's BOS for its own, but only at the very start.
  if ((check.model.jinja == JinjaEngine::llama_cpp || contains(targets, "llama.cpp")) &&
      !prompt->starts_with(bos->text)) {
    check.warn("prints BOS after white space, so llama.cpp adds a second one", Conversation::question, *prompt);
  } else if (contains(targets, "vllm")) {
    check.add(Severity::note, "prints BOS, and vLLM adds a second one to a prompt that you render yourself").help =
        "use its chat interface, which adds none, or pass token ids";
  }
}

}  // namespace

void check_printed_values(const PromptCheck& check) {
  if (check.model.jinja == JinjaEngine::transformers) check_python_values(check);
  if (const auto header = check.prompts.between(Conversation::answered, turns[0], turns[1]);
      header && has(*header, "\\n"))
    check.warn("prints a backslash and an n in place of a line break", Conversation::answered,
               header->substr(header->find("\\n")));
  check_bos(check);
}

}  // namespace ckpt_doctor::rules::chat_template
