#include "rules/text/rendered_prompts.hpp"

#include "analysis/chat/markers.hpp"
#include "analysis/context/language_model.hpp"
#include "formats/json/json.hpp"

namespace ckpt_doctor::rules::chat_template {
namespace {

using chat::Conversation;
using chat::turns;
using Failure = jinja::Failure;

// The text after one message, up to the next or to the end. Nothing if either is not there.
std::optional<std::string_view> text_between(const std::string* prompt, std::string_view message,
                                             std::string_view next = "") {
  const std::size_t start = prompt != nullptr ? prompt->find(message) : std::string::npos;
  if (start == std::string::npos) return std::nullopt;
  const std::string_view rest = std::string_view(*prompt).substr(start + message.size());
  return next.empty()      ? std::optional(rest)
         : has(rest, next) ? std::optional(rest.substr(0, rest.find(next)))
                           : std::nullopt;
}

// A reasoning model opens or closes its thoughts there, and does so differently in earlier answers.
bool is_about_thinking(std::string_view text) {
  const std::string lower = lower_case(text);
  return std::ranges::any_of(std::array{"think", "thought", "reason", "channel", "analysis"},
                             [&](const char* word) { return has(lower, word); });
}

class PromptCheck {
 public:
  PromptCheck(const Context& context, const Model& model, const TemplateCopy& copy, const chat::Prompts& prompts,
              Findings& findings)
      : context_(context), model_(model), copy_(copy), prompts_(prompts), findings_(findings) {}

  bool run() {
    if (const std::string why = other_purpose(); !why.empty()) {
      findings_.unchecked(Aspect::chat_template, copy_.label() + why);
      return false;
    }
    note_gap();
    const bool raises = check_raising();
    if (raises && prompts_.text_of(Conversation::question) == nullptr) return true;
    if (!check_messages() && !check_roles() && is_for_chats()) check_generation_prompt();
    check_printed_values();
    check_bos();
    return raises;
  }

 private:
  // A copy that the loader skips can only trouble other readers, and llama.cpp's Jinja is more lenient in places.
  Finding& add(Severity severity, std::string_view fault) {
    const bool is_certain = copy_.is_read && model_.jinja == JinjaEngine::transformers;
    return findings_.add(is_certain ? severity : std::min(severity, Severity::warning), copy_.file, "{} {}",
                         copy_.label(), fault);
  }

  [[nodiscard]] std::string line_at(std::size_t offset) const {
    const std::size_t start = offset == 0 ? 0 : copy_.text.rfind('\n', offset - 1) + 1;
    const std::string_view line = copy_.text.substr(start, copy_.text.find('\n', offset) - start);
    return fmt::format("At {}: {}", line_and_column(copy_.text, offset),
                       chat::excerpt_at(line, offset - start, 20, 44));
  }

  // Shows the part of a prompt around `place`, and the line that printed it.
  void show(Finding& finding, Conversation conversation, const jinja::Rendering& rendering, std::size_t place) const {
    finding.details.push_back(
        fmt::format("For {}, it gives {}", description_of(conversation), chat::excerpt_at(rendering.text, place)));
    if (!rendering.origins.empty()) finding.details.push_back(line_at(rendering.origin_of(place)));
  }
  void show(Finding& finding, Conversation conversation, std::string_view part) const {
    const jinja::Rendering& rendering = prompts_.of(conversation);
    show(finding, conversation, rendering, static_cast<std::size_t>(part.data() - rendering.text.data()));
  }

  [[nodiscard]] bool is_beyond_us(const Failure& failure) const {
    return failure.kind >= Failure::Kind::unsupported ||
           (failure.kind == Failure::Kind::forbidden && model_.jinja == JinjaEngine::llama_cpp);
  }

  // An embedder or a reranker has roles of its own, and writes no answer.
  [[nodiscard]] bool is_for_chats() const {
    const Checkpoint& checkpoint = context_.checkpoint;
    return model_.own_files != nullptr || generates_text(context_) ||
           (!checkpoint.json_files.contains(module_list_name) &&
            (!type_traits(context_) || json::find(checkpoint.config(), "/architectures/0") == nullptr));
  }

  // A template for speech or for translation refuses each of our chats, for what their messages hold.
  [[nodiscard]] bool refuses_the_content(const jinja::Rendering& rendering) const {
    if (!rendering.failure || rendering.failure->kind != Failure::Kind::refusal) return false;
    const std::string_view before = copy_.text.substr(0, rendering.failure->offset);
    const std::size_t start = before.rfind("if ");
    return start != std::string_view::npos && !has(before.substr(start, before.find("%}", start) - start), "role");
  }

  // Why our conversations say nothing of this template; empty if they do.
  [[nodiscard]] std::string other_purpose() const {
    const jinja::Rendering& answered = prompts_.of(Conversation::answered);
    if (!is_for_chats() && (answered.failure || !has(answered.text, turns[1]))) return " is not meant for chats";
    const jinja::Rendering& question = prompts_.of(Conversation::question);
    return answered.failure && refuses_the_content(question)
               ? " refuses our conversations: " + question.failure->message
               : "";
  }

  [[nodiscard]] bool takes_images() const {
    const auto type = type_traits(context_);
    return model_.own_files == nullptr && type && type->cell("processor") == "image" &&
           copy_.file != tokenizer_config_name;
  }

  // Whether a plain question is what this template will be given.
  [[nodiscard]] bool must_take_plain_form() const {
    if (prompts_.form != chat::Form::parts) return copy_.name == "default";
    return model_.own_files == nullptr && type_traits(context_) && !type_traits(context_).value().has("processor");
  }

  [[nodiscard]] std::vector<Conversation> judged_conversations() const {
    std::vector<Conversation> judged{Conversation::question, Conversation::answered, Conversation::several,
                                     Conversation::instructed};
    // Templates differ in the type that they want for the arguments, so either will do.
    if (prompts_.parsed.root.mentions("tools") || has(copy_.text, "tool_calls"))
      judged.push_back(prompts_.text_of(Conversation::tool_call) == nullptr &&
                               prompts_.text_of(Conversation::tool_call_as_text) != nullptr
                           ? Conversation::tool_call_as_text
                           : Conversation::tool_call);
    if (takes_images()) judged.push_back(Conversation::image);
    return judged;
  }

  void note_gap() {
    for (const Conversation conversation : judged_conversations()) {
      const auto& failure = prompts_.of(conversation).failure;
      if (!failure || !is_beyond_us(*failure)) continue;
      const bool is_over_limit = failure->kind == Failure::Kind::over_limit;
      findings_.unchecked(Aspect::chat_template,
                          is_over_limit ? copy_.label() + " " + failure->message
                                        : fmt::format("{} could not be rendered: {}", copy_.label(), failure->message));
      if (is_over_limit)
        add(Severity::warning, failure->message).details = {line_at(failure->offset),
                                                            "It may never end, or use up a server's memory."};
      return;
    }
  }

  void report_raising(Severity severity, std::string_view when, const Failure& failure) {
    add(severity, fmt::format("raises for {}: {}", when, failure.message)).details = {line_at(failure.offset)};
  }

  bool check_raising() {
    const auto is_fault = [&](const std::optional<Failure>& failure) {
      return failure && failure->kind != Failure::Kind::refusal && !is_beyond_us(*failure);
    };
    if (const auto& plain = prompts_.of_plain_question.failure;
        plain && is_fault(plain) && prompts_.form != chat::Form::plain && must_take_plain_form()) {
      report_raising(
          prompts_.form == chat::Form::parts ? Severity::error : Severity::warning,
          prompts_.form == chat::Form::parts ? "a message that is a plain string" : "a chat without tools or documents",
          *plain);
      return true;
    }
    const bool gives_none = std::ranges::all_of(
        prompts_.all, [&](const jinja::Rendering& one) { return one.failure && !is_beyond_us(*one.failure); });
    for (const Conversation conversation : judged_conversations()) {
      const auto& failure = prompts_.of(conversation).failure;
      if (!failure || (!is_fault(failure) && !gives_none)) continue;
      const bool is_plain_chat = conversation <= Conversation::several && copy_.name == "default" && is_fault(failure);
      // A template that knows no images still serves those who put the placeholder into the text themselves.
      const bool is_for_text = conversation == Conversation::image && !has(copy_.text, "image");
      report_raising(is_plain_chat ? Severity::error
                     : is_for_text ? Severity::note
                                   : Severity::warning,
                     gives_none ? "every chat" : description_of(conversation), *failure);
      return true;
    }
    return false;
  }

  [[nodiscard]] std::vector<std::pair<std::string_view, std::string_view>> messages_in(
      Conversation conversation) const {
    std::vector<std::pair<std::string_view, std::string_view>> messages{{"the user's message", turns[0]}};
    if (conversation == Conversation::answered) messages.emplace_back("the assistant's answer", turns[1]);
    if (conversation == Conversation::instructed) messages.emplace_back("the system message", chat::instruction);
    for (std::size_t turn = 1; conversation == Conversation::several && turn < turns.size(); ++turn)
      messages.emplace_back(turn % 2 == 0 ? "a later message of the user" : "an earlier answer", turns.at(turn));
    if ((conversation == Conversation::tool_call || conversation == Conversation::tool_call_as_text) &&
        has(copy_.text, "tool_calls"))
      messages.emplace_back("the tool's result", chat::tool_result);
    return messages;
  }

  // Returns whether any is lost or repeated.
  bool check_messages() {
    if (const jinja::Rendering& plain = prompts_.of_plain_question;
        !plain.failure && prompts_.form != chat::Form::plain && must_take_plain_form()) {
      show(add(Severity::error, "loses a message that is a plain string"), Conversation::question, plain, 0);
      return true;
    }
    for (const Conversation conversation : judged_conversations()) {
      const jinja::Rendering& rendering = prompts_.of(conversation);
      std::size_t last = 0;
      for (const auto& [what, text] :
           rendering.failure ? decltype(messages_in(conversation))() : messages_in(conversation)) {
        const std::size_t place = rendering.text.find(text);
        const std::size_t again = place == std::string::npos ? place : rendering.text.find(text, place + 1);
        if (place != std::string::npos && again == std::string::npos) {
          last = place + text.size();
          continue;
        }
        const bool is_lost = place == std::string::npos;
        show(add(is_lost && conversation == Conversation::question ? Severity::error : Severity::warning,
                 fmt::format("{} {}", is_lost ? "loses" : "repeats", what)),
             conversation, rendering, is_lost ? last : again);
        return true;
      }
    }
    return false;
  }

  // Returns whether they are alike.
  bool check_roles() {
    const std::string* prompt = prompts_.text_of(Conversation::several);
    const auto before_answer = text_between(prompt, turns[2], turns[3]);
    const auto before_question = text_between(prompt, turns[1], turns[2]);
    if (!before_answer || !before_question || trim(*before_answer) != trim(*before_question)) return false;
    show(add(Severity::warning, "marks the user's and the assistant's turns alike"), Conversation::several,
         *before_answer);
    return true;
  }

  void check_generation_prompt() {
    const auto opened = text_between(prompts_.text_of(Conversation::question), turns[0]);
    const auto bare = text_between(prompts_.text_of(Conversation::bare_question), turns[0]);
    const auto header = text_between(prompts_.text_of(Conversation::answered), turns[0], turns[1]);
    const auto ending = text_between(prompts_.text_of(Conversation::answered), turns[1]);
    if (!opened || !bare || !header || !ending) return;

    if (opened == bare && !trim(*opened).empty() && ending->ends_with(*opened) &&
        chat::markers_in(*opened).size() > 1) {
      show(add(Severity::warning, "opens the assistant's turn even without add_generation_prompt"),
           Conversation::answered, chat::markers_in(*ending).back());
      return;
    }
    const auto same = static_cast<std::size_t>(std::ranges::mismatch(*opened, *header).in1 - opened->begin());
    // They may part inside a marker, as <think> and </think> do.
    const std::size_t from = std::min(same, opened->substr(0, same).find_last_of("<[\n"));
    const bool is_only_space =
        opened->size() == same && header->substr(same).find_first_not_of(' ') == std::string_view::npos;
    const auto markers = chat::markers_in(*opened);
    if (!markers.empty() && is_about_thinking(markers.back()) && trim(*opened) == trim(*header)) return;
    const bool has_opened =
        opened != bare || trim(header->substr(same)).empty() || header->substr(same).starts_with("<think");
    if (is_only_space || (opened == bare && trim(header->substr(same)).empty()) ||
        (has_opened && parts_over_thoughts(opened->substr(from), header->substr(from), same - from)))
      return;
    // Some put a last instruction before the assistant's turn.
    const bool instructs = std::ranges::count(opened->substr(from), ' ') > 4 && same < header->size() &&
                           opened->ends_with(header->substr(from));
    if (opened != bare && (instructs || leaves_a_choice(*opened, *header))) return;
    Finding& finding =
        add(Severity::warning, opened == bare ? "ignores add_generation_prompt"
                                              : "has a generation prompt that is not how it begins an answer");
    finding.details = {fmt::format("After the question, the prompt ends in {}, and an answer follows {}.",
                                   chat::excerpt_at(*opened, same, 40, 40), chat::excerpt_at(*header, same, 40, 40))};
    const jinja::Rendering& rendering = prompts_.of(Conversation::question);
    finding.details.push_back(line_at(rendering.origin_of(
        std::min(static_cast<std::size_t>(opened->data() - rendering.text.data()) + same, rendering.text.size() - 1))));
  }

  // Some name the role, and leave it to the model to say what kind of answer follows.
  [[nodiscard]] bool leaves_a_choice(std::string_view opened, std::string_view header) const {
    const auto goes_on_otherwise = [&](Conversation conversation) {
      const auto other = text_between(prompts_.text_of(conversation), turns[0]);
      return other && other->starts_with(opened) && !has(other->substr(0, header.size()), trim(header));
    };
    return header.starts_with(opened) &&
           std::ranges::any_of(
               std::array{Conversation::tool_call, Conversation::tool_call_as_text, Conversation::thinking},
               goes_on_otherwise);
  }

  // Whether the two differ only from a marker for thoughts on. They agree in their first `same` bytes.
  static bool parts_over_thoughts(std::string_view opened, std::string_view header, std::size_t same) {
    const auto starts_thoughts = [&](std::string_view text) {
      const std::string_view rest = trim(text.substr(same));
      const auto markers = chat::markers_in(text);
      return (!markers.empty() && text.starts_with(markers[0]) && markers[0].size() > same &&
              is_about_thinking(markers[0])) ||
             (!rest.empty() && is_about_thinking(rest.substr(0, rest.find('\n'))) &&
              (rest[0] == '<' || rest[0] == '[' || same >= opened.size() || same >= header.size()));
    };
    return starts_thoughts(opened) || starts_thoughts(header);
  }

  void check_printed_values() {
    if (model_.jinja != JinjaEngine::transformers) return;
    for (const Conversation conversation : judged_conversations()) {
      const jinja::Rendering& rendering = prompts_.of(conversation);
      for (const jinja::Printed& printed : rendering.failure ? std::vector<jinja::Printed>() : rendering.printed) {
        // Templates print tools and their arguments in Python's notation on purpose, and a BOS only if there is one.
        const bool is_list = printed.type != "none" && printed.type != "undefined";
        const std::size_t place = printed.type == "undefined" ? 0 : rendering.text.find(printed.text);
        if (place == std::string::npos ||
            (is_list && !has(printed.text, turns[0]) && !has(printed.text, "'role'") &&
             !has(printed.text, chat::instruction)) ||
            (printed.type == "undefined" && (!printed.text.ends_with("_token") || printed.text == "bos_token")))
          continue;
        Finding& finding =
            add(Severity::warning, printed.type == "undefined"
                                       ? fmt::format("prints {}, which the tokenizer does not have", printed.text)
                                   : is_list ? fmt::format("prints a Python {} into the prompt", printed.type)
                                             : "prints None into the prompt");
        if (printed.type != "undefined")
          finding.details.push_back(fmt::format("For {}, it gives {}", description_of(conversation),
                                                chat::excerpt_at(rendering.text, place)));
        finding.details.push_back(line_at(printed.offset));
        return;
      }
    }
  }

  void check_bos() {
    const SpecialToken* bos = model_.tokenizer().special("bos_token");
    const std::string* prompt = prompts_.text_of(Conversation::question);
    if (bos == nullptr || bos->text.empty() || prompt == nullptr || !trim(*prompt).starts_with(bos->text)) return;
    const bool is_for_llama_cpp =
        model_.jinja == JinjaEngine::llama_cpp || contains(context_.settings.targets, "llama.cpp");
    // llama.cpp drops the template's BOS for its own, but only at the very start.
    if (trim(trim(*prompt).substr(bos->text.size())).starts_with(bos->text)) {
      show(add(Severity::warning, "prints BOS twice"), Conversation::question, *prompt);
    } else if (model_.adds_bos() && is_for_llama_cpp && !prompt->starts_with(bos->text)) {
      show(add(Severity::warning, "prints BOS after white space, so llama.cpp adds a second one"),
           Conversation::question, *prompt);
    } else if (model_.adds_bos() && contains(context_.settings.targets, "vllm")) {
      add(Severity::note, "prints BOS, and vLLM adds a second one to a prompt that you render yourself").help =
          "use its chat interface, which adds none, or pass token ids";
    }
  }

  const Context& context_;
  const Model& model_;
  const TemplateCopy& copy_;
  const chat::Prompts& prompts_;
  Findings& findings_;
};

}  // namespace

bool check_prompts(const Context& context, const Model& model, const TemplateCopy& copy, const chat::Prompts& prompts,
                   Findings& findings) {
  return !prompts.all.empty() && PromptCheck(context, model, copy, prompts, findings).run();
}

}  // namespace ckpt_doctor::rules::chat_template
