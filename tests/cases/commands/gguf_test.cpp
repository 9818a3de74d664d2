#include <filesystem>

#include "support/folder_test.hpp"
#include "support/gguf_file.hpp"

namespace ckpt_doctor::testing {
namespace {

class Gguf : public FolderTest {
 protected:
  // Writes the file first.
  std::string judged(const Strings& flags = {}) {
    put("model.gguf", file.bytes());
    return outline(flags);
  }

  void put_in_parts() {
    GgufFile second;
    second.tensors.assign(file.tensors.begin() + 10, file.tensors.end());
    second.set_split(1, 2, 29);
    file.tensors.resize(10);
    file.set_split(0, 2, 29);
    put("m-00001-of-00002.gguf", file.bytes());
    put("m-00002-of-00002.gguf", second.bytes());
  }

  [[nodiscard]] std::string report(Strings flags = {}) const {
    flags.push_back(model);
    return run_tool(flags).out;
  }

  GgufFile file = gguf_llama();
};

TEST_F(Gguf, ASoundFileIsCheckedInFull) {
  EXPECT_EQ(judged({"--deep"}), "healthy");
  EXPECT_THAT(report({"--deep", "-v"}),
              AllOf(HasSubstr("files, layout, tensor shapes, values, tokenizer, chat template and generation"),
                    Not(HasSubstr("Not checked"))));
  EXPECT_THAT(report({"inspect"}), AllOf(HasSubstr("key: llama.block_count (u32): 3"), HasSubstr("F32 [32, 6]"),
                                         HasSubstr("a, b, ab, <|im_start|>, ... (6 in all)")));
}

TEST_F(Gguf, EveryFaultIsReportedInOnePass) {
  file.keys.erase("llama.context_length");
  file.keys.erase("tokenizer.ggml.merges");
  file.set("tokenizer.ggml.eos_token_id", 6);
  file.set("tokenizer.chat_template", "{% if %}");
  file.drop("blk.1.attn_k");
  file.tensor("blk.0.attn_q.weight").dimensions = {32, 4};
  file.tensor("blk.0.attn_v.weight").shift = 32;
  file.tensor("token_embd.weight").dimensions = {32, 7};
  file.tensors.push_back({"blk.3.attn_norm.weight", {32}});
  const std::string bytes = file.bytes();
  put("model.gguf", bytes.substr(0, bytes.size() - 1));
  EXPECT_THAT(check().rules(),
              ::testing::UnorderedElementsAre("malformed-file", "truncated-file", "config-mismatch", "shape-mismatch",
                                              "missing-tensor", "unexpected-tensor", "tokenizer-mismatch",
                                              "tokenizer-config", "token-id-mismatch", "chat-template"));
}

TEST_F(Gguf, AFileCutAnywhereIsAnError) {
  const std::string bytes = file.bytes();
  for (std::size_t size = 0; size < bytes.size(); size += size < 2400 ? 7 : 499) {
    put("model.gguf", bytes.substr(0, size));
    ASSERT_EQ(outline(), size == 0 ? "damaged error[malformed-file]" : "damaged error[truncated-file]") << size;
  }
}

TEST_F(Gguf, WhatStandsInItsPlaceIsNamed) {
  put("model.gguf", "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 5\n");
  EXPECT_EQ(outline(), "damaged error[lfs-pointer]");
  put("model.gguf", "<!DOCTYPE html>");
  EXPECT_THAT(report(), HasSubstr("is an HTML"));
}

TEST_F(Gguf, AnUnknownTypeIsUncheckedAndARemovedOneAnError) {
  file.tensor("blk.0.attn_q.weight").type = 200;
  EXPECT_EQ(judged(), "healthy note[unchecked-format]");
  EXPECT_THAT(report(), HasSubstr("Not checked: some files"));
  file.tensor("blk.0.attn_q.weight").type = 31;
  EXPECT_EQ(judged(), "damaged error[malformed-file]");
}

TEST_F(Gguf, OtherArchitecturesHaveTheirLayersCountedAndCompared) {
  for (const auto& [name, lost_layer] :
       {std::pair("granite", "damaged error[missing-tensor]"),
        std::pair("novel", "healthy warning[missing-tensor] note[unknown-architecture]")}) {
    file = gguf_llama(name);
    EXPECT_THAT(judged(), AllOf(is_free_of_errors(), Not(HasSubstr("warning"))));
    EXPECT_THAT(report(), HasSubstr("only counted"));
    file.drop("blk.1.attn_k");
    EXPECT_THAT(judged(), HasSubstr("healthy warning[missing-tensor]"));
    file.drop("blk.1.");
    EXPECT_EQ(judged(), lost_layer);
  }
}

TEST_F(Gguf, PartsFormOneModelAndQuantizationsAreNoRivals) {
  put("other.gguf", file.bytes());
  put_in_parts();
  EXPECT_EQ(outline(), "healthy");
  EXPECT_EQ(run_tool({in_model("m-00002-of-00002.gguf")}).status, 0);
  std::filesystem::copy(in_model("m-00001-of-00002.gguf"), in_model("renamed.gguf"));
  EXPECT_THAT(report(), HasSubstr("renamed.gguf is part 1 of 2"));
  std::filesystem::rename(in_model("renamed.gguf"), in_model("m-00002-of-00002.gguf"));
  EXPECT_THAT(check().rules(), Contains("index-mismatch"));
  std::filesystem::remove(in_model("m-00002-of-00002.gguf"));
  EXPECT_EQ(outline(), "damaged error[missing-shard]");
}

TEST_F(Gguf, ItsFaultsDoNotBlockTheRepairOfOtherWeights) {
  start_from("pickle/sharded");
  put("model.gguf", "GGUF");
  EXPECT_EQ(check({"--fix"}).status, 1);
  EXPECT_TRUE(status_of(in_model("model.safetensors.index.json")).exists());
}

TEST_F(Gguf, AConfigMayHaveItsWeightsInSubfolders) {
  put_llama_config();
  put("Q4/model.gguf", file.bytes());
  EXPECT_EQ(outline({"--target", "llama.cpp"}), "healthy healthy");
}

TEST_F(Gguf, ADraftHoldsOnlyItsOwnLayers) {
  file = gguf_llama("granite");
  file.drop("blk.0.");
  file.drop("blk.1.");
  EXPECT_EQ(judged(), "damaged error[missing-tensor]");
  file.set("granite.nextn_predict_layers", 1);
  EXPECT_EQ(judged(), "healthy");
}

TEST_F(Gguf, TheMarkerThatOpensTheAnswerIsNoEndOfTurn) {
  file.set("tokenizer.chat_template", template_with("{{ eos_token if m.role == 'assistant' }}", "<|over|>"));
  EXPECT_EQ(judged(), "healthy");
}

TEST_F(Gguf, SilentFaultsOfTheTextSideAreWarnings) {
  file.set("tokenizer.chat_template", template_with("<|over|>"));
  EXPECT_EQ(judged(), "healthy warning[stop-token]");
  file.set("tokenizer.ggml.eot_token_id", 5);
  EXPECT_EQ(judged(), "healthy");
  file.keys.erase("tokenizer.ggml.pre");
  file.keys.erase("tokenizer.ggml.token_type");
  EXPECT_EQ(judged(), "healthy warning[tokenizer-config] warning[chat-template]");
}

TEST_F(Gguf, DeepFindsAScaleThatIsNotFinite) {
  GgufFile::Entry& quantized = file.tensor("blk.1.attn_q.weight");
  quantized.type = 8;
  quantized.bytes = std::string(34, '\0') + "\x01\x3C" + std::string(32, '\xFF');
  EXPECT_EQ(judged({"--deep"}), "healthy");
  quantized.bytes[35] = '\x7C';
  EXPECT_EQ(judged({"--deep"}), "damaged error[non-finite-values]");
}

// A matrix of Q8_0 blocks, each with a scale of 1.
std::string q8_blocks(std::size_t count) {
  std::string bytes;
  for (std::size_t i = 0; i < count; ++i) bytes += std::string("\0\x3C", 2) + std::string(32, '\x11');
  return bytes;
}

TEST_F(Gguf, ABadScaleIsFoundInWhicheverBlockItLies) {
  constexpr std::size_t blocks = 16'000;  // several reads, whose ends cut through blocks
  for (const std::size_t bad : {std::size_t{0}, std::size_t{7710}, std::size_t{7711}, blocks - 1}) {
    file = {.tensors = {{"w.weight", {64, blocks / 2}, 8, q8_blocks(blocks)}}};
    file.tensors[0].bytes[34 * bad + 1] = '\x7E';
    put("model.gguf", file.bytes());
    EXPECT_THAT(report({"--deep"}),
                HasSubstr(fmt::format("1 block scale, the first at [{}, {}]", bad / 2, bad % 2 * 32)));
  }
  EXPECT_EQ(judged(), "damaged error[non-finite-values]");  // the sample is from the end
}

TEST_F(Gguf, AHoleIsDamageAndRowsOfZerosInAnEmbeddingAreNot) {
  constexpr std::size_t row = 8 * 34;
  file = {.tensors = {{"position_embd.weight", {256, 8192}, 8, q8_blocks(8 * 8192)}}};
  std::string& bytes = file.tensors[0].bytes;
  std::fill(bytes.begin() + 100 * row, bytes.end() - row, '\0');
  EXPECT_EQ(judged({"--deep"}), "healthy");
  std::fill(bytes.begin() + 99 * row + 100, bytes.end() - row, '\0');
  EXPECT_EQ(judged({"--deep"}), "damaged error[zeroed-weights]");
  file.set("general.type", "imatrix");
  EXPECT_EQ(judged({"--deep"}), "healthy");
}

TEST_F(Gguf, ZerosAreJudgedByItsOwnNames) {
  for (const char* part : {"blk.1.ffn_down.weight", "blk.1.ffn_gate.weight"})
    file.tensor(part).bytes = std::string(256, '\0');
  file.tensor("blk.1.attn_v.weight").bytes = std::string(256, '\0');
  EXPECT_EQ(judged({"--deep"}), "damaged error[zeroed-weights]");
  file = {.tensors = {{"token_embd.weight.lora_a", {1, 6}, 0, std::string(24, '\0')},
                      {"token_embd.weight.lora_b", {1, 32}}}};
  file.set("general.type", "adapter");
  file.set("adapter.type", "lora");
  EXPECT_EQ(judged({"--deep"}), "healthy warning[zeroed-weights]");
}

TEST_F(Gguf, ALoraAndAProjectorAreComparedWithTheModel) {
  GgufFile lora{.tensors = {{"blk.0.attn_q.weight.lora_a", {32, 1}}, {"blk.0.attn_q.weight.lora_b", {1, 2}}}};
  lora.set("general.architecture", "llama");
  lora.set("general.type", "adapter");
  lora.set("adapter.type", "lora");
  GgufFile projector{.tensors = {{"mm.input_projection.weight", {32, 8}}}};
  projector.set("general.architecture", "clip");
  projector.set("clip.projector_type", "gemma3");
  put("lora.gguf", lora.bytes());
  put("mmproj.gguf", projector.bytes());
  EXPECT_THAT(report(), HasSubstr("no model lies beside it"));
  EXPECT_EQ(judged(), "healthy");
  put_file(workspace.path("qwen.gguf"), gguf_llama("qwen3").bytes());
  EXPECT_THAT(report({"--base", workspace.path("qwen.gguf")}),
              HasSubstr("lora.gguf does not fit qwen.gguf: it is for llama"));
  projector.tensors[0].dimensions = {64, 8};
  put("mmproj.gguf", projector.bytes());
  EXPECT_THAT(run_tool({in_model("mmproj.gguf")}).out,
              HasSubstr("error[base-mismatch]: mmproj.gguf does not fit model.gguf"));
}

TEST_F(Gguf, FilesThatAreNoLanguageModelRaiseNoAlarm) {
  file.tensors.clear();
  EXPECT_EQ(judged({"--strict"}), "healthy note[unchecked-format]");
  file = {.tensors = {{std::string(80, 'x'), {1, 1, 1, 1, 8}}}};
  EXPECT_EQ(judged({"--deep"}), "healthy");
  file.set("general.architecture", "flux");
  EXPECT_EQ(judged(), "healthy");
  EXPECT_THAT(report(), HasSubstr("tensor shapes (model.gguf is no language model)"));
}

}  // namespace

}  // namespace ckpt_doctor::testing
