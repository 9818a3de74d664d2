#include "report/chat_view.hpp"

#include "analysis/chat/markers.hpp"
#include "analysis/context/models.hpp"
#include "base/unicode.hpp"
#include "report/json_output.hpp"

namespace ckpt_doctor {
namespace {

struct ChatTemplate {
  const Checkpoint& checkpoint;
  const Model& model;
  const TemplateCopy& copy;
  const chat::Prompts& prompts;
};

void for_each_template(const std::vector<Checkpoint>& checkpoints,
                       const std::function<void(const ChatTemplate&)>& visit) {
  const Settings plain;
  bool has_any = false;
  for (const Checkpoint& checkpoint : checkpoints) {
    const Context context(checkpoint, plain);
    for (const auto& model : models_of(context)) {
      for (const TemplateCopy& copy : model->templates()) {
        if (!copy.is_read) continue;
        visit({checkpoint, *model, copy, *chat::prompts_of(copy.text, chat::tokens_of(*model))});
        has_any = true;
      }
    }
  }
  if (!has_any) fail("there is no chat template in {}", checkpoints.at(0).path());
}

// Why there is no prompt; empty if there is one.
std::string error_of(const ChatTemplate& one, chat::Conversation conversation) {
  const auto& syntax = one.prompts.parsed.error;
  if (syntax) return fmt::format("{}: {}", line_and_column(one.copy.text, syntax->offset), syntax->message);
  if (one.prompts.all.empty()) return "it " + (one.prompts.obstacle.empty() ? "is not UTF-8" : one.prompts.obstacle);
  const auto& failure = one.prompts.of(conversation).failure;
  if (!failure) return "";
  const char* lead = failure->kind == jinja::Failure::Kind::over_limit    ? "it "
                     : failure->kind >= jinja::Failure::Kind::unsupported ? "ckpt-doctor cannot evaluate "
                                                                          : "";
  return fmt::format("{}: {}{}", line_and_column(one.copy.text, failure->offset), lead, failure->message);
}

std::string_view outcome_of(const ChatTemplate& one, chat::Conversation conversation) {
  const auto is_absent = [](const jinja::Use& use) { return !use.is_deferred && !chat::is_available(use); };
  if (one.prompts.parsed.error || std::ranges::any_of(one.prompts.parsed.uses, is_absent)) return "raises";
  if (one.prompts.all.empty()) return "unknown";
  const auto& failure = one.prompts.of(conversation).failure;
  if (!failure) return "renders";
  return failure->kind == jinja::Failure::Kind::refusal      ? "refuses"
         : failure->kind < jinja::Failure::Kind::unsupported ? "raises"
                                                             : "unknown";
}

std::vector<std::string_view> special_tokens_in(const ChatTemplate& one, std::string_view prompt) {
  return filtered(chat::markers_in(prompt, chat::tokens_of(one.model)),
                  [&](std::string_view marker) { return one.model.tokenizer().id_of(marker).has_value(); });
}

std::vector<Token> stop_tokens_of(const Model& model) {
  std::vector<Token> tokens;
  for (const std::uint64_t id : model.stops().value_or(Stops()).ids) {
    if (std::ranges::count(tokens, id, &Token::id) == 0)
      tokens.push_back({id, model.tokenizer().text_of(id).value_or("")});
  }
  return tokens;
}

// Each line is indented, and shows how it ends.
std::string marked(const ChatTemplate& one, std::string_view prompt) {
  std::string text;
  const char* done = prompt.data();
  for (const std::string_view token : special_tokens_in(one, prompt)) {
    text += fmt::format("{}«{}»", std::string_view(done, token.data()), token);
    done = token.data() + token.size();
  }
  text.append(done, prompt.data() + prompt.size());
  const auto lines = split(text, '\n');
  std::string shown;
  for (const std::string_view& line : lines)
    shown += fmt::format("    {}{}\n", printable(line), &line == &lines.back() ? "▏" : "↵");
  return shown;
}

JsonOutput conversation_as_json(const ChatTemplate& one, chat::Conversation conversation) {
  const std::string_view outcome = outcome_of(one, conversation);
  const std::string* prompt = outcome == "renders" ? one.prompts.text_of(conversation) : nullptr;
  return {{"name", name_of(conversation)},
          {"variables", variables_of(conversation, one.prompts.form)},
          {"outcome", outcome},
          {"prompt", prompt != nullptr ? JsonOutput(*prompt) : JsonOutput()},
          {"special_tokens", prompt != nullptr ? special_tokens_in(one, *prompt) : std::vector<std::string_view>()},
          {"error", prompt != nullptr ? JsonOutput() : JsonOutput(error_of(one, conversation))}};
}

}  // namespace

std::string chats_as_text(const std::vector<Checkpoint>& checkpoints) {
  std::string text;
  for_each_template(checkpoints, [&](const ChatTemplate& one) {
    text += printable(fmt::format("{}: {}", one.checkpoint.path(), one.copy.label())) + "\n";
    for (const auto conversation : {chat::Conversation::instructed, chat::Conversation::answered}) {
      const bool renders = outcome_of(one, conversation) == "renders";
      text += fmt::format("  For {}:\n", description_of(conversation));
      text += renders ? marked(one, one.prompts.of(conversation).text)
                      : "    No prompt: " + printable(error_of(one, conversation)) + "\n";
    }
    const Strings stops = transformed(
        stop_tokens_of(one.model), [](const Token& token) { return fmt::format("«{}» ({})", token.text, token.id); });
    text += printable("  Stop tokens: " + (stops.empty() ? "none" : listing(stops, 12))) + "\n";
  });
  return text + "«Special tokens» are marked, ↵ is a line break, and ▏ is the end of the prompt.\n";
}

std::string chats_as_json(const std::vector<Checkpoint>& checkpoints) {
  JsonOutput chats = JsonOutput::array();
  for_each_template(checkpoints, [&](const ChatTemplate& one) {
    JsonOutput conversations = JsonOutput::array();
    for (std::size_t place = 0; place < chat::conversation_count; ++place)
      conversations.push_back(conversation_as_json(one, static_cast<chat::Conversation>(place)));
    const auto token_as_json = [](const Token& token) { return JsonOutput{{"id", token.id}, {"text", token.text}}; };
    chats.push_back({{"path", one.checkpoint.path()},
                     {"file", one.copy.file},
                     {"name", one.copy.name},
                     {"tokens", chat::tokens_of(one.model)},
                     {"stop_tokens", transformed(stop_tokens_of(one.model), token_as_json)},
                     {"conversations", std::move(conversations)}});
  });
  return dumped({{"version", 1}, {"chats", std::move(chats)}});
}

}  // namespace ckpt_doctor
