#include "support/likeness_test.hpp"

namespace ckpt_doctor::testing {
namespace {

class Untrained : public LikenessTest {
 protected:
  void initialise(std::string_view fragment, float deviation = 0.02F) {
    for (auto& [name, numbers] : trained.tensors) {
      if (has(name, fragment)) numbers = normal_numbers(numbers.shape, deviation, dice);
    }
  }

  void set_row(std::size_t id, const std::vector<float>& row, const char* table = "lm_head.weight") {
    std::ranges::copy(row, &trained.tensors.at(table).values[id * row.size()]);
  }

  [[nodiscard]] Strings messages(bool notes = false) const {
    trained.save(model, DType::bf16);
    return said_by("untrained-weights", {}, notes);
  }
};

TEST_F(Untrained, ALayerAndAHeadAreFound) {
  EXPECT_THAT(messages(true), IsEmpty());
  trained.config["initializer_range"] = 0.03;
  initialise("layers.2.", 0.03F);
  initialise("lm_head", 0.03F);
  EXPECT_THAT(messages(),
              ElementsAre(HasSubstr("layer 2 is still as initialised"), HasSubstr("the head is still as initialised")));
}

TEST_F(Untrained, AGgufFileIsJudgedToo) {
  initialise("layers.1.");
  put_gguf(trained.converted(32));
  EXPECT_THAT(said_by("untrained-weights", {}), ElementsAre(HasSubstr("layer 1 is")));
}

TEST_F(Untrained, AModelThatIsRandomThroughoutOrOneMatrixIsNoFault) {
  initialise("layers.2.mlp");
  EXPECT_THAT(messages(true), IsEmpty());
  initialise("");
  EXPECT_THAT(messages(true), IsEmpty());
}

TEST_F(Untrained, AStopTokensRowIsFoundInEachFormThatItStartsIn) {
  std::vector<float> mean(64);
  const std::vector<float> table = trained.tensors.at("lm_head.weight").values;
  for (std::size_t i = 0; i < table.size(); ++i) mean[i % 64] += table[i] / 128;
  for (const std::vector<float>& row : {std::vector<float>(64), normal_numbers({64}, 0.02F, dice).values, mean}) {
    set_row(5, row);
    EXPECT_THAT(messages(), ElementsAre(HasSubstr("the chat template uses <|im_end|> (5)")));
  }
}

TEST_F(Untrained, TheEmbeddingCountsOnlyWhereItIsTheHead) {
  set_row(5, std::vector<float>(64), "model.embed_tokens.weight");
  EXPECT_THAT(messages(true), IsEmpty());
  trained.tensors.erase("lm_head.weight");
  trained.config["tie_word_embeddings"] = true;
  EXPECT_THAT(messages(), ElementsAre(HasSubstr("<|im_end|> (5)")));
}

TEST_F(Untrained, AReservedTokenIsNoFaultAndAnotherMarkerIsANote) {
  set_row(100, std::vector<float>(64));
  EXPECT_THAT(messages(true), IsEmpty());
  set_row(4, std::vector<float>(64));
  EXPECT_THAT(messages(), IsEmpty());
  EXPECT_THAT(messages(true), ElementsAre(HasSubstr("<|im_start|> (4)")));
}

}  // namespace
}  // namespace ckpt_doctor::testing
