#include "engine/rule.hpp"
#include "rules/registry.hpp"
#include "support/folder_test.hpp"

namespace ckpt_doctor::testing {
namespace {

Strings rules_named_for(const std::string& log) {
  const std::string page = run_tool({"explain", "-"}, "Traceback (most recent call last):\n  ...\n" + log + "\n").out;
  Strings names;
  for (const Rule& rule : all_rules()) {
    if (has(page.substr(0, page.find('\n')), rule.name)) names.emplace_back(rule.name);
  }
  return names;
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
  EXPECT_THAT(result.out, AllOf(HasSubstr("save_pretrained"), HasSubstr("--clone-tensors")));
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
