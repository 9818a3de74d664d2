#include <gtest/gtest.h>

#include <filesystem>

#include "faults/input/inputs.hpp"
#include "formats/torch/torch_file.hpp"
#include "fuzz/targets.hpp"
#include "read/folder_reader.hpp"
#include "support/workspace.hpp"
#include "write/journal.hpp"

namespace ckpt_doctor::hostile {
namespace {

class Truncation : public ::testing::Test {
 protected:
  static std::string fixture(const std::string& name) { return read_whole_file(testing::fixture_path(name)); }

  // `is_sound` must hold for the whole file, and for no shorter one.
  template <typename Check>
  void cut(const std::string& name, std::string_view whole, const Check& is_sound, std::size_t step = 1) {
    write_whole_file(workspace.path(name), whole);
    ASSERT_TRUE(is_sound());
    for (std::size_t lost = 1; lost <= whole.size(); lost += step) {
      std::filesystem::resize_file(workspace.path(name), whole.size() - lost);
      ASSERT_FALSE(is_sound()) << "cut to " << whole.size() - lost << " bytes";
    }
  }

  void cut_weights(const std::string& name, std::string_view whole) {
    cut(name, whole, [&] { return reader.read_weights(name).is_intact(); });
  }

  testing::Workspace workspace;
  FolderReader reader{local_disk(), workspace.path()};
};

TEST_F(Truncation, Safetensors) {
  cut_weights("model.safetensors", fixture("pickle/lazy-views/want/model.safetensors"));
}

TEST_F(Truncation, TorchArchive) {
  cut_weights("pytorch_model.bin", fixture("pickle/microscaling-dtypes/model/pytorch_model.bin"));
}

TEST_F(Truncation, DeflatedArchive) {
  cut_weights("pytorch_model.bin", fixture("pickle/deflated/model/pytorch_model.bin"));
}

TEST_F(Truncation, LegacyTorchFile) {
  cut_weights("pytorch_model.bin", legacy_file_of(dictionary_with(pickled_view({4}, {1}))));
}

TEST_F(Truncation, Config) {
  cut("config.json", trim(fixture("pickle/sharded/model/config.json")),
      [&] { return reader.open_json("config.json")->parses(); });
}

TEST_F(Truncation, Index) {
  cut("index.json", trim(fixture("pickle/sharded/model/pytorch_model.bin.index.json")),
      [&] { return reader.read_index("index.json").json.parses(); });
}

TEST_F(Truncation, Tokenizer) {
  cut("tokenizer.json", trim(fixture("model/token-past-embedding/model/tokenizer.json")),
      [&] { return reader.open_json("tokenizer.json")->parses(); });
}

TEST_F(Truncation, DistributedMetadata) {
  cut(
      ".metadata", fixture("distributed/dcp-rank-missing/model/pytorch_model_fsdp_0/.metadata"),
      [&] { return !TorchFile(local_disk().open(workspace.path(".metadata"))).defect(); }, is_optimised ? 1 : 101);
}

TEST_F(Truncation, Journal) {
  cut("journal.json", trim(fuzz::sample_journal()), [&] {
    try {
      return !read_journal(workspace.path("journal.json")).removed.empty();
    } catch (const Error&) {
      return false;
    }
  });
}

}  // namespace
}  // namespace ckpt_doctor::hostile
