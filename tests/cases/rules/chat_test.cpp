#include "support/chat_test.hpp"

namespace ckpt_doctor::testing {
namespace {

using Chat = ChatTest;

TEST_F(Chat, TheTargetsSayWhetherTheyStop) {
  patch("generation_config.json", R"({"eos_token_id": 2})");
  const Strings targets{"--target", "vllm", "--target", "llama.cpp"};
  EXPECT_THAT(text(targets),
              AllOf(HasSubstr("vLLM stops there"), HasSubstr("its converter takes the tokenizer's EOS")));
  patch("tokenizer_config.json", R"({"eos_token": "</s>"})");
  EXPECT_THAT(text(targets), AllOf(HasSubstr("vLLM runs past it too"), HasSubstr("since it knows that spelling")));
}

TEST_F(Chat, AnEosAfterTheLastTurnDoesNotEndATurn) {
  patch("generation_config.json", R"({"eos_token_id": 2})");
  patch("tokenizer_config.json", R"({"eos_token": "</s>"})");
  remove("special_tokens_map.json");
  put("chat_template.jinja", template_with() + "{{ eos_token if not add_generation_prompt }}");
  EXPECT_EQ(outline(), "healthy note[stop-token]");
  put("chat_template.jinja", template_with("{{ eos_token }}") + "{{ '<|im_end|>' if not add_generation_prompt }}");
  EXPECT_EQ(outline(), "healthy");
}

TEST_F(Chat, AStopTokenIsAddedWhereTheOldOnesAre) {
  remove("generation_config.json");
  set_config(R"({"eos_token_id": 2, "max_length": 50})");
  expect_repair();
  EXPECT_FALSE(std::filesystem::exists(in_model("generation_config.json")));
  EXPECT_EQ(content_of("config.json").at("eos_token_id").dump(), "[2,4]");
}

TEST_F(Chat, OnlyATemplateThatEndsAnswersWithItProvesAStopToken) {
  patch("generation_config.json", R"({"eos_token_id": 2})");
  for (const char* turn :
       {"{{ m.content }}", "{% if m.role == 'user' %}{{ m.content }}<|im_end|>{% endif %}",
        "{% if m.role != 'assistant' %}{{ m.content + eos_token }}{% endif %}",
        "{% if m.role == 'assistant' %}{{ m.content }}{% else %}{{ m.content + eos_token }}{% endif %}",
        "{% if loop.last %}{{ m.content }}</s>{% else %}{{ m.content }}<|im_end|>{% endif %}"}) {
    SCOPED_TRACE(turn);
    put("chat_template.jinja", fmt::format("{{% for m in messages %}}{}{{% endfor %}}", turn));
    expect_refusal({});
  }
  remove("chat_template.jinja");
  expect_refusal({});
  put("chat_template.jinja", template_with("{% if m.role != 'user' %}<tool_call><|im_end|>{% endif %}"));
  expect_repair();
}

TEST_F(Chat, AStopTokenIsAGuessForAClassThatIsNotKnown) {
  patch("generation_config.json", R"({"eos_token_id": 2})");
  set_config(R"({"model_type": "toy", "architectures": ["ToyForCausalLM"]})");
  expect_refusal({"--select", "stop-token"});
  expect_repair({"--select", "stop-token", "--unsafe-fixes"});
}

TEST_F(Chat, NoStopTokenIsAddedWhereGenerateCouldThenRaise) {
  const Strings flags{"--select", "stop-token", "--unsafe-fixes"};
  patch("generation_config.json", R"({"eos_token_id": null, "pad_token_id": -1})");
  expect_refusal(flags);
  patch("generation_config.json", R"({"eos_token_id": 2, "pad_token_id": 0})");
  set_config(R"({"model_type": "whisper", "architectures": ["WhisperForConditionalGeneration"]})");
  expect_refusal(flags);
}

TEST_F(Chat, MusicgenDoesNotStopOnTheEosOfItsPrompt) {
  patch("generation_config.json", R"({"eos_token_id": null})");
  set_config(R"({"model_type": "musicgen_decoder", "architectures": ["MusicgenForCausalLM"]})");
  EXPECT_EQ(outline({"--select", "stop-token,token-id-mismatch,config-mismatch"}), "healthy");
}

TEST_F(Chat, APadIdThatMovesPositionsIsAGuess) {
  set_config(R"({"model_type": "roberta", "architectures": ["RobertaForCausalLM"], "pad_token_id": 99})");
  expect_refusal({"--select", "token-id-mismatch"});
  patch("tokenizer_config.json", R"({"pad_token": null})");
  expect_refusal({"--select", "token-id-mismatch", "--unsafe-fixes"});
}

TEST_F(Chat, ASettingThatSteersGenerateIsNotDroppedWithoutAGuess) {
  patch("generation_config.json", R"({"_from_model_config": false, "negative_prompt_ids": [[1]]})");
  expect_only_unsafe_repair();
}

TEST_F(Chat, ANumberInQuotesMayBeAToken) {
  patch("generation_config.json", R"({"eos_token_id": [4, "2"]})");
  expect_refusal({});
}

TEST_F(Chat, ANullMayMeanTheDefault) {
  set_config(R"({"mlp_bias": null})");
  expect_repair();
  set_config(R"({"use_cache": null})");
  expect_refusal({});
}

TEST_F(Chat, ATemplateIsNotCalledRepairedForAReleaseThatLacksItsTags) {
  put("chat_template.jinja", "{% for m in messages %}{{ m.content + eos_token }}{% break %}{% endfor %}");
  const Result result = check({"--fix", "--target", "transformers4.39"});
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.out, HasSubstr("has the tag `break`"));
}

TEST_F(Chat, ABrokenTemplateDoesNotReplaceASoundCopy) {
  put("chat_template.json", R"({"chat_template": "{{ messages }}"})");
  put("chat_template.jinja", "{{");
  expect_refusal();
}

TEST_F(Chat, AModelThatDoesNotGenerateNeedsNoStopToken) {
  patch("generation_config.json", R"({"eos_token_id": 2, "temperature": 0.5})");
  set_config(R"({"architectures": ["LlamaModel"]})");
  EXPECT_EQ(outline({"--select", "stop-token,generation-config"}), "healthy");
}

TEST_F(Chat, ATemplateFileMustBePlainText) {
  put("chat_template.jinja", "");
  EXPECT_EQ(outline(), "damaged error[chat-template]");
  put("chat_template.jinja", "\xEF\xBB\xBFhello");
  EXPECT_THAT(text(), HasSubstr("warning[chat-template]: chat_template.jinja starts with a byte order mark"));
  put("chat_template.jinja", "chatml");
  EXPECT_THAT(text(), HasSubstr("warning[chat-template]: chat_template.jinja holds no Jinja"));
  put("chat_template.jinja", "caf\xE9");
  EXPECT_THAT(text(), HasSubstr("error[chat-template]: chat_template.jinja is not UTF-8"));
}

TEST_F(Chat, EveryNamedTemplateIsParsed) {
  put("additional_chat_templates/tool_use.jinja", "{% if %}");
  EXPECT_THAT(text(), HasSubstr("additional_chat_templates/tool_use.jinja is not valid Jinja: line 1, column 7"));
  remove("additional_chat_templates/tool_use.jinja");
  remove("chat_template.jinja");
  patch("tokenizer_config.json", R"({"chat_template": [{"name": "rag", "template": "{{ a | b }}"}]})");
  EXPECT_THAT(text(), AllOf(HasSubstr("the rag template in tokenizer_config.json does not compile"),
                            HasSubstr("no chat template is the default one")));
}

TEST_F(Chat, CopiesMayDifferInTheirLineEnds) {
  put("chat_template.jinja", "a\r\n" + template_with() + "\r\n");
  patch("tokenizer_config.json", nlohmann::json({{"chat_template", "a\n" + template_with()}}).dump());
  EXPECT_EQ(outline(), "healthy");
  put("chat_template.json", R"({"chat_template": "c"})");
  EXPECT_THAT(text(), HasSubstr("a processor, and vLLM through it, read the JSON file"));
}

TEST_F(Chat, TheConverterRaisesOnFilesThatTransformersSkips) {
  put("tokenizer.model", "IQ== 0\nIg== 1\n");
  EXPECT_THAT(text({"--target", "llama.cpp"}),
              HasSubstr("error[unsupported-by-target]: llama.cpp's converter raises on tokenizer.model"));
  remove("tokenizer.model");
  put("README.md", "---\ntags: [a\n---\n");
  EXPECT_EQ(outline(), "healthy warning[model-card]");
  EXPECT_EQ(outline({"--target", "llama.cpp"}), "damaged error[model-card]");
}

TEST_F(Chat, ANullKeyHidesTheFileFromLlamaCpp) {
  set_members("tokenizer_config.json", R"({"chat_template": null})");
  EXPECT_EQ(outline(), "healthy");
  expect_repair({"--target", "llama.cpp"});
  EXPECT_FALSE(content_of("tokenizer_config.json").contains("chat_template"));
}

TEST_F(Chat, MarkersInPlainTextMatterOnlyIfTheyEndTheTurn) {
  put("chat_template.jinja", template_with("{{ eos_token }}", "<|user|>[INST]"));
  EXPECT_THAT(text(), HasSubstr("note[chat-template]: chat_template.jinja prints <|user|>, which"));
  put("chat_template.jinja", template_with("<|eot_id|>"));
  EXPECT_EQ(outline(), "healthy warning[chat-template]");
}

TEST_F(Chat, ATokenThatTheTemplateTestsForMayBeAbsent) {
  put("chat_template.jinja", template_with() + "{% if mask_token is defined %}{{ mask_token + 'a' }}{% endif %}");
  EXPECT_EQ(outline(), "healthy");
}

TEST_F(Chat, ATemplatePastTheLimitsIsUnchecked) {
  put("chat_template.jinja", "{{" + std::string(200, '('));
  EXPECT_THAT(text(), HasSubstr("chat template (chat_template.jinja exceeds the limit of 100 levels"));
}

TEST_F(Chat, SamplingIsOfferedOnlyIfItWouldWork) {
  patch("generation_config.json", R"({"top_k": -1})");
  EXPECT_EQ(outline(), "healthy warning[generation-config]");
  expect_refusal();
  patch("generation_config.json", R"({"top_k": 5, "num_beams": 2, "num_beam_groups": 2, "diversity_penalty": 1.0})");
  expect_refusal();
}

TEST_F(Chat, WhatFailsOnlyInTheNewerVersionIsAWarning) {
  set_config(R"({"max_position_embeddings": 64.0})");
  EXPECT_THAT(text(), AllOf(HasSubstr("transformers 5 wants an integer"), HasSubstr("1 warning, repairable.")));
  expect_repair();
  EXPECT_THAT(read_whole_file(in_model("config.json")), HasSubstr(R"("max_position_embeddings":64,)"));
}

TEST_F(Chat, AFalseInQuotesWasTrueInTraining) {
  set_config(R"({"use_cache": "false"})");
  expect_refusal({});
}

TEST_F(Chat, ATemplateCannotChangeAList) {
  put("chat_template.jinja", "{% set _ = messages.append(1) %}");
  EXPECT_THAT(text(), HasSubstr("the sandbox of transformers forbids `append`"));
}

}  // namespace
}  // namespace ckpt_doctor::testing
