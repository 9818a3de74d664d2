#include "support/folder_test.hpp"

namespace ckpt_doctor::testing {
namespace {

class Targets : public FolderTest {
 protected:
  void SetUp() override {
    put_llama_config();
    put("model.safetensors", safetensors_of(llama()));
  }
};

TEST_F(Targets, AStaleIndexFailsOnlyLoadersThatStartFromIt) {
  put("model.safetensors.index.json", index_of({{"model-00001-of-00002.safetensors", llama()}}));
  EXPECT_EQ(outline(), "repairable warning[stale-index]");
  EXPECT_EQ(outline({"--target", "vllm"}), "repairable error[stale-index]");
}

TEST_F(Targets, OppositeWishesAboutAVariantAreSaidAndNotSettled) {
  put("model.fp16.safetensors", safetensors_of(llama()));
  EXPECT_EQ(outline(), "healthy");
  EXPECT_THAT(check({"--target", "vllm"}).out, HasSubstr("opposite repairs"));
  expect_refusal({"--target", "vllm", "--unsafe-fixes"});
}

TEST_F(Targets, DamageInAVariantThatNoTargetReadsIsAWarning) {
  put("model.fp16.safetensors", safetensors_of(llama()).substr(0, 3000));
  EXPECT_EQ(outline(), "healthy warning[truncated-file]");
}

TEST_F(Targets, AConversionThatWouldClashWithAVariantIsNotCalledACure) {
  std::filesystem::rename(in_model("model.safetensors"), in_model("model.fp16.safetensors"));
  put("pytorch_model.bin", torch_file_of(llama()));
  EXPECT_EQ(outline({"--target", "vllm"}), "damaged error[conflicting-weights] warning[pickle-weights]");
}

}  // namespace
}  // namespace ckpt_doctor::testing
