#include "support/chat_test.hpp"

namespace ckpt_doctor::testing {
namespace {

class Tokenizers : public ChatTest {
 protected:
  void use_only(const std::string& class_name) const {
    remove("tokenizer.json");
    remove("special_tokens_map.json");
    remove("chat_template.jinja");
    put("tokenizer_config.json", fmt::format(R"({{"tokenizer_class": "{}"}})", class_name));
  }

  // The usual special tokens, and then fillers.
  static Strings tokens(std::size_t count) {
    Strings all{"<unk>", "<s>", "a", "b", "</s>"};
    while (all.size() < count) all.push_back(fmt::format("t{}", all.size()));
    return all;
  }

  static std::string sentencepiece_of(const Strings& pieces) {
    std::string bytes;
    for (const std::string& piece : pieces)
      bytes += fmt::format("\n{:c}\n{:c}{}\x15zzzz", piece.size() + 7, piece.size(), piece);
    return bytes + "\x12\x02\x18\x01";  // the trainer's settings
  }
};

TEST_F(Tokenizers, ThePiecesOfASentencePieceModelAreCounted) {
  use_only("LlamaTokenizer");
  put("tokenizer.model", sentencepiece_of(tokens(23)));
  EXPECT_EQ(outline(), "healthy");
  put("tokenizer.model", sentencepiece_of(tokens(24)));
  EXPECT_THAT(text(), HasSubstr("These tokens have no row: t23 (23)"));
  put("tokenizer.model", sentencepiece_of(tokens(23)).substr(0, 40));
  EXPECT_THAT(text(), HasSubstr("error[tokenizer-config]: tokenizer.model ends in the middle"));
}

TEST_F(Tokenizers, AClassThatShiftsThePiecesLeavesTheIdsUnchecked) {
  use_only("XLMRobertaTokenizer");
  put("sentencepiece.bpe.model", sentencepiece_of(tokens(20)));
  EXPECT_EQ(outline(), "healthy");
  EXPECT_THAT(text(), HasSubstr("tokenizer (XLMRobertaTokenizer numbers its tokens in its own way)"));
}

TEST_F(Tokenizers, AWordListHasATokenToALine) {
  use_only("BertTokenizer");
  Strings words = tokens(19);
  words.insert(words.end(), {"[UNK]", "[SEP]", "[PAD]", "[CLS]", "[MASK]", "extra"});
  put("vocab.txt", join(words, "\r\n") + "\r\n");
  EXPECT_THAT(text(), HasSubstr("vocab.txt has token ids up to 24"));
}

TEST_F(Tokenizers, AVocabularyNeedsItsMerges) {
  use_only("GPT2Tokenizer");
  put("vocab.json", R"({"a": 0, "b": 1, "ab": 2, "c": 3, "<|endoftext|>": 4})");
  EXPECT_THAT(text(), HasSubstr("it needs tokenizer.json, or merges.txt"));
  put("merges.txt", "#version: 0.2\na b\n");
  EXPECT_EQ(check({"--strict"}).status, 0);
  put("merges.txt", "a b\nab c\n");
  EXPECT_THAT(text(), HasSubstr(R"(merges.txt has a merge that needs "abc")"));
}

TEST_F(Tokenizers, AUnigramVocabularyIsNumberedByPosition) {
  nlohmann::json pieces;
  for (const std::string& token : tokens(24)) pieces.push_back({token, -1.5});
  use_only("PreTrainedTokenizerFast");
  put("tokenizer.json", nlohmann::json{{"model", {{"type", "Unigram"}, {"vocab", pieces}}}}.dump());
  EXPECT_THAT(text(), HasSubstr("These tokens have no row: t23 (23)"));
}

TEST_F(Tokenizers, AnAddedTokenTakesTheNextFreeIdWhateverIsStated) {
  patch("tokenizer.json", R"({"model": {"vocab": {"Ġc": null}, "merges": []}})");
  patch("tokenizer_config.json", R"({"added_tokens_decoder": {"900": {"content": "<tool>"}}})");
  EXPECT_EQ(outline(), "healthy warning[tokenizer-config] note[tokenizer-config]");
  EXPECT_THAT(text(), HasSubstr("<tool> gets 22 for 900"));
}

TEST_F(Tokenizers, ADefaultOfTheClassPastTheEmbeddingIsANote) {
  patch("tokenizer_config.json", R"({"tokenizer_class": "GPT2Tokenizer"})");
  EXPECT_EQ(outline(), "healthy note[tokenizer-mismatch]");
}

TEST_F(Tokenizers, AnAppendedEosOnASpareRowIsAWarning) {
  patch("tokenizer.json", R"({"model": {"vocab": {"Ġc": null}, "merges": []}})");
  patch("tokenizer_config.json", R"({"eos_token": "<eos>"})");
  EXPECT_THAT(text(), HasSubstr("warning[tokenizer-mismatch]: tokenizer_config.json names <eos> as eos_token"));
}

TEST_F(Tokenizers, TheMapCountsOnlyWhenTheConfigListsNoAddedTokens) {
  patch("special_tokens_map.json", R"({"eos_token": "</s>"})");
  EXPECT_EQ(outline(), "healthy note[tokenizer-config]");
  patch("tokenizer_config.json", R"({"added_tokens_decoder": null})");
  EXPECT_THAT(text(), HasSubstr("generate does not stop on the tokenizer's EOS, </s> (2)"));
}

TEST_F(Tokenizers, AForcedClassHasNoCure) {
  patch("tokenizer.json", R"({"model": {"vocab": {"Ġc": null, "12": 22}, "merges": []}})");
  set_config(R"({"model_type": "qwen2", "architectures": ["LlamaForCausalLM"]})");
  EXPECT_THAT(text({"--select", "tokenizer-config"}),
              AllOf(HasSubstr("no file can change the class"), Not(HasSubstr("fix:"))));
}

TEST_F(Tokenizers, ANamedTokenOfVersion5IsRepeatedWhere4LooksForIt) {
  patch(
      "tokenizer_config.json",
      R"({"backend": "tokenizers", "added_tokens_decoder": null, "extra_special_tokens": ["<s>"], "image_token": "<|im_start|>"})");
  expect_repair({"--target", "transformers4"});
  EXPECT_EQ(content_of("tokenizer_config.json").at("extra_special_tokens").dump(), R"({"image_token":"<|im_start|>"})");
  EXPECT_EQ(content_of("tokenizer_config.json").at("additional_special_tokens").dump(), R"(["<s>"])");
}

TEST_F(Tokenizers, ThePostProcessorsIdsAreThoseOfTheVocabulary) {
  patch("tokenizer.json", R"({"post_processor": {"type": "BertProcessing", "cls": ["<s>", 1], "sep": ["</s>", 3]}})");
  EXPECT_EQ(outline(), "healthy warning[token-id-mismatch]");
  patch("tokenizer.json", R"({"post_processor": {"sep": ["</s>", 23]}})");
  EXPECT_EQ(outline(), "repairable error[token-id-mismatch]");
}

TEST_F(Tokenizers, AClassifierOnADecoderNeedsTheTokenizersPad) {
  set_config(R"({"architectures": ["LlamaForSequenceClassification"], "pad_token_id": 2})");
  EXPECT_THAT(text({"--select", "token-id-mismatch"}),
              HasSubstr("warning[token-id-mismatch]: pad_token_id in config.json is </s> (2)"));
}

TEST_F(Tokenizers, ABrokenFileIsPlacedAndTheOtherChecksGoOn) {
  put("tokenizer.json", "{\n  \"model\": ]");
  put("chat_template.jinja", "{{");
  EXPECT_EQ(outline(), "damaged error[invalid-json] error[chat-template]");
  EXPECT_THAT(text(), AllOf(HasSubstr("line 2, column 12"), HasSubstr("tokenizer (tokenizer.json was not read)")));
}

TEST_F(Tokenizers, ARepairKeepsTheOrderAndWhatItDoesNotKnow) {
  put("tokenizer_config.json",
      R"({"z": 1e30, "encode": 1, "a": NaN, "eos_token": "<|im_end|>", "tokenizer_class": "PreTrainedTokenizerFast"})");
  expect_repair({"--select", "tokenizer-config"});
  EXPECT_THAT(read_whole_file(in_model("tokenizer_config.json")),
              ::testing::StartsWith(R"({"z": 1e30, "a": NaN, "eos_token")"));
}

TEST_F(Tokenizers, ABrokenFileThatNoVersionOpensIsAWarning) {
  put("added_tokens.json", "{");
  put("vocab.json", "{");
  EXPECT_EQ(outline(), "healthy warning[invalid-json] warning[invalid-json]");
}

TEST_F(Tokenizers, AnIdIsAWholeNumber) {
  for (const char* id : {"1.0", "\"1\"", "-1"}) {
    patch("tokenizer.json", fmt::format(R"({{"model": {{"vocab": {{"<pad>": {}}}}}}})", id));
    EXPECT_THAT(text(), HasSubstr("a token id that is not a whole number")) << id;
  }
}

TEST_F(Tokenizers, AnAddedTokenNeedsItsFlags) {
  patch("tokenizer.json", R"({"added_tokens": [{"id": 0, "content": "<pad>", "special": true}]})");
  EXPECT_THAT(text(), HasSubstr("without all of its five flags"));
}

TEST_F(Tokenizers, NoStopTokenComesFromATokenizerThatIsInDoubt) {
  patch("generation_config.json", R"({"eos_token_id": 9})");
  expect_refusal({});
  put("tokenizer.json", "{}");
  patch("generation_config.json", R"({"eos_token_id": 4})");
  EXPECT_EQ(outline(), "damaged error[tokenizer-config]");
}

TEST_F(Tokenizers, AnOverruledClassPadsOnTheOtherSide) {
  restart_from("text/added-token-only-in-tokenizer-json");
  set_config(R"({"model_type": "mistral"})");
  EXPECT_THAT(text(), HasSubstr("note[tokenizer-config]: transformers 4 pads on the left"));
  expect_repair({"--target", "transformers5"});
  EXPECT_EQ(content_of("tokenizer_config.json").at("padding_side"), "left");
}

TEST_F(Tokenizers, AClassWithItsOwnBehaviourIsReplacedOnlyOnAGuess) {
  patch("tokenizer_config.json",
        R"({"tokenizer_class": "CodeLlamaTokenizer", "unk_token": "<pad>", "add_bos_token": false})");
  EXPECT_THAT(text(), HasSubstr("nothing needs CodeLlamaTokenizer's own encode_plus"));
  expect_refusal({});
  patch("tokenizer_config.json", R"({"tokenizer_class": "LlamaTokenizer"})");
  expect_repair();
}

TEST_F(Tokenizers, FilesThatAnotherVersionThanTheModelsSavedProveNothing) {
  for (const char* fixture : {"text/class-of-another-pipeline", "text/added-token-only-in-tokenizer-json"}) {
    restart_from(fixture);
    set_config(R"({"transformers_version": "5.0.0"})");
    expect_refusal({});
  }
}

TEST_F(Tokenizers, AKeyThatWasSetAfterVersion5SavedMayBeMeant) {
  for (const auto& [fixture, key] : {std::pair("text/flags-dropped-by-5", R"({"add_eos_token": false})"),
                                     {"text/legacy-dropped-by-5", R"({"legacy": false})"}}) {
    restart_from(fixture);
    patch("tokenizer_config.json", key);
    EXPECT_THAT(text({"--target", "transformers4"}), HasSubstr("the model was trained")) << fixture;
  }
}

TEST_F(Tokenizers, AMapWhoseEosTheModelAlsoStopsOnMayBeMeant) {
  restart_from("text/stale-token-map");
  set_config(R"({"eos_token_id": [2, 4]})");
  expect_refusal({});
}

TEST_F(Tokenizers, APrefixSpaceThatIsTheDefaultLeavesTheClassAlone) {
  restart_from("text/added-token-only-in-tokenizer-json");
  patch("tokenizer_config.json", R"({"add_prefix_space": true})");
  expect_repair();
  EXPECT_EQ(content_of("tokenizer_config.json").at("tokenizer_class"), "LlamaTokenizerFast");
  EXPECT_FALSE(content_of("tokenizer_config.json").contains("add_prefix_space"));
}

TEST_F(Tokenizers, WhatTheOlderTokenizersLibraryCannotReadIsAnError) {
  const Strings flags{"--target", "transformers4.39", "--select", "tokenizer-config"};
  expect_repair(flags);
  EXPECT_EQ(content_of("tokenizer.json").at("model").at("merges").at(0), "t h");
  patch("tokenizer.json", R"({"model": {"ignore_merges": true}})");
  expect_refusal(flags);
  patch("tokenizer.json",
        R"({"model": {"ignore_merges": false}, "decoder": {"type": "Metaspace", "add_prefix_space": null}})");
  expect_refusal(flags);
}

TEST_F(Tokenizers, TheImageTokenIsTheOneThatTheModelLooksFor) {
  restart_from("text/tokenizer-in-place-of-processor");
  patch("tokenizer_config.json", R"({"extra_special_tokens": {"image_token": "<s>"}})");
  EXPECT_THAT(text(), HasSubstr("image_token_index in config.json is 3, and the tokenizer's image token is <s> (1)"));
}

TEST_F(Tokenizers, NamedTokensDoNotMeetTheObjectsOfAnOldMap) {
  patch("tokenizer_config.json",
        R"({"backend": "tokenizers", "added_tokens_decoder": null, "image_token": "<|im_start|>",
                                     "extra_special_tokens": ["<|im_end|>"]})");
  patch("special_tokens_map.json", R"({"additional_special_tokens": [{"content": "<|im_end|>", "lstrip": false}]})");
  EXPECT_EQ(check({"--fix", "--unsafe-fixes", "--target", "transformers4"}).status, 0);
  EXPECT_EQ(content_of("special_tokens_map.json").at("additional_special_tokens").get<Strings>(),
            Strings{"<|im_end|>"});
}

TEST_F(Tokenizers, APostProcessorThatVersion5DoesNotLoadProvesNothing) {
  patch("config.json", R"({"transformers_version": "5.27.1"})");
  patch("tokenizer.json", R"({"post_processor": {"type": "TemplateProcessing", "pair": [], "special_tokens": {},
      "single": [{"Sequence": {"id": "A", "type_id": 0}}, {"SpecialToken": {"id": "<|im_end|>", "type_id": 0}}]}})");
  for (const std::string name : {"GPTNeoXTokenizer", "CohereTokenizer"}) {
    patch("tokenizer_config.json", fmt::format(R"({{"backend": "tokenizers", "tokenizer_class": "{}",
                                                    "added_tokens_decoder": null, "add_bos_token": null, "add_eos_token": null}})",
                                               name));
    const std::string report = text({"--target", "transformers4"});
    EXPECT_THAT(report, HasSubstr("make the flags say"));
    EXPECT_EQ(has(report, "unsafe fix: make the flags say"), name == "GPTNeoXTokenizer");
  }
}

}  // namespace
}  // namespace ckpt_doctor::testing
