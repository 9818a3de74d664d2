#include "ckpt_doctor/architecture/evaluator.hpp"

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

namespace ckpt_doctor::architecture {
namespace {

class ArchitectureExpression : public testing::Test {
 protected:
  Value value_of(std::string_view text) { return evaluator_.evaluate(parser_.parse(text), config_); }

 private:
  nlohmann::json json_ = {{"n_embd", 24}, {"sizes", {3, 1, 2}}};
  ExpressionParser parser_;
  Evaluator evaluator_{Release::v5_27, parser_};
  Config& config_ = evaluator_.load("GPT2Config", json_);
};

TEST_F(ArchitectureExpression, ComputesAsPythonDoes) {
  for (const char* truth : {
           "(== [(// -7 2) (% -7 2) (// 7.5 -2) (** 2 10) (/ 1 4)] [-4 1 -4.0 1024 0.25])",
           "(== [(round 2.5) (round 3.5) (int -1.5) (ceil 1.1) (floor -1.1)] [2 4 -1 2 -2])",
           "(== (slice sizes null null -1) [2 1 3])",
           "(== (slice sizes -2 9 null) [1 2])",
           "(== [(get sizes -1) (min sizes) (max sizes) (sum sizes) (len sizes)] [2 1 3 6 3])",
           "(== (sorted (unique (* sizes 2))) [1 2 3])",
           "(== (map $0 3 (sum (map $1 $0 (get sizes $1)))) [0 3 4])",
           "(== (fold $0 $1 3 1 (* $1 (get sizes $0))) 6)",
           "(== (split (strip (lower \" Gated-GELU \")) \"-\") [\"gated\" \"gelu\"])",
           "(== [(or null 5) (and 0 5) (listed 4)] [5 0 [4]])",
           "(not (has (without (merge (dict \"a\" 1) raw) [\"sizes\"]) \"sizes\"))",
       }) {
    EXPECT_EQ(value_of(truth).integer(), 1) << truth;
  }
}

TEST_F(ArchitectureExpression, ReadsFieldsThroughAliasesAndDefaults) {
  EXPECT_EQ(value_of("hidden_size").integer(), 24);
  EXPECT_EQ(*value_of("hidden_size").origin, "/n_embd");
  EXPECT_EQ(value_of("num_hidden_layers").integer(), 12);
  EXPECT_EQ(value_of("(get (put self \"hidden_size\" 5) \"n_embd\")").integer(), 5);
  EXPECT_EQ(value_of("(get (fields self) \"n_layer\")").integer(), 12);
}

TEST_F(ArchitectureExpression, AnUnknownSpreadsOnlyToWhatDependsOnIt) {
  for (const char* text : {"(+ 1 ?)", "(if ? 1 2)", "(sum [1 ?])"}) EXPECT_TRUE(value_of(text).is<Unknown>()) << text;
  EXPECT_EQ(value_of("(get [? 2] 1)").integer(), 2);
}

TEST_F(ArchitectureExpression, RefusesWhatPythonWouldAndWhatWouldNotEnd) {
  for (const char* text :
       {"(// 1 0)", "(get sizes 3)", "(* 4611686018427387904 2)", "(** 10 30)", "(min [])", "no_such_field",
        "(map $0 1000000000 0)", "(map $0 99999 (map $1 99999 $0))", "(+ 1", "(no_such_operator 1)"}) {
    EXPECT_THROW(value_of(text), Undecidable) << text;
  }
}

}  // namespace
}  // namespace ckpt_doctor::architecture
