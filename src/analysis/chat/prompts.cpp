#include "analysis/chat/prompts.hpp"

#include <list>
#include <mutex>
#include <nlohmann/json.hpp>

#include "base/lazy.hpp"
#include "base/unicode.hpp"
#include "formats/json/json.hpp"

namespace ckpt_doctor::chat {
namespace {

TokenTexts stand_ins() {
  return {{"bos_token", "<s>"},
          {"eos_token", "</s>"},
          {"pad_token", "<pad>"},
          {"unk_token", "<unk>"},
          {"sep_token", "<sep>"}};
}

bool is_gap(const jinja::Rendering& rendering) {
  return rendering.failure && rendering.failure->kind >= jinja::Failure::Kind::unsupported;
}

Prompts render_all(std::string_view source, const TokenTexts& tokens) {
  Prompts prompts;
  if (const auto defect = defect_while([&] { prompts.parsed = jinja::parse(source); }))
    prompts.obstacle = defect->message;
  if (prompts.parsed.root.is_absent() || !is_utf8(source)) return prompts;
  jinja::Budget budget;
  const auto render = [&](Conversation conversation, Form form) {
    nlohmann::ordered_json variables = variables_of(conversation, form);
    for (const auto& [name, text] : tokens) variables[name] = text;
    return jinja::render(prompts.parsed.root, variables, budget);
  };
  const auto holds_question = [](const jinja::Rendering& rendering) {
    return !rendering.failure && has(rendering.text, turns[0]);
  };
  prompts.of_plain_question = render(Conversation::question, Form::plain);
  for (const Form form : {Form::parts, Form::tools, Form::documents}) {
    if (prompts.form != Form::plain || holds_question(prompts.of_plain_question) || is_gap(prompts.of_plain_question))
      break;
    if (holds_question(render(Conversation::question, form))) prompts.form = form;
  }
  for (std::size_t place = 0; place < conversation_count; ++place)
    prompts.all.push_back(place == 0 && prompts.form == Form::plain
                              ? prompts.of_plain_question
                              : render(static_cast<Conversation>(place), prompts.form));
  return prompts;
}

}  // namespace

const std::string* Prompts::text_of(Conversation conversation) const {
  return all.empty() || of(conversation).failure ? nullptr : &of(conversation).text;
}

std::optional<std::string_view> Prompts::between(Conversation conversation, std::string_view message,
                                                 std::string_view next) const {
  const std::string* prompt = text_of(conversation);
  const std::size_t start = prompt != nullptr ? prompt->find(message) : std::string::npos;
  if (start == std::string::npos) return std::nullopt;
  const std::string_view rest = std::string_view(*prompt).substr(start + message.size());
  if (next.empty()) return rest;
  return has(rest, next) ? std::optional(rest.substr(0, rest.find(next))) : std::nullopt;
}

bool Prompts::quotes_the_chat() const {
  return std::ranges::count(between(Conversation::answered, turns[1]).value_or(""), ' ') > 8;
}

const jinja::Failure* Prompts::gap() const {
  for (const jinja::Rendering& rendering : all) {
    if (rendering.failure && is_gap(rendering)) return &*rendering.failure;
  }
  return nullptr;
}

TokenTexts tokens_of(const Model& model) {
  const bool is_known = model.has_tokenizer && model.tokenizer().has_known_ids();
  TokenTexts tokens = is_known ? TokenTexts() : stand_ins();
  if (model.jinja == JinjaEngine::llama_cpp) tokens.insert({{"bos_token", ""}, {"eos_token", ""}});
  for (const auto& [name, text] : model.tokenizer().named) {
    if (is_utf8(text)) tokens[name] = text;
  }
  for (const SpecialToken& token : model.tokenizer().specials) {
    if (token.role.ends_with("_token") && is_utf8(token.text)) tokens[token.role] = token.text;
  }
  return tokens;
}

std::shared_ptr<const Prompts> prompts_of(std::string_view source, const TokenTexts& tokens) {
  struct Known {
    std::string source;
    TokenTexts tokens;
    Lazy<Prompts> prompts{Prompts()};
  };
  constexpr std::size_t most_known = 8;
  static std::mutex mutex;
  static std::list<std::shared_ptr<Known>> latest;
  std::unique_lock lock(mutex);
  const auto found =
      std::ranges::find_if(latest, [&](const auto& one) { return one->source == source && one->tokens == tokens; });
  if (found != latest.end()) {
    latest.splice(latest.begin(), latest, found);
  } else {
    Known& added = *latest.emplace_front(std::make_shared<Known>(Known{std::string(source), tokens}));
    added.prompts = Lazy<Prompts>([&added] { return render_all(added.source, added.tokens); });
    latest.resize(std::min(latest.size(), most_known));
  }
  const std::shared_ptr<Known> known = latest.front();
  lock.unlock();
  return {known, &*known->prompts};
}

std::string excerpt_at(std::string_view prompt, std::size_t place, std::size_t before, std::size_t after) {
  const auto letter_start = [&](std::size_t at) {
    while (at > 0 && at < prompt.size() && (static_cast<unsigned char>(prompt[at]) & 0xC0U) == 0x80) --at;
    return std::min(at, prompt.size());
  };
  const std::size_t start = letter_start(place - std::min(place, before));
  const std::size_t end = letter_start(place + after);
  return fmt::format("{}{}{}", start > 0 ? "..." : "", json::quote(prompt.substr(start, end - start)),
                     end < prompt.size() ? "..." : "");
}

std::string Difference::sentence(std::string_view left_name, std::string_view right_name) const {
  if (!conversation) return "They could not both be rendered, and are not the same Jinja.";
  return fmt::format("For {}, {} gives {}, and {} gives {}.", description_of(*conversation), left_name, left,
                     right_name, right);
}

std::optional<Difference> difference_between(std::string_view left, std::string_view right, const TokenTexts& tokens) {
  if (left == right) return std::nullopt;
  const auto first = prompts_of(left, tokens);
  const auto second = prompts_of(right, tokens);
  if (first->all.empty() || second->all.empty()) return Difference();
  if (first->parsed.root.is_same_as(second->parsed.root)) return std::nullopt;
  for (std::size_t place = 0; place < conversation_count; ++place) {
    // The first conversation shows whether both take the same form.
    const jinja::Rendering& one =
        place == 0 && first->form != second->form ? first->of_plain_question : first->all[place];
    const jinja::Rendering& other =
        place == 0 && first->form != second->form ? second->of_plain_question : second->all[place];
    if (is_gap(one) || is_gap(other) || (one.failure && other.failure) ||
        (!one.failure && !other.failure && one.text == other.text))
      continue;
    const auto same = static_cast<std::size_t>(std::ranges::mismatch(one.text, other.text).in1 - one.text.begin());
    const auto shown = [&](const jinja::Rendering& own) {
      return own.failure ? "an error" : excerpt_at(own.text, same, 12, 28);
    };
    return Difference{static_cast<Conversation>(place), shown(one), shown(other)};
  }
  // Two templates that give no prompt at all have shown nothing.
  const bool is_shown =
      first->gap() == nullptr && second->gap() == nullptr && first->text_of(Conversation::question) != nullptr;
  return is_shown ? std::nullopt : std::optional(Difference());
}

}  // namespace ckpt_doctor::chat
