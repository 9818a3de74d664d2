#include "support/folder_test.hpp"

namespace ckpt_doctor::testing {
namespace {

class Diff : public FolderTest {
 protected:
  [[nodiscard]] Result diff(const StateDict& left, const StateDict& right, const std::string& format = "text") const {
    put("a.safetensors", safetensors_of(left));
    put("b.safetensors", safetensors_of(right));
    return run_tool({"diff", in_model("a.safetensors"), in_model("b.safetensors"), "--format", format});
  }
  static Array pair_of(float first, float second) { return {DType::f32, {2}, raw_bytes<float>({first, second})}; }
};

TEST_F(Diff, FindsTheSameWeightsEqualAcrossFormats) {
  for (const std::string name : {"pickle/sharded", "pickle/big-endian", "distributed/zero1-2rank-bf16opt"}) {
    const Result result = run_tool({"diff", fixture_path(name + "/model"), fixture_path(name + "/want")});
    EXPECT_EQ(result.status, 0) << name << result.out << result.err;
  }
}

TEST_F(Diff, SaysWhenOnlyTheNamesDiffer) {
  StateDict wrapped = prefixed("module.", llama());
  const Result result = diff(llama(), wrapped);
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.out, HasSubstr("under other names"));
  wrapped.at("module.model.norm.weight").bytes[1] ^= 1;
  EXPECT_THAT(diff(llama(), wrapped).out, Not(HasSubstr("under other names")));
}

TEST_F(Diff, GivesTheLargestDifferenceOfEachPattern) {
  const Result result = diff({{"h.0.w", pair_of(1, 2)}, {"h.1.w", pair_of(3, 4)}, {"same", pair_of(0, 0)}},
                             {{"h.0.w", pair_of(1, 2.25)}, {"h.1.w", pair_of(2.5, 4)}, {"same", pair_of(0, 0)}});
  EXPECT_EQ(result.status, 1);
  EXPECT_EQ(result.out,
            "h.{0..1}.w: largest difference 0.5, in 2 of 4 values\n"
            "Relative change, and that of layers 0 to 1; a full bar is 11.2%:\n"
            "  w       10.2%  ██\n"
            "  same       0%\n"
            "Different: 2 tensors changed, 1 equal, 0 on one side only.\n");
}

TEST_F(Diff, TellsNamesShapesAndDtypesApart) {
  const StateDict left{{"left", pair_of(1, 2)}, {"cast", pair_of(1, 2)}, {"shaped", pair_of(1, 2)}};
  const StateDict right{{"right", pair_of(1, 2)},
                        {"cast", {DType::bf16, {2}, raw_bytes<std::uint16_t>({0x3F80, 0x4000})}},
                        {"shaped", {DType::f32, {1, 2}, pair_of(1, 2).bytes}}};
  EXPECT_THAT(diff(left, right).out, AllOf(HasSubstr("cast: F32 against BF16, the same values"),
                                           HasSubstr("shaped: shape [2] against [1, 2]")));
  const auto report = diff(left, right, "json").json();
  EXPECT_EQ(report.at("only_in_a").get<Strings>(), Strings{"left"});
  EXPECT_EQ(report.at("only_in_b").get<Strings>(), Strings{"right"});
}

TEST_F(Diff, EqualMeansBitForBit) {
  const float nan = std::numeric_limits<float>::quiet_NaN();
  EXPECT_EQ(diff({{"w", pair_of(nan, 1)}}, {{"w", pair_of(nan, 1)}}).status, 0);
  EXPECT_EQ(diff({{"w", pair_of(nan, 1)}}, {{"w", pair_of(1, 1)}}).status, 1);
  EXPECT_EQ(diff({{"w", pair_of(0.0F, 1)}}, {{"w", pair_of(-0.0F, 1)}}).status, 1);
}

TEST_F(Diff, RefusesWhatItCannotReadWhole) {
  for (const std::string name : {"files/truncated-shard", "pickle/sparse-tensor", "distributed/dcp-rank-missing"}) {
    const Result result = run_tool({"diff", fixture_path(name + "/model"), fixture_path("healthy/sharded/model")});
    EXPECT_EQ(result.status, 2);
    EXPECT_THAT(result.err, HasSubstr("cannot compare"));
  }
}

}  // namespace
}  // namespace ckpt_doctor::testing
