#include "support/folder_test.hpp"

namespace ckpt_doctor::testing {
namespace {

class Lightning : public FolderTest {
 protected:
  [[nodiscard]] Result convert(const StateDict& tensors) const {
    TorchSave save;
    put("last.ckpt", save.archive(py::fields({{"pytorch-lightning_version", py::text("2.6.6")},
                                              {"state_dict", save.state_dict(tensors)},
                                              {"optimizer_states", py::list({})}})));
    return run_tool({in_model("last.ckpt"), "--fix", "--output", out});
  }
  std::string out = workspace.path("out");
};

TEST_F(Lightning, WithAConfigBesideItOnePassGivesAWholeFolder) {
  put_llama_config();
  put("generation_config.json", "{}");
  put("notes.txt", "");
  EXPECT_EQ(convert(prefixed("model.", llama())).status, 0);
  EXPECT_EQ(list_folder(out), (Strings{"config.json", "generation_config.json", "model.safetensors"}));
  EXPECT_EQ(load_saved(out), llama());
}

TEST_F(Lightning, APrefixThatOnlyVersion5ToleratesGoesToo) {
  put_llama_config();
  set_config(R"({"transformers_version": "5.27.1"})");
  EXPECT_EQ(convert(prefixed("model.", llama())).status, 0);
  EXPECT_EQ(load_saved(out), llama());
}

TEST_F(Lightning, SharedTensorsDoNotKeepThePrefixInPlace) {
  put_llama_config();
  TorchSave save;
  py::Items items;
  const std::string embedding = save.storage(DType::bf16, llama().at("lm_head.weight").bytes);
  for (const auto& [name, array] : llama()) {
    const bool is_tied = name == "lm_head.weight" || has(name, "embed_tokens");
    items.emplace_back("model." + name,
                       is_tied ? TorchSave::view(embedding, 0, array.shape, {array.shape[1], 1}) : save.tensor(array));
  }
  put("last.ckpt", save.archive(py::fields({{"epoch", py::integer(1)}, {"state_dict", py::fields(items)}})));
  EXPECT_EQ(run_tool({in_model("last.ckpt"), "--fix", "--output", out}).status, 0);
  EXPECT_EQ(load_saved(out), merged(llama(), {{"model.embed_tokens.weight", llama().at("lm_head.weight")}}));
  EXPECT_THAT(list_folder(out), Contains("config.json"));
}

TEST_F(Lightning, WithoutOneTheReportSaysWhatIsStillNeeded) {
  EXPECT_THAT(convert(prefixed("model.", llama())).out,
              AllOf(HasSubstr("the names keep `model.`"), HasSubstr("put the model's config.json beside"),
                    HasSubstr("with 1 warning")));
}

TEST_F(Lightning, AConfigOfAnotherModelIsNotTakenAlong) {
  put_llama_config();
  const StateDict other = prefixed("net.", without("layers.1.", llama()));
  EXPECT_THAT(convert(other).out, HasSubstr("do not fit the config.json"));
  EXPECT_EQ(list_folder(out), Strings{"model.safetensors"});
  EXPECT_EQ(load_saved(out), other);
}

}  // namespace
}  // namespace ckpt_doctor::testing
