#pragma once

#include <map>
#include <memory>

#include "analysis/chat/conversations.hpp"
#include "formats/jinja/jinja.hpp"
#include "formats/jinja/render.hpp"
#include "model/model.hpp"

namespace ckpt_doctor::chat {

using TokenTexts = std::map<std::string, std::string>;  // by the variable's name

// What one template makes of the conversations.
struct Prompts {
  jinja::Template parsed;
  std::string obstacle;     // a limit that kept it from being parsed; it follows the template's name
  Form form = Form::plain;  // the first in which the prompt holds the question
  jinja::Rendering of_plain_question;
  std::vector<jinja::Rendering> all;  // in that form, by Conversation. None unless it was parsed.

  [[nodiscard]] const jinja::Rendering& of(Conversation conversation) const {
    return all.at(static_cast<std::size_t>(conversation));
  }
  // Null if it was not rendered.
  [[nodiscard]] const std::string* text_of(Conversation conversation) const;
  // The text after one message, up to the next or to the end. Nothing if either is not there.
  [[nodiscard]] std::optional<std::string_view> between(Conversation conversation, std::string_view message,
                                                        std::string_view next = "") const;
  // A guard or a judge is shown the chat, and then asked about it.
  [[nodiscard]] bool quotes_the_chat() const;
  // The first failure that says nothing of what Jinja does; null if there is none.
  [[nodiscard]] const jinja::Failure* gap() const;
};

// The special tokens that the model's loader passes. Stand-ins where its tokenizer is not known.
TokenTexts tokens_of(const Model& model);

// Equal templates with equal tokens are rendered once, however many checkpoints have them.
std::shared_ptr<const Prompts> prompts_of(std::string_view source, const TokenTexts& tokens);

// Where two templates first give other prompts.
struct Difference {
  std::optional<Conversation> conversation;  // nothing if they differ in a part that could not be rendered
  std::string left;                          // a piece of each prompt, quoted, or "an error"
  std::string right;

  [[nodiscard]] std::string sentence(std::string_view left_name, std::string_view right_name) const;
};

std::optional<Difference> difference_between(std::string_view left, std::string_view right, const TokenTexts& tokens);

// The text around a place, quoted so that its white space shows.
std::string excerpt_at(std::string_view prompt, std::size_t place, std::size_t before = 24, std::size_t after = 48);

}  // namespace ckpt_doctor::chat
