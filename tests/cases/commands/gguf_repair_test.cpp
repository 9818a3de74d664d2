#include "support/folder_test.hpp"
#include "support/gguf_file.hpp"

namespace ckpt_doctor::testing {
namespace {

// Each test compares the repaired file with one that was built with the wanted keys.
class GgufRepair : public FolderTest {
 protected:
  GgufRepair() {
    file.set("tokenizer.ggml.tokens", Strings{"a", "b", "ab", "<|im_start|>", "<|im_end|>", "<|eot_token|>"});
    file.set("general.description", std::string(10'000, 'd'));  // longer than the reader keeps
  }

  void write() const { put("model.gguf", file.bytes()); }
  void expect_as_built(const std::string& name = "model.gguf") const {
    EXPECT_TRUE(read_whole_file(in_model(name)) == file.bytes());
  }

  void end_turns_with_unknown_token() {
    file.set("tokenizer.chat_template", template_with("<|eot_token|>"));
    file.last_key = "tokenizer.ggml.eot_token_id";
  }

  GgufFile file = gguf_llama();
};

TEST_F(GgufRepair, TheEndOfATurnBecomesAStopTokenAndUndoRestoresTheFile) {
  end_turns_with_unknown_token();
  put("model.gguf", file.bytes() + "tail");
  const auto before = snapshot(model);
  expect_repair();
  file.set("tokenizer.ggml.eot_token_id", 5);
  EXPECT_TRUE(read_whole_file(in_model("model.gguf")) == file.bytes() + "tail");
  EXPECT_EQ(outline({"--deep"}), "healthy");
  EXPECT_EQ(run_tool({"undo", model}).status, 0);
  EXPECT_TRUE(snapshot(model) == before);
}

TEST_F(GgufRepair, UndoOfOneFileLeavesTheRepairOfAnother) {
  end_turns_with_unknown_token();
  for (const char* name : {"a.gguf", "b.gguf"}) put(name, file.bytes());
  for (const char* name : {"a.gguf", "b.gguf"}) ASSERT_EQ(run_tool({"check", in_model(name), "--fix"}).status, 0);
  const auto repaired = snapshot(model);
  const auto refused = run_tool({"undo", in_model("a.gguf")});
  EXPECT_EQ(refused.status, 2);
  EXPECT_THAT(refused.err, ::testing::HasSubstr("the last repair in its folder was of b.gguf"));
  EXPECT_TRUE(snapshot(model) == repaired);
  for (const char* name : {"b.gguf", "a.gguf"}) {
    EXPECT_EQ(run_tool({"undo", in_model(name)}).status, 0);
    expect_as_built(name);
  }
}

TEST_F(GgufRepair, AMarkerThatOnlyFollowsTheContentIsAGuess) {
  file.set("tokenizer.chat_template", template_with("<|im_start|>", ""));
  file.last_key = "tokenizer.ggml.eot_token_id";
  write();
  expect_only_unsafe_repair();
  file.set("tokenizer.ggml.eot_token_id", 3);
  expect_as_built();
}

TEST_F(GgufRepair, StopTokensThatAreSetAreNeverReplaced) {
  end_turns_with_unknown_token();
  file.set("tokenizer.ggml.eot_token_id", 3);
  file.set("tokenizer.ggml.eom_token_id", 2);
  write();
  expect_refusal();
}

TEST_F(GgufRepair, SeveralKeysOfOneFileAreSetTogether) {
  const GgufFile sound = file;
  file.set("tokenizer.ggml.eos_token_id", 99);
  file.set("tokenizer.ggml.padding_token_id", 98);
  file.keys["llama.context_length"] = raw_bytes<int>({10, 8, 0});  // u64
  file.keys["llama.block_count"] = raw_bytes<int>({5, 3});         // i32
  write();
  expect_repair();
  file = sound;
  file.set("tokenizer.ggml.padding_token_id", 4);
  expect_as_built();
}

TEST_F(GgufRepair, AnEosAtWhichTheModelStopsAnywayIsNoGuess) {
  file.set("tokenizer.chat_template", template_with());
  const GgufFile sound = file;
  file.set("tokenizer.ggml.eos_token_id", 99);
  write();
  expect_repair();
  file = sound;
  expect_as_built();
}

TEST_F(GgufRepair, AnEosThatGoesIntoPromptsIsAGuess) {
  file.set("tokenizer.chat_template", template_with("{{ eos_token }}"));
  file.set("tokenizer.ggml.eos_token_id", 99);
  write();
  expect_only_unsafe_repair();
  file.set("tokenizer.ggml.eos_token_id", 4);
  expect_as_built();
}

TEST_F(GgufRepair, MarkersOfTheNormalTypeAreRetypedAsAGuess) {
  const GgufFile sound = file;
  file.keys["tokenizer.ggml.token_type"] = raw_bytes<int>({9, 5, 6, 0, 1, 1, 1, 1, 3, 3});
  write();
  expect_only_unsafe_repair();
  file = sound;
  expect_as_built();
}

TEST_F(GgufRepair, ABrokenTemplateIsReplacedOnlyByOneThatFitsTheTokens) {
  file.set("tokenizer.chat_template", "{% if %}");
  write();
  expect_refusal();
  for (const std::string& unfit : {template_with("<|eot_id|>"), template_with("{{ 1 | nosuch }}")}) {
    put("chat_template.jinja", unfit);
    expect_refusal();
  }
  const std::string fitting = "é\n" + template_with();
  put("chat_template.jinja", fitting);
  expect_only_unsafe_repair();
  file.set("tokenizer.chat_template", fitting);
  expect_as_built();
}

TEST_F(GgufRepair, ATokenThatMayEndOnlyAThoughtIsNeverASafeStop) {
  file.set("tokenizer.chat_template",
           "{% for m in messages %}{{ m.reasoning_content }}<|eot_token|>{{ m.content }}<|eot_token|>{{ eos_token }}{% "
           "endfor %}");
  write();
  expect_refusal();
  file.keys.erase("tokenizer.ggml.eos_token_id");
  for (const std::string body : {"{{ m.content }}<|eot_token|><|im_start|>",
                                 "{% if m.role == 'assistant' %}{{ m.content }}<|im_start|>{% elif m.role == 'tool' "
                                 "%}{{ m.content }}<|eot_token|>{% endif %}"}) {
    file.set("tokenizer.chat_template", "{% for m in messages %}" + body + "{% endfor %}");
    write();
    expect_refusal({});
  }
}

TEST_F(GgufRepair, AnIdPastTheTokensIsNotRetypedIntoOneThatLoads) {
  file.keys["tokenizer.ggml.bos_token_id"] = raw_bytes<int>({5, 99});  // i32
  write();
  expect_refusal();
}

TEST_F(GgufRepair, CleanDeletesTheOriginalOnlyWhileTheRepairedFileIsThere) {
  end_turns_with_unknown_token();
  write();
  expect_repair();
  const std::string repaired = read_whole_file(in_model("model.gguf"));
  put("model.gguf", repaired.substr(0, 500));
  EXPECT_NE(run_tool({"clean", model, "--yes"}).status, 0);
  put("model.gguf", repaired);
  EXPECT_EQ(run_tool({"clean", model, "--yes"}).status, 0);
  EXPECT_EQ(snapshot(model).size(), 1U);
}

TEST_F(GgufRepair, OfTwoSeparatorsTheOneAfterTheAnswerIsTheGuess) {
  file.set("tokenizer.ggml.tokens", Strings{"a", "b", "ab", "<|message_sep|>", "<|im_end|>", "<|role_sep|>"});
  file.set("tokenizer.chat_template", template_with("<|message_sep|>", "<|role_sep|>"));
  file.last_key = "tokenizer.ggml.eot_token_id";
  write();
  expect_only_unsafe_repair();
  file.set("tokenizer.ggml.eot_token_id", 3);
  expect_as_built();
}

TEST_F(GgufRepair, TheEosOfGptOssIsTheTokenThatEndsItsAnswers) {
  file.set("tokenizer.ggml.tokens", Strings{"a", "b", "ab", "<|end|>", "<|call|>", "<|return|>"});
  file.set(
      "tokenizer.chat_template",
      template_with(
          "{{ '<|call|>' if m.tool_calls else '<|return|>' if loop.last and m.role == 'assistant' else '<|end|>' }}",
          ""));
  file.set("tokenizer.ggml.eos_token_id", 99);
  write();
  expect_repair();
  file.set("tokenizer.ggml.eos_token_id", 5);
  expect_as_built();
}

TEST_F(GgufRepair, ASplitModelIsRepairedAndCopiedOnlyAsAWhole) {
  end_turns_with_unknown_token();
  GgufFile second{.tensors = std::exchange(file.tensors, {})};
  second.set_split(1, 2, 29);
  file.set_split(0, 2, 29);
  put("m-00001-of-00002.gguf", file.bytes());
  expect_refusal();
  put("m-00002-of-00002.gguf", second.bytes());
  const std::string copy = workspace.path("copy");
  EXPECT_EQ(run_tool({"check", in_model("m-00002-of-00002.gguf"), "--fix", "--output", copy}).status, 0);
  expect_as_built("m-00001-of-00002.gguf");
  expect_repair();
  file.set("tokenizer.ggml.eot_token_id", 5);
  expect_as_built("m-00001-of-00002.gguf");
  EXPECT_TRUE(read_whole_file(copy + "/m-00001-of-00002.gguf") == file.bytes());
  EXPECT_TRUE(read_whole_file(copy + "/m-00002-of-00002.gguf") == second.bytes());
}

TEST_F(GgufRepair, ADamagedFileAndOneThatIsNamedByItsChecksumStayAsTheyAre) {
  end_turns_with_unknown_token();
  put("model.gguf", file.bytes().substr(0, file.bytes().size() - 40));
  expect_refusal();
  put("sha256-0a", file.bytes());
  EXPECT_THAT(run_tool({"check", in_model("sha256-0a"), "--fix"}).out, HasSubstr("does not end in .gguf"));
  expect_as_built("sha256-0a");
}

}  // namespace

}  // namespace ckpt_doctor::testing
