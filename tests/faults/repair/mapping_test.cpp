#include <gmock/gmock.h>

#include <filesystem>
#include <fstream>

#include "base/reading.hpp"
#include "formats/json/json_stream.hpp"
#include "read/folder_reader.hpp"
#include "read/json_files.hpp"
#include "source/local_disk.hpp"
#include "support/state_dict.hpp"
#include "support/workspace.hpp"

namespace ckpt_doctor::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

// A flat vocabulary of exactly this size, whose keys have escapes.
std::string json_of_size(std::size_t size) {
  std::string text = "{";
  for (int id = 0; text.size() + 200 < size; ++id) text += fmt::format(R"("{:080}\n":{},)", id, id);
  text.pop_back();
  text.resize(size - 1, ' ');
  return text + "}";
}

// Cuts each file once it is open, which is when the reader asks for the digest.
class CuttingDisk final : public LocalDisk {
 public:
  explicit CuttingDisk(std::uint64_t lost) : lost_(lost) {}
  [[nodiscard]] std::optional<KnownDigest> digest_of(const std::string& path) const override {
    std::filesystem::resize_file(path, status_of(path).size - lost_);
    return std::nullopt;
  }

 private:
  std::uint64_t lost_;
};

class Mapping : public ::testing::Test {
 protected:
  void put_large_files() const {
    put_file(workspace.path("model.safetensors"),
             safetensors_with_header("{" + std::string(300'000, ' ') + R"("__metadata__":{}})", ""));
    put_file(workspace.path("index.json"), json_of_size(2'000'000));
    put_file(workspace.path("config.json"), json_of_size(2'000'000));
    put_file(workspace.path("vocab.json"), json_of_size(2'000'000));
  }

  [[nodiscard]] bool is_any_file_mapped() const {
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);) {
      if (has(line, resolved_path(workspace.path()))) return true;
    }
    return false;
  }

  Workspace workspace;
};

// Reading a page that is gone raises a signal. The rest of a page that was cut reads as zeros without one.
TEST_F(Mapping, AFileThatShrinksIsNotTakenForMalformed) {
  for (const std::uint64_t lost : {200'000U, 3U}) {
    put_large_files();
    const CuttingDisk disk(lost);
    FolderReader reader(disk, workspace.path());
    EXPECT_THAT(reader.read_weights("model.safetensors").defects.at(0).message, HasSubstr("it shrank"));
    EXPECT_THAT(reader.read_index("index.json").json.defect.value().message, HasSubstr("it shrank"));
    for (const char* name : {"config.json", "vocab.json"})
      EXPECT_THAT(reader.open_json(name)->defect.value().message, HasSubstr("it shrank"));
  }
}

// By its first key, simdjson has found every string of the file, and trusts them to be there.
TEST_F(Mapping, AFileMayShrinkInTheMiddleOfItsParse) {
  struct Cutter final : json::Listener {
    void on_key(std::size_t /*depth*/, std::string_view /*key*/) override {
      if (!std::exchange(has_cut, true)) std::filesystem::resize_file(path, size);
    }
    std::string path;
    std::uint64_t size = 0;
    bool has_cut = false;
  };
  for (const std::uint64_t size : {0U, 120U, 169U, 170U, 4096U, 100'000U}) {
    Cutter cutter;
    cutter.path = workspace.path("vocab.json");
    cutter.size = size;
    put_file(cutter.path, json_of_size(5'000'000));
    const FilePtr file = local_disk().open(cutter.path);
    const auto parse = [&] { json::stream(file->map_to_skim(0, file->size()), json::Dialect::python, cutter); };
    EXPECT_THAT([&] { parse_in_place(*file, parse); }, ThrowsMessage<ReadError>(HasSubstr("it shrank")));
  }
}

TEST_F(Mapping, ZerosFollowAFileThatEndsWithItsPage) {
  put_file(workspace.path("vocab.json"), json_of_size(5 << 20));
  const Bytes bytes = local_disk().open(workspace.path("vocab.json"))->map_to_skim(0, 5 << 20);
  ASSERT_TRUE(bytes.is_padded());
  EXPECT_EQ(std::string(bytes.view().end() - 1, Bytes::padding + 1), "}" + std::string(Bytes::padding, '\0'));
}

TEST_F(Mapping, NoneOutlastsTheParseOfAHeaderOrAnIndex) {
  put_large_files();
  if (const Bytes bytes = local_disk().open(workspace.path("index.json"))->map(0, 100'000); !is_any_file_mapped())
    GTEST_SKIP() << "the temporary folder is not on a local file system, or there is no /proc";
  FolderReader reader(local_disk(), workspace.path());
  const WeightFile weights = reader.read_weights("model.safetensors");
  const Index index = reader.read_index("index.json");
  const JsonFile config = *reader.open_json("config.json");
  EXPECT_TRUE(weights.defects.empty() && index.json.parses() && config.parses());
  EXPECT_TRUE(config.text->view() == json_of_size(2'000'000));
  EXPECT_FALSE(is_any_file_mapped());
}

TEST_F(Mapping, ATokenizerThatWasOverwrittenStandsForNoOther) {
  const std::string sound = json_of_size(2'000'000);
  const std::string broken = replaced(sound, ":", ";");
  put_file(workspace.path("first/vocab.json"), sound);
  put_file(workspace.path("second/vocab.json"), broken);
  const auto opened = [&](const char* name) {
    return FolderReader(local_disk(), workspace.path(name)).open("vocab.json");
  };
  std::filesystem::last_write_time(workspace.path("first/vocab.json"),
                                   std::filesystem::file_time_type::clock::now() - std::chrono::hours(1));
  TokenizerFiles tokenizers;
  EXPECT_TRUE(tokenizers.read(opened("first")).parses());
  std::fstream(workspace.path("first/vocab.json"), std::ios::in | std::ios::out) << broken;
  EXPECT_FALSE(tokenizers.read(opened("second")).parses());
}

}  // namespace
}  // namespace ckpt_doctor::testing
