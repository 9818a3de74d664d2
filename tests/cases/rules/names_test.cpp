#include "support/folder_test.hpp"

namespace ckpt_doctor::testing {
namespace {

using Names = FolderTest;

TEST_F(Names, ADoubledPrefixUnderAWrapperIsTwoFaultsEachToldOnce) {
  put_llama_config();
  put("model.safetensors", safetensors_of(prefixed("module.lm.lm.", llama())));
  EXPECT_THAT(check().rules(), ElementsAre("wrapper-prefix", "duplicate-prefix"));
  expect_repair();
  EXPECT_EQ(load_saved(model), llama());
}

TEST_F(Names, ATieSavedUnderItsEmbeddingIsNoLoneHead) {
  put("config.json", R"({"model_type": "fsmt", "architectures": ["FSMTForConditionalGeneration"], "d_model": 16,
                         "tgt_vocab_size": 10, "tie_word_embeddings": true, "transformers_version": "4.57.6"})");
  put("model.safetensors", safetensors_of({{"model.decoder.embed_tokens.weight", Dice(0).floats({10, 16})}}));
  EXPECT_THAT(check().rules(), AllOf(Contains("missing-tensor"), Not(Contains("tie-mismatch"))));
}

}  // namespace
}  // namespace ckpt_doctor::testing
