#include "support/folder_test.hpp"

namespace ckpt_doctor::testing {
namespace {

TEST(Inspect, FoldsLayersAndSaysWhoReadsWhat) {
  const Result result = run_tool({"inspect", fixture_path("layout/stray-identical/model")});
  EXPECT_EQ(result.status, 0);
  EXPECT_THAT(result.out, AllOf(HasSubstr("layers.{0..1}."), HasSubstr("read by: vLLM, llama.cpp, mergekit"),
                                HasSubstr("read by: transformers 4, transformers 5")));
}

TEST(Inspect, ListsEveryTensorInJson) {
  const auto report = run_tool({"inspect", fixture_path("healthy/sharded/model"), "--format", "json"}).json();
  const auto& tensors = report.at("checkpoints").at(0).at("sets").at(0).at("tensors");
  const StateDict wanted = llama();
  EXPECT_EQ(tensors.size(), wanted.size());
  for (const auto& tensor : tensors) {
    EXPECT_EQ(tensor.at("shape").get<Shape>(), wanted.at(tensor.at("name")).shape);
    EXPECT_EQ(tensor.at("dtype"), "BF16");
  }
}

TEST(Inspect, ShowsAliasesDamageAndComponents) {
  const auto shown = [](const std::string& name) { return run_tool({"inspect", fixture_path(name + "/model")}).out; };
  EXPECT_THAT(shown("tensors/shared-tied-head"), HasSubstr("alias: lm_head.weight is model.embed_tokens.weight"));
  EXPECT_THAT(shown("files/truncated-shard"), HasSubstr("problem: model-00002-of-00002.safetensors ends"));
  EXPECT_THAT(shown("healthy/pipeline"), AllOf(HasSubstr("components: "), Not(HasSubstr("no weights"))));
}

}  // namespace
}  // namespace ckpt_doctor::testing
