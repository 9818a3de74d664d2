#include "formats/safetensors/safetensors.hpp"

#include <gtest/gtest.h>

#include "base/error.hpp"
#include "support/state_dict.hpp"
#include "support/workspace.hpp"

namespace ckpt_doctor::testing {
namespace {

bool is_valid_safetensors(const std::string& bytes) {
  const Workspace workspace;
  put_file(workspace.path("file"), bytes);
  WeightFile file;
  file.file = local_disk().open(workspace.path("file"));
  try {
    safetensors::read(file, file.file->peek(0, 8));
  } catch (const FormatError&) {
    return false;
  }
  return file.defects.empty();
}

std::string entry(std::string_view name, std::string_view dtype, std::string_view shape, std::string_view offsets) {
  return fmt::format(R"("{}":{{"dtype":"{}","shape":[{}],"data_offsets":[{}]}})", name, dtype, shape, offsets);
}

// Headers with the size of their data. `@` stands for one valid tensor of 4 bytes.
void expect_verdict(bool is_valid, const std::vector<std::pair<std::string, std::size_t>>& headers) {
  for (const auto& [pattern, size] : headers) {
    const std::string header = replaced(pattern, "@", entry("a", "F32", "1", "0,4"));
    EXPECT_EQ(is_valid_safetensors(safetensors_with_header(header, std::string(size, 'x'))), is_valid) << header;
  }
}

TEST(Safetensors, AcceptsWhatTheReferenceReaderAccepts) {
  expect_verdict(true, {{"{@}", 4},
                        {" \t\r\n{@} \t\r\n", 4},
                        {"{}", 0},
                        {"{" + entry("b", "U8", "1", "4,5") + ",@}", 5},
                        {"{" + entry("a", "U8", "1", "0,1") + "," + entry("b", "F32", "1", "1,5") + "}", 5},
                        {"{" + entry("a", "U8", "1", "70,90") + ",@}", 4},
                        {R"({"__metadata__":{"k":"1","k":"2"},@})", 4},
                        {R"({"__metadata__":null,@})", 4},
                        {R"({"__metadata__":{},@})", 4},
                        {R"({"a":{"dtype":"F32","shape":[1],"data_offsets":[0,4],"more":[{"shape":-1.5}]}})", 4},
                        {R"({"a":["F32",[1],[0,4]]})", 4},
                        {R"({"a":{"dtype":{"F32":null},"shape":[1],"data_offsets":[0,4]}})", 4},
                        {"{" + entry("a", "F32", "", "0,4") + "}", 4},
                        {"{@," + entry("b", "F32", "3,0", "4,4") + "," + entry("c", "F32", "0", "0,0") + "}", 4},
                        {"{" + entry("", "U8", "1", "0,1") + "," + entry("\\u0000", "U8", "1", "1,2") + "}", 2},
                        {"{" + entry("a", "F4", "2", "0,1") + "," + entry("b", "F6_E2M3", "4", "1,4") + "}", 4}});
}

TEST(Safetensors, RejectsWhatTheReferenceReaderRejects) {
  expect_verdict(false, {{"", 0},
                         {std::string("{@}\0", 4), 4},
                         {"\xEF\xBB\xBF{@}", 4},
                         {"{@}", 5},
                         {"{@}", 3},
                         {"{@," + entry("b", "U8", "1", "5,6") + "}", 6},
                         {"{@," + entry("b", "F32", "1", "0,4") + "}", 4},
                         {"{" + entry("a", "X9", "1", "0,4") + ",@}", 4},
                         {"{@," + entry("a", "F32", "1", "4,8") + "}", 8},
                         {R"({"__metadata__":{},"__metadata__":{},@})", 4},
                         {R"({"a":{"dtype":"F32","dtype":"F32","shape":[1],"data_offsets":[0,4]}})", 4},
                         {R"({"__metadata__":[],@})", 4},
                         {R"({"__metadata__":{"k":1},@})", 4},
                         {R"({"__metadata__":{"k":null},@})", 4},
                         {R"({"__metadata__":{"k":{}},@})", 4},
                         {R"({"a":"F32"})", 0},
                         {"{" + entry("a", "F32", "1", "0,4,4") + "}", 4},
                         {"{" + entry("a", "f32", "1", "0,4") + "}", 4},
                         {"{" + entry("a", "F32", "1.0", "0,4") + "}", 4},
                         {"{" + entry("a", "F32", "-1", "0,4") + "}", 4},
                         {"{" + entry("a", "F32", "1", "-0,4") + "}", 4},
                         {R"({"a":{"dtype":"F32","shape":[1],"data_offsets":[0,4],"more":NaN}})", 4},
                         {"{" + entry("a", "U8", "4294967296,4294967296,0", "0,0") + "}", 0},
                         {"{@," + entry("b", "F32", "0", "2,2") + "}", 4},
                         {"{" + entry("\\ud800", "F32", "1", "0,4") + "}", 4},
                         {"{" + entry("a", "F32", "2", "0,4") + "}", 4},
                         {"{" + entry("a", "F4", "3", "0,1") + "}", 1},
                         {"{" + entry("a", "C128", "1", "0,16") + "}", 16}});
  EXPECT_FALSE(is_valid_safetensors(raw_bytes<std::uint64_t>({safetensors::largest_header + 1}) + "{}"));
}

TEST(Safetensors, RejectsEveryPrefix) {
  const std::string whole = safetensors_of({{"w", Dice(0).floats({2})}});
  EXPECT_TRUE(is_valid_safetensors(whole));
  for (std::size_t size = 0; size < whole.size(); ++size) EXPECT_FALSE(is_valid_safetensors(whole.substr(0, size)));
}

TEST(Safetensors, WritesTheWidestDtypeFirstAndPadsToEightBytes) {
  std::vector<Tensor> tensors{make_tensor(Name("a"), DType::u8, {3}), make_tensor(Name("c"), DType::f32, {}),
                              make_tensor(Name("b\""), DType::f32, {1, 2})};
  safetensors::sort_for_writing(tensors);
  std::string header = R"({"__metadata__":{"format":"pt"},)" + entry("b\\\"", "F32", "1,2", "0,8") + "," +
                       entry("c", "F32", "", "8,12") + "," + entry("a", "U8", "3", "12,15") + "}";
  header.resize((header.size() + 7) / 8 * 8, ' ');
  EXPECT_EQ(safetensors::format_header(tensors, {{"format", "pt"}}), safetensors_with_header(header, ""));
}

}  // namespace
}  // namespace ckpt_doctor::testing
