#include "formats/json/fast_json.hpp"

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>
#include <random>

#include "formats/json/json.hpp"
#include "formats/json/json_stream.hpp"

namespace ckpt_doctor::json {
namespace {

class EventLog final : public Listener {
 public:
  Strings events;

 private:
  void on_key(std::size_t depth, std::string_view key) override {
    events.push_back(fmt::format("{} key {}", depth, key));
  }
  void on_string(std::size_t depth, std::string_view text) override {
    events.push_back(fmt::format("{} '{}'", depth, text));
  }
  void on_unsigned(std::size_t depth, std::uint64_t number) override {
    events.push_back(fmt::format("{} {}", depth, number));
  }
  void on_other(std::size_t depth, Other /*what*/) override { events.push_back(fmt::format("{} other", depth)); }
  void on_open(std::size_t depth, bool is_object) override {
    events.push_back(fmt::format("{} {}", depth, is_object ? '{' : '['));
  }
  void on_close(std::size_t depth) override { events.push_back(fmt::format("{} end", depth)); }
};

TEST(FastJson, HandsOverWithoutRepeatingOrLosingAnEvent) {
  EventLog log;
  EXPECT_EQ(stream(Bytes(R"({"a":[1,"b"],"c\n":1.5,"d":0,"e":1e400})"), Dialect::python, log), "");
  const Strings wanted{"0 {",     "1 key a", "1 [", "2 1",     "2 'b'",   "1 end", "1 key c\n",
                       "1 other", "1 key d", "1 0", "1 key e", "1 other", "0 end"};
  EXPECT_EQ(log.events, wanted);
}

TEST(FastJson, ReadsWhatATokenizerHolds) {
  EventLog log;
  EXPECT_TRUE(stream_fast(Bytes(R"({"Ġ\"\u0120\\":[-1.5,false,null]})"), log).is_complete);
  EXPECT_EQ(log.events, (Strings{"0 {", "1 key Ġ\"Ġ\\", "1 [", "2 other", "2 other", "2 other", "1 end", "0 end"}));
}

TEST(FastJson, HandsOverAtWhatOnlyPythonReads) {
  EventLog log;
  EXPECT_EQ(stream(Bytes(R"([1,NaN,"\ud800",2])"), Dialect::python, log), "");
  EXPECT_EQ(log.events, (Strings{"0 [", "1 1", "1 other", "1 '\xEF\xBF\xBD'", "1 2", "0 end"}));
  EXPECT_NE(stream(Bytes("[1,NaN]"), Dialect::strict, log), "");
}

TEST(FastJson, AcceptsNothingThatTheFullParserRefuses) {
  const std::string valid =
      R"({"a.b": {"shape":[10,0],"data_offsets":[0, 18446744073709551615]}, "":[[],{}], "é\u00e9\n":[-1.25,true,null]})";
  const std::string letters =
      "{}[]\",:0189.e-\\ \t\x01\x7f\xc3"
      "ntu+E";
  std::mt19937 random(7);
  int complete = 0;
  for (int round = 0; round < 20000; ++round) {
    std::string text = valid;
    for (int change = 0; change <= round % 3; ++change)
      text.replace(random() % (text.size() + 1), random() % 2, random() % 2, letters[random() % letters.size()]);
    EventLog log;
    if (!stream_fast(Bytes(text), log).is_complete) continue;
    ++complete;
    ASSERT_TRUE(Json::accept(text)) << text;
  }
  EXPECT_GT(complete, 1000);
}

}  // namespace
}  // namespace ckpt_doctor::json
