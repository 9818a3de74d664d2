#include "support/chat_test.hpp"

namespace ckpt_doctor::testing {
namespace {

class Repository : public ChatTest {
 protected:
  [[nodiscard]] std::string card_report(const std::string& front_matter) const {
    put("README.md", "\n---\r\n" + front_matter + "\n---\r\n# Title\n---\n");
    return text();
  }
};

TEST_F(Repository, ASoundCardPasses) {
  EXPECT_THAT(
      card_report("base_model: [org/model-1.5, gpt2]\nlanguage: no\nlicense: other\nlicense_name: my-1.0\nown: {a: b}"),
      Not(HasSubstr("model-card")));
  put("README.md", "# No front matter\n---\nbase_model: /a\n---\n");
  EXPECT_EQ(outline(), "healthy");
}

TEST_F(Repository, ACardsFaultIsNamed) {
  EXPECT_THAT(card_report("base_model: /data/base"), HasSubstr(R"(base_model has "/data/base")"));
  EXPECT_THAT(card_report("datasets:\n- null"), HasSubstr("datasets has null"));
  EXPECT_THAT(card_report("license: Apache 2.0"), HasSubstr("licence ids"));
  EXPECT_THAT(card_report("language: [en, english]"), HasSubstr(R"(language has "english")"));
  EXPECT_THAT(card_report("model-index:\n- results:\n  - task: a\n    metrics: []"), HasSubstr("must have dataset"));
  EXPECT_THAT(card_report("a: b\nc: d: e"), HasSubstr("not valid YAML: line 4, column 5"));
}

TEST_F(Repository, ACardThatExpandsWithoutEndIsUnchecked) {
  EXPECT_THAT(card_report("a: &a [*a]"), HasSubstr("README.md exceeds the limit of"));
}

TEST_F(Repository, CodeOfAnotherRepositoryAndCircularImportsAreFine) {
  set_config(R"({"auto_map": {"AutoTokenizer": ["org/repo--gone.Slow", null], "AutoProcessor": "a.A"}})");
  put("a.py", "from .b import B\nfrom . import c\n");
  put("b.py", "    from .a import A\r\n");
  EXPECT_EQ(outline(), "healthy");
  put("b.py", "from ...modeling_utils import PreTrainedModel\n");
  EXPECT_THAT(text(),
              HasSubstr("warning[missing-file]: auto_map in config.json needs code that is absent: ...modeling_utils"));
}

TEST_F(Repository, APlainModuleFromTrainerMayLackAConfig) {
  remove("config.json");
  remove("generation_config.json");
  EXPECT_THAT(outline(), HasSubstr("healthy warning[missing-file]"));
}

TEST_F(Repository, ATokenizerWithoutItsConfigKnowsNoEos) {
  remove("tokenizer_config.json");
  remove("special_tokens_map.json");
  patch("tokenizer.json", R"({"added_tokens": [], "model": {"vocab": {"</s>": null, "<eos>": 2}}})");
  EXPECT_THAT(text(), HasSubstr("warning[missing-file]: tokenizer_config.json is absent"));
}

TEST_F(Repository, AComponentOfAPipelineNeedsNoTokenizer) {
  for (const char* name : {"tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"}) remove(name);
  EXPECT_THAT(text(), HasSubstr("note[missing-file]: there is no tokenizer"));
  put_file(workspace.path("model_index.json"), "{}");
  EXPECT_THAT(text(), Not(HasSubstr("missing-file")));
}

}  // namespace
}  // namespace ckpt_doctor::testing
