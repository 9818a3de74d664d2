#include "analysis/architecture/evaluator.hpp"

#include <gtest/gtest.h>

#include <deque>
#include <nlohmann/json.hpp>

#include "support/files.hpp"
#include "support/state_dict.hpp"

namespace ckpt_doctor::architecture {
namespace {

const nlohmann::json& expressions() {
  static const auto all = nlohmann::json::parse(read_whole_file(CKPT_DOCTOR_SOURCE "/tests/unit/expressions.json"));
  return all;
}

class ArchitectureExpression : public ::testing::Test {
 protected:
  std::deque<std::string> texts;  // which the parser points into

  Value value_of(std::string_view text) { return evaluator_.evaluate(parser_.parse(text), config_); }

 private:
  nlohmann::json json_ = expressions().at("config");
  ExpressionParser parser_;
  Evaluator evaluator_{Release::v5_27, parser_};
  Config& config_ = evaluator_.load("GPT2Config", json_);
};

// tests/reference/generator/test_expressions.py has Python compute the same values.
TEST_F(ArchitectureExpression, GivesTheValuesThatPythonDoes) {
  for (const nlohmann::json& one : expressions().at("cases")) {
    const std::string table = one.at("table");
    const std::string value = testing::replaced(one.at("value").dump(), ",", " ");
    EXPECT_EQ(value_of(texts.emplace_back(fmt::format("(== {} {})", table, value))).integer(), 1) << table;
    EXPECT_EQ(value_of(texts.emplace_back(fmt::format("(== {} [{}])", table, value))).integer(), 0) << table;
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
