#include "support/chat_test.hpp"

namespace ckpt_doctor::testing {
namespace {

class RenderedPrompts : public ChatTest {
 protected:
  // Writes the sound template with one part replaced, and gives what the rule says of it.
  [[nodiscard]] std::string with(const std::string& part, const std::string& other, Strings flags = {}) const {
    std::string source = template_with();
    put("chat_template.jinja", source.replace(source.find(part), part.size(), other));
    flags.insert(flags.end(), {"--select", "chat-template"});
    const nlohmann::json report = check(flags).json();
    Strings lines;
    for (const nlohmann::json& finding : report.at("findings")) {
      lines.push_back(finding.at("severity").get<std::string>() + ": " + finding.at("message").get<std::string>());
      for (const nlohmann::json& detail : finding.at("details")) lines.push_back(detail);
    }
    return join(lines, "\n");
  }

  const std::string content = "{{ m.content }}";
  const std::string start = "{% for m in messages %}";
  const std::string opening = "<|im_start|>assistant\n";
};

TEST_F(RenderedPrompts, RaisingIsAFaultAndRefusingIsNone) {
  EXPECT_THAT(with(content, "{{ message.content }}"),
              AllOf(HasSubstr("error: chat_template.jinja raises for every chat: `message` is undefined"),
                    HasSubstr("At line 2")));
  EXPECT_THAT(with(content, content + "{% if m.tool_calls %}{{ m.tool_calls.size() }}{% endif %}"),
              HasSubstr("warning: chat_template.jinja raises for a tool call and its result"));
  EXPECT_EQ(with(start, start + "{% if m.role == 'system' %}{{ raise_exception('no') }}{% endif %}"), "");
  EXPECT_THAT(with(start, "{{ raise_exception('no') }}" + start),
              HasSubstr("error: chat_template.jinja raises for every chat"));
  EXPECT_THAT(with(start, start + "{% if m.role not in ['user', 'asistant'] %}{{ raise_exception('no') }}{% endif %}"),
              HasSubstr("raises for a question and its answer"));
  EXPECT_THAT(with(start, "{% if enable_thinking is false %}{{ think.off }}{% endif %}" + start),
              HasSubstr("thinking switched off"));
}

TEST_F(RenderedPrompts, EachMessageComesOnceWithItsRole) {
  EXPECT_THAT(with(content, "{{ m.text }}"), HasSubstr("error: chat_template.jinja loses the user's message"));
  EXPECT_THAT(with(start, "{% for m in messages if m.role != 'system' %}"), HasSubstr("loses the system message"));
  EXPECT_THAT(with(start, "{% for m in messages[-2:] %}"), HasSubstr("For several turns"));
  EXPECT_THAT(with(start, "{% for m in messages|sort(attribute='role', reverse=true) %}"),
              HasSubstr("in another order"));
  EXPECT_THAT(with(start, start + "{{ messages[0].content if messages[0].role == 'system' and loop.index > 2 }}"),
              HasSubstr("repeats the system message"));
  EXPECT_THAT(with(content, content + "{% for call in m.tool_calls %}{{ call.name }}{% endfor %}"),
              HasSubstr("loses a tool call"));
  EXPECT_THAT(with(content, content + content), HasSubstr("repeats the user's message"));
  EXPECT_THAT(with("{{ m.role }}", "assistant"), HasSubstr("marks the user's and the assistant's turns alike"));
}

TEST_F(RenderedPrompts, TheGenerationPromptIsHowAnAnswerBegins) {
  EXPECT_THAT(with(opening, ""), HasSubstr("ignores add_generation_prompt"));
  EXPECT_THAT(with("if add_generation_prompt", "if true"), HasSubstr("even without add_generation_prompt"));
  EXPECT_THAT(with(opening, "<|im_start|>assistant"),
              AllOf(HasSubstr(R"(assistant", and an answer follows)"), HasSubstr(R"(assistant\n")")));
  EXPECT_THAT(with("if add_generation_prompt", "if add_generation_prompt and messages|length < 3"),
              HasSubstr("after a later question"));
  EXPECT_THAT(with("<|im_end|>", "<|im_end|>" + opening), HasSubstr("after every message"));
  for (const std::string& other :
       Strings{"<|im_start|>model\n", "<|im_start|>", "<think>", "assistant\n", opening + opening})
    EXPECT_THAT(with(opening, other), HasSubstr("is not how it begins an answer")) << other;
}

TEST_F(RenderedPrompts, WhatPublishedTemplatesDoOnPurposeIsNoFault) {
  EXPECT_EQ(with(opening, opening + "<think>\n"), "");
  EXPECT_EQ(with(opening, opening + "<working>"), "");
  patch("tokenizer_config.json", R"({"extra_special_tokens": {"boi_token": "<s>"}})");
  EXPECT_EQ(with(start, "{{ boi_token + 'a' }}" + start), "");
  EXPECT_EQ(with(opening, "<|im_start|>system\nNow give the one best answer.<|im_end|>" + opening), "");
  EXPECT_EQ(with(content, "{{ '<think></think>' if m.role == 'assistant' and loop.last }}" + content), "");
  EXPECT_EQ(
      with(content, "{{ m.tool_calls|tojson if m.tool_calls else 'to all\n' if m.role == 'assistant' }}" + content),
      "");
  EXPECT_EQ(
      with(
          template_with(),
          start +
              "{{ '[INST]' + m.content + '[/INST]' if m.role != 'assistant' else m.content + eos_token }}{% endfor %}"),
      "");
}

TEST_F(RenderedPrompts, PythonValuesStayOutOfThePrompt) {
  EXPECT_THAT(with(start, "{{ tools }}" + start), HasSubstr("prints None into the prompt"));
  EXPECT_THAT(with(content, "{{ [m.content] }}"), HasSubstr("prints a Python list"));
  EXPECT_THAT(with(content, content + "{{ sep_token }}"),
              HasSubstr("prints sep_token, which the tokenizer does not have"));
  EXPECT_THAT(with(content, "{{ m.content.strip }}"), HasSubstr("prints a method"));
  EXPECT_THAT(with("{{ m.role }}\n", "{{ m.role }}\\n"), HasSubstr("a backslash and an n"));
  EXPECT_THAT(with(start, "{{ bos_token }}<s>" + start), HasSubstr("prints BOS twice"));
}

TEST_F(RenderedPrompts, WhatCannotBeEvaluatedIsNotCheckedAndNoFault) {
  EXPECT_EQ(with(start, "{{ lipsum() }}" + start), "");
  EXPECT_THAT(check().out, HasSubstr("could not be rendered: the function `lipsum`"));
  EXPECT_THAT(with(start, "{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}" + start),
              HasSubstr("exceeds the limit of 400 levels"));
}

TEST_F(RenderedPrompts, ATemplateForAnotherTaskIsNotChecked) {
  EXPECT_EQ(with(start, start + "{% if m.language is undefined %}{{ raise_exception('name a language') }}{% endif %}"),
            "");
  EXPECT_THAT(check().out, HasSubstr("refuses our conversations: name a language"));
  EXPECT_THAT(with(start, start + "{% if m.role != 'human' %}{{ raise_exception('no') }}{% endif %}"),
              HasSubstr("every chat"));
  set_config(R"({"architectures": ["LlamaForSequenceClassification"]})");
  EXPECT_EQ(with(opening, ""), "");
  EXPECT_EQ(with(start, "{% for m in messages if m.role == 'query' %}"), "");
  EXPECT_THAT(check().out, HasSubstr("is not meant for chats"));
}

TEST_F(RenderedPrompts, CopiesAreComparedByWhatTheyRender) {
  patch("tokenizer_config.json", nlohmann::json({{"chat_template", template_with()}}).dump());
  EXPECT_EQ(with(content, "{{ m['content'] ~ '' }}"), "");
  EXPECT_THAT(with(content, content + " "), AllOf(HasSubstr("For one question"), HasSubstr("Peru? <|im_end|>")));
}

TEST_F(RenderedPrompts, ATemplateThatRaisesNeverReplacesACopyThatWorks) {
  patch("tokenizer_config.json", nlohmann::json({{"chat_template", template_with()}}).dump());
  EXPECT_THAT(with(content, "{{ message.content }}"), Not(HasSubstr("tokenizer_config.json raises")));
  expect_refusal();
}

TEST_F(RenderedPrompts, EveryAnswerEndsInAStopToken) {
  EXPECT_THAT(with("<|im_end|>", "<|im_end>"), HasSubstr("warning: chat_template.jinja prints <|im_end>"));
  for (const char* end : {"{{ eos_token if not loop.last }}", "{{ eos_token if loop.last }}", "{{ bos_token }}"}) {
    put("chat_template.jinja", template_with(fmt::format("{{% if m.role == 'assistant' %}}{}{{% endif %}}", end)));
    EXPECT_EQ(outline(), "healthy warning[stop-token]") << end;
  }
}

TEST_F(RenderedPrompts, AnImageGetsOneToken) {
  restart_from("text/image-settings-twice");
  set_config(R"({"image_token_id": 0})");
  const auto printing = [&](const std::string& text) {
    return with(content, "{% if m.content is string %}" + content + "{% else %}{% for part in m.content %}{{ '" + text +
                             "' if part.type == 'image' else part.text }}{% endfor %}{% endif %}");
  };
  EXPECT_EQ(printing("<pad>"), "");
  EXPECT_THAT(printing("<img>"), HasSubstr("prints no token for an image"));
  EXPECT_THAT(printing("<pad><pad>"), HasSubstr("twice"));
}

TEST_F(RenderedPrompts, InspectShowsThePromptAsText) {
  put("chat_template.jinja", template_with("\x1b[2J<|im_end|>"));
  const Result result = run_tool({"inspect", model, "--chat"});
  EXPECT_THAT(result.out, AllOf(HasSubstr("«<|im_start|>»assistant↵"), HasSubstr("Stop tokens: «<|im_end|>» (4)"),
                                Not(HasSubstr("\x1b"))));
  const nlohmann::json first =
      run_tool({"inspect", model, "--chat", "--format", "json"}).json().at("chats").at(0).at("conversations").at(0);
  EXPECT_EQ(first.at("prompt"),
            "<|im_start|>user\nWhat is the capital of Peru?\x1b[2J<|im_end|><|im_start|>assistant\n");
  remove("chat_template.jinja");
  EXPECT_THAT(run_tool({"inspect", model, "--chat"}).err, HasSubstr("there is no chat template"));
}

}  // namespace
}  // namespace ckpt_doctor::testing
