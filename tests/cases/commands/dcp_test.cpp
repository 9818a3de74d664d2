#include <fmt/format.h>

#include "base/limits.hpp"
#include "cases/commands/dcp_save.hpp"
#include "ranks/dcp/chunks.hpp"
#include "support/folder_test.hpp"

namespace ckpt_doctor::testing {
namespace {

class Dcp : public FolderTest {
 protected:
  void SetUp() override { put("config.json", R"({"model_type": "custom_net"})"); }

  void save_matrix(const std::vector<Cell>& cells) const {
    DcpSave save(2);
    save.add("proj.weight", Dice(0).floats({4, 4}), cells);
    save.write(model);
  }
};

TEST(Chunks, TheSearchForOverlapsIsBounded) {
  constexpr std::uint64_t columns = 6400;
  static_assert(columns * (columns - 1) / 2 > limits::chunk_pairs.most);
  Tensor column = make_tensor({}, DType::f32, {2, 1});
  column.form.edit().pieces.push_back({.storage = std::make_shared<Storage>(), .count = 2});
  std::vector<Chunk> chunks;
  for (std::uint64_t place = 0; place < columns; ++place) chunks.push_back({{0, place}, column});
  std::vector<Replica> replicas;
  const auto join_them = [&] { join_chunks("w", {2, columns}, column.dtype, chunks, replicas); };
  EXPECT_THAT(join_them, ::testing::ThrowsMessage<FormatError>(HasSubstr(limits::chunk_pairs.complaint())));
}

TEST_F(Dcp, RandomModelsComeBackFromRandomGrids) {
  for (unsigned seed = 0; seed < 30; ++seed) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    Dice dice(seed);
    DcpSave save(dice.between(1, 9));
    StateDict wanted;
    for (std::uint64_t count = dice.between(1, 4); count > 0; --count) {
      Array array{std::array{DType::f32, DType::bf16, DType::i64, DType::u8}.at(dice.between(0, 3)), {}, ""};
      array.shape.resize(dice.between(0, 3));
      for (std::uint64_t& size : array.shape) size = dice.between(2, 7);
      array.bytes = dice.bytes(product(array.shape) * unit_size(array.dtype));
      const std::string name = fmt::format("part_{}.weight", count);
      if (count == seed % 4) save.recall_records();
      save.add(name, array, random_grid(array.shape, dice));
      wanted[name] = array;
    }
    model = workspace.path(std::to_string(seed));
    save.write(model);
    expect_repair({"--ignore", "non-finite-values"});  // which random bytes are now and then
    EXPECT_EQ(load_saved(model), wanted);
  }
}

TEST_F(Dcp, RefusesChunksThatLeaveAGap) {
  save_matrix({{{0, 0}, {2, 4}}, {{3, 0}, {1, 4}}});
  expect_refusal();
}

TEST_F(Dcp, RefusesAnOverlapThatMakesUpForAGap) {
  save_matrix({{{0, 0}, {4, 2}}, {{0, 0}, {2, 4}}});
  expect_refusal();
  save_matrix({{{0, 0}, {4, 2}}, {{2, 0}, {2, 4}}});
  expect_refusal();
}

TEST_F(Dcp, RefusesARankFileThatWasCutShort) {
  save_matrix({{{0, 0}, {2, 4}}, {{2, 0}, {2, 4}}});
  std::filesystem::resize_file(in_model("pytorch_model_fsdp_0/__1_0.distcp"), 100);
  EXPECT_THAT(check().out, HasSubstr("__1_0.distcp ends before its chunk"));
  expect_refusal();
}

TEST_F(Dcp, TheConfigsDtypeRoundsToNearestEven) {
  put("config.json", R"({"model_type": "custom_net", "dtype": "bfloat16"})");
  DcpSave save(2);
  save.add("w.weight", {DType::f32, {2}, raw_bytes<std::uint32_t>({0x3F808000, 0x3F818000})}, {{{0}, {1}}, {{1}, {1}}});
  save.write(model);
  expect_repair();
  EXPECT_EQ(load_saved(model).at("w.weight"), (Array{DType::bf16, {2}, raw_bytes<std::uint16_t>({0x3F80, 0x3F82})}));
}

TEST_F(Dcp, AnAverageOrAReferenceIsNotTakenForTheModel) {
  for (const char* other : {"ema", "base_model", "ref_model", "a_teacher"}) {
    model = workspace.path(other);
    put_llama_config();
    DcpSave(2).add(merged(retrained(llama()), {{"n_averaged", Dice(0).floats({})}}), other).add(llama()).write(model);
    expect_refusal({});
    const Result result = check({"--fix", "--unsafe-fixes"});
    EXPECT_EQ(load_saved(model), llama()) << other;
    EXPECT_THAT(result.json().at("checkpoints").at(0).at("left_behind").at(0).at("names").get<Strings>(),
                Contains(std::string(other) + ".lm_head.weight"));
  }
}

TEST_F(Dcp, WhatTheRunKeptInFloat32IsNotRounded) {
  put("config.json", R"({"model_type": "custom_net", "dtype": "bfloat16"})");
  const StateDict tensors{{"proj.weight", {DType::bf16, {4, 4}, Dice(0).bytes(32)}},
                          {"router.bias", Dice(1).floats({4})}};
  DcpSave(2).add(tensors).write(model);
  expect_repair();
  EXPECT_EQ(load_saved(model), tensors);
}

TEST_F(Dcp, WhatTheClassKeepsInFloat32IsNotRounded) {
  // Remote code, so that only the class's name is known.
  put("config.json", R"({"architectures": ["Glm4MoeForCausalLM"], "auto_map": {"AutoModel": "own.Model"}})");
  const std::string bias = "model.layers.1.mlp.gate.e_score_correction_bias";
  DcpSave(2).add({{"lm_head.weight", Dice(0).floats({4, 4})}, {bias, Dice(1).floats({4})}}).write(model);
  expect_repair({"--dtype", "bfloat16"});
  EXPECT_EQ(load_saved(model).at("lm_head.weight").dtype, DType::bf16);
  EXPECT_EQ(load_saved(model).at(bias), Dice(1).floats({4}));
}

TEST_F(Dcp, ACutFileWithOtherValuesIsNotReplacedUnasked) {
  put_llama_config();
  DcpSave(2).add(llama()).write(model);
  const std::string later = safetensors_of(retrained(llama()));
  put("model.safetensors", later.substr(0, later.size() - 10));
  expect_refusal({});
}

using Replicas = FolderTest;

TEST_F(Replicas, AreConsolidatedOnlyIfEveryByteAgrees) {
  const StateDict whole{{"w.weight", Dice(1).floats({300, 100})}};
  const auto put_rank = [&](int rank, const StateDict& tensors) {
    put(fmt::format("shard-0000{}-model-00001-of-00001.safetensors", rank),
        safetensors_of(tensors, R"({"DCP_SHARDING_INFO": "{\"w.weight\": {\"saved_offsets\": [0, 0]}}"})"));
  };
  StateDict other = whole;
  other.at("w.weight").bytes[20'000] ^= 1;  // between the samples
  put_rank(1, whole);
  put_rank(2, whole);
  put_rank(3, other);
  EXPECT_THAT(check().out, HasSubstr("shard-00003-model-00001-of-00001.safetensors hold different values"));
  expect_refusal();
  EXPECT_THAT(run_tool({"diff", model, model}).err, HasSubstr("hold different values"));
  put_rank(3, whole);
  expect_repair({"--unsafe-fixes"});
  EXPECT_EQ(load_saved(model), whole);
}

}  // namespace
}  // namespace ckpt_doctor::testing
