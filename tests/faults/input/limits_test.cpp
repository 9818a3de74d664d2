#include "base/limits.hpp"

#include <gmock/gmock.h>

#include <filesystem>
#include <fstream>

#include "base/wording.hpp"
#include "faults/input/inputs.hpp"
#include "formats/json/json_edit.hpp"
#include "support/workspace.hpp"

namespace ckpt_doctor::hostile {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

// The report on a model in which one file holds these bytes, padded to `size` with a hole. It must be an error.
std::string refusal_of(const std::string& name, const std::string& bytes, std::uint64_t size = 0) {
  const testing::Workspace workspace;
  if (name.ends_with(".json")) write_whole_file(workspace.path("model.safetensors"), with_length("{}"));
  write_whole_file(workspace.path(name), bytes);
  if (size > 0) std::filesystem::resize_file(workspace.path(name), size);
  const testing::Result result = testing::run_tool({"check", workspace.path()});
  EXPECT_EQ(result.status, error_remains) << result.out << result.err;
  return result.out;
}

std::string header_refusal(const std::string& header) { return refusal_of("model.safetensors", with_length(header)); }
std::string torch_refusal(const std::string& bytes) { return refusal_of("pytorch_model.bin", bytes); }
std::string pickle_refusal(const std::string& opcodes) { return torch_refusal(archive_of(opcodes)); }

std::string view_refusal(const Shape& shape, const Shape& strides, std::uint64_t first = 0) {
  return pickle_refusal(dictionary_with(pickled_view(shape, strides, first)));
}

auto names(const limits::Limit& limit) {
  return HasSubstr("exceeds the limit of " + with_commas(limit.most) + " " + std::string(limit.what));
}

std::string numbered(std::string_view before, std::string_view after, std::uint64_t count) {
  std::string text;
  for (std::uint64_t i = 0; i < count; ++i) text.append(before).append(std::to_string(i)).append(after);
  return text;
}

const std::string index_name = "model.safetensors.index.json";

TEST(Limits, FileSizes) {
  EXPECT_THAT(refusal_of("model.safetensors", fuzz::little_endian(100'000'001, 8) + "{}", 100'000'009),
              HasSubstr("claim a header of 100"));
  EXPECT_THAT(refusal_of("config.json", "{}", limits::config_size.most + 1), names(limits::config_size));
  EXPECT_THAT(refusal_of(index_name, "{}", limits::json_size.most + 1), names(limits::json_size));
  EXPECT_THAT(refusal_of("tokenizer.json", "{}", limits::json_size.most + 1), names(limits::json_size));
  EXPECT_THAT(torch_refusal(fuzz::unchecked_zip_of({{"a/data.pkl", "", limits::pickle_size.most + 1}})),
              names(limits::pickle_size));
}

TEST(Limits, JsonNesting) {
  const std::string deep = R"({"w":{"x":)" + repeated("[", limits::json_depth.most - 1);
  EXPECT_THAT(header_refusal(deep), names(limits::json_depth));
  EXPECT_THAT(header_refusal(deep.substr(0, deep.size() - 1)), Not(names(limits::json_depth)));
  for (const std::string& name : Strings{"config.json", "tokenizer.json", index_name})
    EXPECT_THAT(refusal_of(name, deep), names(limits::json_depth));
}

TEST(Limits, ExponentPastThatOfADouble) {
  const testing::Workspace workspace;
  const std::string config = join_path(workspace.copy("healthy/sharded"), "config.json");
  write_whole_file(config, json::with_member(read_whole_file(config), "/bounds", "[1e999, -2.5E+400, true]"));
  EXPECT_EQ(testing::run_tool({"check", workspace.path()}).status, no_error_remains);
}

TEST(Limits, Rank) {
  EXPECT_THAT(header_refusal(R"({"w":["U8",[)" + repeated("1,", limits::tensor_rank.most) + "0],[0,0]]}"),
              names(limits::tensor_rank));
  const Shape ones(limits::tensor_rank.most + 1, 1);
  EXPECT_THAT(view_refusal(ones, ones), names(limits::tensor_rank));
}

TEST(Limits, Names) {
  const std::string name(limits::name_size.most + 1, 'n');
  EXPECT_THAT(header_refusal("{\"" + name + "\":0}"), names(limits::name_size));
  EXPECT_THAT(refusal_of(index_name, R"({"weight_map":{")" + name + R"(":"a"}})"), names(limits::name_size));
  EXPECT_THAT(pickle_refusal("}" + pickled(name) + "Ns"), names(limits::name_size));
}

TEST(Limits, OverflowingShapes) {
  EXPECT_THAT(header_refusal(R"({"w":["U8",[4294967296,4294967296,0],[0,0]]})"), HasSubstr("overflows 64 bits"));
  EXPECT_THAT(view_refusal({1ULL << 32U, 1ULL << 32U}, {0, 0}), HasSubstr("overflows 64 bits"));
  EXPECT_THAT(view_refusal({5}, {1ULL << 62U}), HasSubstr("overflows 64 bits"));
}

TEST(Limits, ShapeThatOverflowsOnlyOnceCast) {
  std::string cast = "ctorch._utils\n_rebuild_device_tensor_from_cpu_tensor\n(" + pickled_view({1ULL << 59U}, {0}) +
                     "ctorch\nfloat32\nNNtR";
  cast.replace(cast.find("Float"), 5, "Half");
  EXPECT_THAT(pickle_refusal(dictionary_with(cast)), HasSubstr("overflows 64 bits"));
}

TEST(Limits, ViewsThatLeaveTheirStorage) {
  EXPECT_THAT(view_refusal({5}, {1}), HasSubstr("leaves its storage"));
  EXPECT_THAT(view_refusal({2, 2}, {3, 1}), HasSubstr("leaves its storage"));
  EXPECT_THAT(view_refusal({4}, {1}, 1), HasSubstr("leaves its storage"));
}

TEST(Limits, ViewOfTerabytes) { EXPECT_THAT(view_refusal({1'000'000'000'000}, {0}), names(limits::expansion)); }

TEST(Limits, Inflation) {
  EXPECT_THAT(torch_refusal(fuzz::unchecked_zip_of({{"a/data.pkl", "}."}, {"a/data/0", "", 4'000'000'000}})),
              names(limits::inflation));
}

TEST(Limits, PicklesInAnArchive) {
  const std::vector<fuzz::ZipEntry> records(limits::zip_pickles.most + 1, {"a/data.pkl", "}."});
  EXPECT_THAT(torch_refusal(fuzz::unchecked_zip_of(records)), names(limits::zip_pickles));
}

TEST(Limits, ZipDirectory) {
  const auto refusal = [](std::uint64_t entries, std::uint64_t size) {
    const auto wide = [](std::uint64_t number) { return fuzz::little_endian(number, 8); };
    const std::uint64_t end = 4 + size;
    const testing::Workspace workspace;
    const std::string path = workspace.path("pytorch_model.bin");
    write_whole_file(path, "PK\3\4");
    std::filesystem::resize_file(path, end);
    std::ofstream(path, std::ios::app) << "PK\6\6" << std::string(28, '\0') << wide(entries) << wide(size) << wide(4)
                                       << "PK\6\7" << std::string(4, '\0') << wide(end) << fuzz::little_endian(1, 4)
                                       << "PK\5\6" << std::string(18, '\0');
    return testing::run_tool({"check", workspace.path()}).out;
  };
  EXPECT_THAT(refusal(limits::zip_entries.most + 1, 100), names(limits::zip_entries));
  EXPECT_THAT(refusal(1, limits::zip_directory_size.most + 1), names(limits::zip_directory_size));
}

TEST(Limits, RanksThatAFileNameClaims) {
  const testing::Workspace workspace;
  const std::string folder = workspace.copy("distributed/dcp-2rank-torch213-hfwriter");
  std::filesystem::rename(join_path(folder, "shard-00002-model-00001-of-00001.safetensors"),
                          join_path(folder, "shard-100001-model-00001-of-00001.safetensors"));
  EXPECT_THAT(testing::run_tool({"check", folder}).out, names(limits::rank_count));
}

TEST(Limits, RanksThatAZeroFileClaims) {
  const testing::Workspace workspace;
  const std::string folder = workspace.copy("distributed/zero1-2rank-bf16opt");
  const std::string state = "(Voptimizer_state_dict\n(Vzero_stage\nI1\nVpartition_count\nI" +
                            std::to_string(limits::rank_count.most + 1) + "\nVsingle_partition_of_fp32_groups\n]dd";
  const std::string tag = join_path(folder, "global_step1");
  for (const std::string& name : list_folder(tag)) {
    if (name.ends_with("optim_states.pt")) write_whole_file(join_path(tag, name), archive_of(state));
  }
  EXPECT_THAT(testing::run_tool({"check", folder}).out, names(limits::rank_count));
}

TEST(Limits, PickleGlobals) {
  EXPECT_THAT(pickle_refusal(numbered("cm\nn", "\n0", limits::pickle_globals.most + 1)), names(limits::pickle_globals));
}

TEST(Limits, WrappingAroundATensor) {
  const std::uint64_t levels = limits::pickle_depth.most + 1;
  EXPECT_THAT(pickle_refusal(dictionary_with(repeated("ctorch._utils\n_rebuild_parameter\n", levels) +
                                             pickled_view({4}, {1}) + repeated("\x85R", levels))),
              names(limits::pickle_depth));
}

TEST(Limits, CyclesAndDoublingAreNeverFollowed) {
  const Strings values{"}q\1" + pickled("self") + "h\1s", "]q\1h\1a", "N" + repeated("2\x86", 200),
                       "}" + repeated("q\1"
                                      "0}(" +
                                          pickled("a") + "h\1" + pickled("b") + "h\1u",
                                      200)};
  for (const std::string& value : values) {
    const testing::Workspace workspace;
    write_whole_file(workspace.path("pytorch_model.bin"),
                     archive_of(dictionary_with(pickled_view({4}, {1})) + pickled("odd") + value + "s"));
    const testing::Result result = testing::run_tool({"check", workspace.path()});
    EXPECT_THAT(result.out, HasSubstr("unconvertible-pickle")) << result.err;
  }
}

TEST(Limits, DistributedMetadataThatRepeatsAName) {
  const testing::Workspace workspace;
  const std::string folder = workspace.copy("distributed/dcp-rank-missing");
  write_whole_file(
      join_path(folder, "pytorch_model_fsdp_0/.metadata"),
      "\x80\x02(im\nMetadata\n(Vstate_dict_metadata\n(" + repeated("Vw\n(im\nTensorStorageMetadata\n", 2) + "ddb.");
  EXPECT_THAT(testing::run_tool({"check", folder}).out, HasSubstr("lists w twice"));
}

TEST(Limits, FolderDepth) {
  const testing::Workspace workspace;
  std::filesystem::create_directories(workspace.path(repeated("d/", limits::folder_depth.most + 1)));
  const testing::Result result = testing::run_tool({"check", workspace.path()});
  EXPECT_EQ(result.status, error_remains);
  EXPECT_THAT(result.out, names(limits::folder_depth));
}

TEST(Limits, BillionLayers) {
  const testing::Workspace workspace;
  const std::string config = join_path(workspace.copy("healthy/sharded"), "config.json");
  write_whole_file(config, json::with_member(read_whole_file(config), "/num_hidden_layers", "1000000000"));
  const testing::Result result = testing::run_tool({"check", workspace.path()});
  EXPECT_EQ(result.status, error_remains);
  EXPECT_THAT(result.out, names(limits::described_tensors));

  // Code of the model's own may give the field another meaning.
  write_whole_file(config, json::with_member(read_whole_file(config), "/auto_map", R"({"AutoModel": "own.Model"})"));
  EXPECT_EQ(testing::run_tool({"check", workspace.path()}).status, no_error_remains);
}

class LargeLimits : public ::testing::Test {
  void SetUp() override {
    if (!is_optimised) GTEST_SKIP() << "reaching these limits takes millions of steps";
  }
};

TEST_F(LargeLimits, TensorCount) {
  const std::uint64_t count = limits::tensor_count.most + 1;
  EXPECT_THAT(header_refusal("{" + numbered("\"", R"(":["U8",[0],[0,0]],)", count)), names(limits::tensor_count));
  EXPECT_THAT(refusal_of(index_name, R"({"weight_map":{)" + numbered("\"", R"(":"a",)", count)),
              names(limits::tensor_count));
  EXPECT_THAT(pickle_refusal("(" + repeated("NN", count) + "d"), names(limits::tensor_count));
}

TEST_F(LargeLimits, MetadataAndShards) {
  EXPECT_THAT(header_refusal(R"({"__metadata__":{)" + numbered("\"", R"(":"",)", limits::metadata_entries.most + 1)),
              names(limits::metadata_entries));
  EXPECT_THAT(refusal_of(index_name, R"({"weight_map":{)" + numbered(R"("w":")", "\",", limits::shard_count.most + 1)),
              names(limits::shard_count));
}

TEST_F(LargeLimits, PickleOperations) {
  EXPECT_THAT(pickle_refusal(repeated("N0", limits::pickle_operations.most / 2)), names(limits::pickle_operations));
}

TEST_F(LargeLimits, PickleStack) {
  for (const std::string_view opcode : {"N", "("})
    EXPECT_THAT(pickle_refusal(repeated(opcode, limits::pickle_stack.most + 1)), names(limits::pickle_stack));
}

TEST_F(LargeLimits, JsonTokens) {
  EXPECT_THAT(header_refusal("{\"" + repeated("n", limits::json_string.most + 1)), names(limits::json_string));
  EXPECT_THAT(header_refusal("{" + repeated("\n", limits::json_stretch.most) + "x"), names(limits::json_stretch));
  EXPECT_THAT(refusal_of(index_name, "[null," + repeated("\"\",", limits::json_values.most)),
              names(limits::json_values));
}

TEST_F(LargeLimits, OneValueRecalledOverAndOver) {
  const std::uint64_t count = limits::tensor_count.most + 1;
  EXPECT_THAT(pickle_refusal("(NN\x86" + repeated("2", 1'000'000) + "l\x85q\1" +
                             repeated("ccollections\nOrderedDict\nh\1R", 1000)),
              names(limits::pickle_memory));
  EXPECT_THAT(pickle_refusal(storage_id() + repeated("2Q0", count)), names(limits::tensor_count));
  EXPECT_THAT(torch_refusal(legacy_file_of("}", "(" + pickled("0") + repeated("2", count) + "l")),
              names(limits::tensor_count));
  const Shape ones(limits::tensor_rank.most, 1);
  EXPECT_THAT(pickle_refusal(pickled_view(ones, ones) + "q\1}" +
                             numbered("V", "\nh\1s", limits::dimension_count.most / ones.size() + 1)),
              names(limits::dimension_count));
}

TEST_F(LargeLimits, ZeroFileThatRecallsOneValue) {
  const std::string name = pickled(std::string(limits::name_size.most, 'n'));
  for (const std::string& member : {"Vbuffer_names\n(" + name + repeated("2", 40'000),
                                    "Vparam_shapes\n(}" + repeated("2", limits::tensor_count.most)}) {
    const testing::Workspace workspace;
    const std::string folder = workspace.copy("distributed/zero1-2rank-bf16opt");
    write_whole_file(join_path(folder, "global_step1/mp_rank_00_model_states.pt"), archive_of("(" + member + "ld"));
    EXPECT_THAT(testing::run_tool({"check", folder}).out, names(limits::tensor_count));
  }
}

TEST_F(LargeLimits, Memo) {
  EXPECT_THAT(pickle_refusal("N" + repeated("\x94", limits::pickle_memory.most / 16 + 1)),
              names(limits::pickle_memory));
}

}  // namespace
}  // namespace ckpt_doctor::hostile
