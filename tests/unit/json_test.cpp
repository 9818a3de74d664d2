#include "formats/json/json.hpp"

#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "base/unicode.hpp"
#include "formats/json/json_edit.hpp"

namespace ckpt_doctor::testing {
namespace {

using json::parsed;

TEST(JsonReading, TakesWhatPythonTakes) {
  const JsonFile file = parsed(R"({"a": NaN, "b": [-Infinity, Infinity], "c": 1, "c": "NaN"})");
  ASSERT_TRUE(file.parses()) << file.syntax_error;
  EXPECT_EQ(json::find_string(*file.value, "/c"), "NaN");
  EXPECT_EQ(json::find(*file.value, "/c/below"), nullptr);
}

TEST(JsonReading, GivesTheLineAndColumnOfAnError) {
  EXPECT_THAT(parsed("{\n  \"a\": NaN,\n}").syntax_error, ::testing::StartsWith("line 3, column 1"));
  for (const char* text : {"", "{", "{'a': 1}", "{\"a\": nan}", "{} {}", "[-NaN]", "[NaN5]", "[1NaN]", R"(["\ud8"x"])",
                           "{\"a\": 1 // why\n}"})
    EXPECT_FALSE(parsed(text).parses()) << text;
}

TEST(JsonReading, DecodesWhatWindowsToolsWrite) {
  for (const std::string& bytes :
       {std::string("\xEF\xBB\xBF{}"), std::string("\xFF\xFE{\0}\0", 6), std::string("\xFE\xFF\0{\0}", 6)}) {
    const DecodedText decoded = decode_text(Bytes(bytes));
    EXPECT_EQ(decoded.text.view(), "{}");
    EXPECT_NE(decoded.encoding, "");
  }
}

TEST(JsonEdit, ChangesOnlyTheValue) {
  EXPECT_EQ(json::with_member("{ \"z\":1.50e3,\r\n\t\"a\" : [1, {\"a\": \"}\\\"\"}] , \"n\": NaN }\n", "/a", "7"),
            "{ \"z\":1.50e3,\r\n\t\"a\" : 7 , \"n\": NaN }\n");
  EXPECT_EQ(json::with_member(R"({"v": 1, "t": {"v": 2}})", "/t/v", "3"), R"({"v": 1, "t": {"v": 3}})");
}

TEST(JsonEdit, AddsAMemberWithTheIndentOfItsNeighbours) {
  EXPECT_EQ(json::with_member("{\n    \"a\": 1\n}\n", "/b", "true"), "{\n    \"a\": 1,\n    \"b\": true\n}\n");
}

TEST(JsonEdit, AgreesWithEditingTheDocument) {
  for (const char* text : {"{}", R"({"a": 1})", R"({"a": 1, "b": 2})", R"({"b": {"c": 0}, "a": ","})",
                           R"({"a": 1, "b": 2, "a": 3})", R"({"\u0061": 1})"}) {
    SCOPED_TRACE(text);
    Json wanted = Json::parse(text);
    wanted.erase("a");
    EXPECT_EQ(Json::parse(json::with_member(text, "/a", std::nullopt)), wanted);
    wanted["a"] = 9;
    EXPECT_EQ(Json::parse(json::with_member(text, "/a", "9")), wanted);
    wanted = Json::parse(text);
    wanted["x"]["y"] = 9;
    EXPECT_EQ(Json::parse(json::with_member(text, "/x/y", "9")), wanted);
  }
}

}  // namespace
}  // namespace ckpt_doctor::testing
