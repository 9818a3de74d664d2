#include "ckpt_doctor/explain.hpp"

#include "base/regex.hpp"
#include "engine/rule.hpp"
#include "formats/json/json.hpp"
#include "rules/registry.hpp"
#include "support/folder_test.hpp"

namespace ckpt_doctor::testing {
namespace {

Strings rules_named_for(const std::string& log) {
  return run_tool({"explain", "-", "--format", "json"}, "Traceback (most recent call last):\n  ...\n" + log + "\n")
      .json()
      .at("rules");
}

TEST(Explain, NamesTheRulesBehindPastedErrors) {
  const std::map<std::string, Strings> errors{
      {"RuntimeError:\n    Some tensors share memory, this will lead to duplicate memory on disk: "
       "[{'lm_head.weight', 'model.embed_tokens.weight'}].",
       {"shared-tensors"}},
      {"The weights trying to be saved contained shared tensors [{'lm.transformer.wte.weight', "
       "'transformer.wte.weight'}] that are mismatching the transformers base configuration.",
       {"shared-tensors", "duplicate-prefix"}},
      {"ValueError: Trying to set a tensor of shape torch.Size([0]) in \"weight\"",
       {"zero-size-tensor", "stray-single-file", "shape-mismatch"}},
      {"_pickle.UnpicklingError: Unsupported type torch._tensor._rebuild_from_type_v2", {"unsupported-pickle-global"}},
      {"WeightsUnpickler error: Unsupported operand 149", {"unsupported-pickle-opcode", "malformed-file"}},
      {"SafetensorError: Error while deserializing header: header too large", {"lfs-pointer", "malformed-file"}},
      {"PytorchStreamReader failed reading zip archive: failed finding\r\n   central directory", {"truncated-file"}}};
  for (const auto& [log, rules] : errors)
    EXPECT_THAT(rules_named_for(log), ::testing::UnorderedElementsAreArray(rules)) << log;
}

TEST(Explain, EveryListedMessageLeadsToItsRule) {
  for (const Rule& rule : all_rules()) {
    for (const std::string_view message : rule.messages)
      EXPECT_THAT(rules_named_for(replaced(std::string(message), "*", "x")), Contains(rule.name)) << message;
  }
}

TEST(Explain, TakesTheErrorAsArgumentsAndSaysHowToSave) {
  const Result result = run_tool({"explain", "---> Some tensors share memory", "--whatever"});
  EXPECT_EQ(result.status, 0);
  EXPECT_THAT(result.out, HasSubstr("save_pretrained"));
}

std::string answer_to(const std::string& log) { return explain_error(log, {.width = 80}).text; }

std::string size_mismatch(const char* name, const char* stored, const char* wanted) {
  return fmt::format(
      "size mismatch for {}: copying a param with shape torch.Size([{}]) from checkpoint, the shape in current model "
      "is torch.Size([{}]).",
      name, stored, wanted);
}

TEST(Explain, ReadsTheNamesAndShapes) {
  const std::vector<std::pair<std::string, const char*>> cases{
      {size_mismatch("base_model.model.lm_head.weight", "32002, 64", "32000, 64"), "resize_token_embeddings(32002)"},
      {size_mismatch("lm_head.weight", "32002, 64", "32000, 64"), "Set vocab_size to 32002"},
      {size_mismatch("base_model.model.q.lora_A.default.weight", "8, 64", "16, 64"), "has the rank 8"},
      {size_mismatch("base_model.model.q.lora_A.default.weight", "8, 64", "8, 128"), "base of another size"},
      {size_mismatch("model.norm.weight", "0", "64"), "ZeRO-3"},
      {size_mismatch("classifier.bias", "5", "2"), "num_labels=5"},
      {"ValueError: Unrecognized model in ./out/final. Should have a `model_type` key", "LoRA adapter"},
      {"FileNotFoundError: No such file or directory: ./out/model-00002-of-00003.safetensors",
       "ckpt-doctor check ./out\n"}};
  for (const auto& [log, part] : cases) EXPECT_THAT(explain_error(log).text, HasSubstr(part)) << log;
}

TEST(Explain, EveryKnownErrorHasRulesAndAShortAnswer) {
  const Json& table = json::table("errors.json");
  for (const Json& known : table.at("causes")) {
    for (const std::string& rule : known.at("rules").get<Strings>()) EXPECT_THAT(rule_names(), Contains(rule));
    for (const std::string& pattern : known.at("when").get<Strings>())
      EXPECT_TRUE(Regex(pattern).find("a", 0)) << pattern;
    EXPECT_LT(known.at("cause").get<std::string>().size() + known.at("cure").get<std::string>().size(), 500U);
  }
  for (const Rule& rule : all_rules()) {
    for (const std::string_view message : rule.messages)
      EXPECT_LE(std::ranges::count(answer_to(replaced(std::string(message), "*", "x")), '\n'), 20);
  }
}

TEST(Explain, AWarningBeforeAnotherErrorIsNotItsCause) {
  const std::string warning =
      "Some weights were not initialized from the model checkpoint\nTraceback (most recent call last):\n";
  for (const char* error : {"torch.OutOfMemoryError: CUDA out of memory.", "KeyError: 'text'",
                            "  File \"my.py\", line 1\nJSONDecodeError: Extra data"})
    EXPECT_THAT(explain_error(warning + error).rules, IsEmpty()) << error;
  EXPECT_THAT(answer_to(warning + "KeyError: 'text'"),
              HasSubstr("An earlier warning in the log looks like missing-tensor."));
}

TEST(Explain, AnUnrelatedErrorHidesOnlyThoseThatAreChainedToIt) {
  const std::string start = "Traceback (most recent call last):\n";
  const std::string cut =
      start + "SafetensorError: Error while deserializing header: incomplete metadata, file not fully covered\n";
  const std::string offline = start + "requests.exceptions.ConnectionError: retrying\n";
  EXPECT_THAT(explain_error(offline + cut).rules, Contains("truncated-file"));
  EXPECT_THAT(explain_error(cut + "[rank1]: DistBackendError: NCCL error\n").rules, Contains("truncated-file"));
  EXPECT_THAT(
      explain_error(offline + "\nDuring handling of the above exception, another exception occurred:\n\n" + cut).rules,
      IsEmpty());
}

TEST(Explain, APathWithASpaceIsNotCutThere) {
  for (const char* path : {"/data/my runs/llama", "/data/llama v2"}) {
    EXPECT_THAT(answer_to(fmt::format("OSError: Error no file named model.safetensors found in directory {}.", path)),
                ::testing::EndsWith("ckpt-doctor check PATH\n"));
  }
}

TEST(Explain, ListsAndShowsEveryRule) {
  const std::string list = run_tool({"explain"}).out;
  for (const Rule& rule : all_rules()) {
    EXPECT_TRUE(has(list, rule.summary)) << rule.name;
    EXPECT_TRUE(run_tool({"explain", std::string(rule.name)}).out.starts_with(rule.name)) << rule.name;
  }
}

TEST(Explain, AdmitsWhatItDoesNotKnow) {
  EXPECT_EQ(run_tool({"explain", "CUDA out of memory"}).status, 1);
  EXPECT_THAT(run_tool({"explain", "stale-indx"}).err, HasSubstr("did you mean 'stale-index'"));
  EXPECT_THAT(rules_named_for("no file named" + std::string(1000, '.') + "found in directory"), IsEmpty());
}

}  // namespace
}  // namespace ckpt_doctor::testing
