#include "formats/torch/pickle.hpp"

#include <gmock/gmock.h>

#include "base/unicode.hpp"
#include "support/torch_save.hpp"

namespace ckpt_doctor::testing {
namespace {

using namespace std::string_literals;

// Values point into the machine and the bytes, so both are kept.
struct Unpickled {
  explicit Unpickled(std::string pickled) : bytes(std::move(pickled)) {
    Cursor cursor(bytes, "pickle");
    try {
      value = machine.run(cursor);
    } catch (const FormatError& failure) {
      error = failure.what();
    }
  }

  [[nodiscard]] Strings globals() const {
    Strings names;
    for (const PickleUse& use : machine.globals()) names.push_back(use.name);
    return names;
  }

  std::string bytes;
  pickle::Machine machine;
  pickle::Value value;
  std::string error;
};

// Roughly Python's repr, to a depth that ends cycles.
std::string repr(pickle::Value value, int depth = 4) {
  using Kind = pickle::Value::Kind;
  if (depth == 0) return "...";
  Strings parts;
  for (const auto& [key, item] : value.pairs()) parts.push_back(repr(key, depth - 1) + ":" + repr(item, depth - 1));
  for (const pickle::Value& item : value.items()) parts.push_back(repr(item, depth - 1));
  const std::string inner = join(parts, ",");
  const std::map<Kind, std::string> spellings{{Kind::none, "None"},
                                              {Kind::boolean, value.integer() == 1 ? "True" : "False"},
                                              {Kind::integer, std::to_string(value.integer().value_or(0))},
                                              {Kind::big_integer, "big"},
                                              {Kind::real, "real"},
                                              {Kind::string, fmt::format("'{}'", value.raw_text())},
                                              {Kind::bytes, fmt::format("b'{}'", value.raw_text())},
                                              {Kind::global, std::string(value.global_name())},
                                              {Kind::tuple, "(" + inner + ")"},
                                              {Kind::persistent_id, "persistent"},
                                              {Kind::folded, "folded"},
                                              {Kind::list, "[" + inner + "]"},
                                              {Kind::dict, "{" + inner + "}"},
                                              {Kind::set, "set(" + inner + ")"}};
  if (value.kind() != Kind::instance) return spellings.at(value.kind());
  return std::string(value.class_name()) + repr(value.arguments(), depth - 1) +
         (value.state().is_none() ? "" : "+" + repr(value.state(), depth - 1));
}

void expect_values(const std::map<std::string, std::string>& table) {
  for (const auto& [opcodes, wanted] : table) {
    const Unpickled result(opcodes + ".");
    EXPECT_EQ(result.error.empty() ? repr(result.value) : result.error, wanted) << printable(opcodes);
  }
}

TEST(Pickle, ReadsTheOpcodesOfProtocol0) {
  expect_values({{"N", "None"},
                 {"I-42\n", "-42"},
                 {"I01\n", "1"},
                 {"L7L\n", "7"},
                 {"L123456789012345678901234567890L\n", "big"},
                 {"F1.5\n", "real"},
                 {"S'a\\x41\\n'\n", "'aA\n'"},
                 {"Vcaf\\u00e9\n", "'café'"},
                 {"(I1\nI2\nt", "(1,2)"},
                 {"(I1\nlI2\na", "[1,2]"},
                 {"(I1\nI2\ndI3\nI4\ns", "{1:2,3:4}"},
                 {"I1\nI2\n0", "1"},
                 {"(I1\n2t", "(1,1)"},
                 {"I5\np70\n0g70\n", "5"},
                 {"cm\nf\n(I1\ntRI2\nb", "m.f(1)+2"},
                 {"(I1\nim\nC\n", "m.C(1)"},
                 {"Pkey\n", "persistent"}});
}

TEST(Pickle, ReadsTheOpcodesOfProtocol1) {
  expect_values({{"K\xFF", "255"},
                 {"M\xFF\xFF", "65535"},
                 {"J\xFE\xFF\xFF\xFF", "-2"},
                 {"G12345678", "real"},
                 {"U\2hi", "'hi'"},
                 {"T\2\0\0\0hi"s, "'hi'"},
                 {"X\2\0\0\0hi"s, "'hi'"},
                 {")", "()"},
                 {"](K\1K\2e", "[1,2]"},
                 {"}(K\1K\2K\3K\4u", "{1:2,3:4}"},
                 {"K\1(K\2K\3"s + "1", "1"},
                 {"K\7q\5"s + "0h\5", "7"},
                 {"K\7r\1\1\1\1"s + "0j\1\1\1\1", "7"},
                 {"(cm\nC\nK\1o", "m.C(1)"},
                 {")Q", "persistent"}});
}

TEST(Pickle, ReadsTheOpcodesOfProtocols2To5) {
  expect_values({{"\x80\2\x88\x89\x86", "(True,False)"},
                 {"N\x85", "(None)"},
                 {"K\1K\2K\3\x87", "(1,2,3)"},
                 {"\x8A\0"s, "0"},
                 {"\x8A\2\0\xFF"s, "-256"},
                 {"\x8A\5\0\0\0\0\1"s, "4294967296"},
                 {"\x8B\1\0\0\0\x7F"s, "127"},
                 {"\x8A\11xxxxxxxxx", "big"},
                 {"cm\nC\nK\1\x85\x81", "m.C(1)"},
                 {"\x80\3C\2hi", "b'hi'"},
                 {"B\2\0\0\0hi"s, "b'hi'"},
                 {"\x80\4\x95\2\0\0\0\0\0\0\0N"s, "None"},
                 {"\x8C\2hi", "'hi'"},
                 {"\x8D\2\0\0\0\0\0\0\0hi"s, "'hi'"},
                 {"\x8E\2\0\0\0\0\0\0\0hi"s, "b'hi'"},
                 {"\x8F(K\1\x90", "set(1)"},
                 {"(K\1\x91", "set(1)"},
                 {"cm\nC\nK\1\x85}\x92", "m.C(1)"},
                 {"\x8C\1m\x8C\1C\x93", "m.C"},
                 {"K\1\x94K\2\x94h\0"s, "1"},
                 {"\x80\5\x96\2\0\0\0\0\0\0\0hi"s, "b'hi'"},
                 {"C\2hi\x98", "b'hi'"}});
}

TEST(Pickle, TheMemoSharesObjectsAndAllowsCycles) {
  expect_values({{"]q\1h\1K\5a\x86", "([5],[5])"}, {"]q\1h\1a", "[[[[...]]]]"}});
}

// What was folded, and then the pickle's value.
std::string with_folding(const std::string& opcodes) {
  std::string folded;
  const std::string bytes = opcodes + ".";
  Cursor cursor(bytes, "pickle");
  pickle::Machine machine;
  const pickle::Value value = machine.run(cursor, pickle::Dialect::python, [&](pickle::Value record) {
    folded += repr(record["x"]) + " ";
    return pickle::Value::of_folded(0, 0);
  });
  return folded + repr(value, 6);
}

std::string record_of(const std::string& x) { return py::instance(py::global("m", "R"), py::fields({{"x", x}})); }

TEST(Pickle, FoldsRecordsThatAreStoredAndNeverRecalled) {
  EXPECT_EQ(with_folding("]" + record_of(py::size({1, 2}) + "\x94") + "\x94" + "a" + record_of(py::size({3, 4})) + "a"),
            "(1,2) (3,4) [folded,folded]");
}

TEST(Pickle, ARecordThatCanStillChangeIsNotFolded) {
  const std::string rebuilt = py::fields({{"x", "K\2"}}) + "b0";
  for (const char* key : {"\0", "\x09"}) {  // in order, and after a gap
    const std::string put = "q"s + key[0];
    const auto recalling = [&](const std::string& record, const std::string& change) {
      return with_folding(py::list({record}) + "h" + key[0] + change);
    };
    EXPECT_EQ(recalling(record_of("K\1") + put, rebuilt), "[m.R()+{'x':2}]");
    const std::string record = py::instance(py::global("m", "R"), "}" + put);
    EXPECT_EQ(recalling(record, py::text("x") + "K\2s0"), "[m.R()+{'x':2}]");
    EXPECT_EQ(recalling(record_of("]" + put), "K\2a0"), "[m.R()+{'x':[2]}]");
  }
  EXPECT_EQ(with_folding(py::list({record_of("K\1") + "2"})), "[m.R()+{'x':1},m.R()+{'x':1}]");
}

TEST(Pickle, ATupleOfAFoldedRecordCanBeRecalled) {
  const std::string size = py::global("torch", "Size");
  const std::string later = record_of(py::size({3, 4})) + "a" + record_of(py::size({5, 6})) + "ah\0a"s;
  const std::string folded = "(1,2) (3,4) (5,6) [folded,folded,folded,";
  EXPECT_EQ(with_folding("]" + record_of(size + "K\1K\2\x86\x94\x85R") + "a" + later), folded + "(1,2)]");
  EXPECT_EQ(with_folding("]" + record_of(size + "K\1K\2\x86\x85\x94R") + "a" + later), folded + "((1,2))]");
  EXPECT_EQ(with_folding("]" + record_of(size + "K\1K\2\x86\x85R\x94") + "a" + later), folded + "(1,2)]");
}

TEST(Pickle, KeysThatAreNeverRecalledStillCount) {
  std::string stores;
  for (char number = 0; number < 100; ++number) stores += "K"s + number + "\x94" + "0";
  EXPECT_EQ(with_folding(stores + "h\x63h\2K\7q\2" + "0h\2\x87"), "(99,2,7)");
  EXPECT_THROW(with_folding(stores + "h\x64"), FormatError);
}

TEST(Pickle, RejectsWhatPythonRejects) {
  for (const char* opcodes : {".", "\xFF.", "h\1.", "t.", "N(\x85.", "}(Nu.", "NR.", "Ix\n.", "S'a\n."})
    EXPECT_NE(Unpickled(opcodes).error, "") << printable(opcodes);
}

TEST(Pickle, EveryPrefixIsAnError) {
  const std::string whole = py::dumps(py::fields({{"key", py::list({py::size({3}), py::none()})}}), 4);
  EXPECT_EQ(Unpickled(whole).error, "");
  for (std::size_t size = 0; size < whole.size(); ++size) EXPECT_NE(Unpickled(whole.substr(0, size)).error, "") << size;
}

TEST(Pickle, FindsAGlobalThroughTheMemoPastDecoys) {
  const Unpickled result(py::text("os") + "q\1" + py::text("getcwd") + "q\2" + py::text("torch") + py::text("Size") +
                         "h\1h\2\x93.");
  EXPECT_EQ(result.globals(), Strings{"os.getcwd"});
}

TEST(Pickle, KeepsTheGlobalsSeenBeforeAnError) {
  const Unpickled result("N0cos\ngetcwd\n)R0\xFF");
  EXPECT_NE(result.error, "");
  ASSERT_EQ(result.globals(), Strings{"os.getcwd"});
  EXPECT_EQ(result.machine.globals()[0].offset, 2U);
}

TEST(Pickle, AnExtensionCodeCountsAsAGlobal) {
  for (const char* opcodes : {"\x82\1.", "\x83\1\1.", "\x84\1\1\1\1."})
    EXPECT_EQ(Unpickled(opcodes).globals().size(), 1U) << printable(opcodes);
}

}  // namespace
}  // namespace ckpt_doctor::testing
