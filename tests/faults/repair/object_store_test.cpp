#include <filesystem>

#include "ckpt_doctor/ckpt_doctor.hpp"
#include "faults/repair/subject.hpp"
#include "support/state_dict.hpp"

namespace ckpt_doctor::testing {
namespace {

// Like the mount of an object store: a file is written in order, shows only once it is closed, and cannot be renamed.
class ObjectStore final : public Disk {
 public:
  std::unique_ptr<OutputFile> create(const std::string& path, const std::optional<Access>& /*access*/) override {
    return std::make_unique<Object>(path);
  }
  void move(const std::string& from, const std::string& /*to*/) override { throw CannotMove("cannot move " + from); }

 private:
  class Object final : public OutputFile {
   public:
    explicit Object(std::string path) : path_(std::move(path)) {}

    void write(std::uint64_t offset, std::span<const char> bytes) override {
      if (offset != bytes_.size()) fail("cannot write {}: Invalid argument", path_);
      bytes_.append(bytes.data(), bytes.size());
    }
    // It gives up halfway, as the kernel may.
    std::uint64_t copy(std::uint64_t offset, const File& source, std::uint64_t from, std::uint64_t size) override {
      write(offset, source.peek(from, size / 2));
      return size / 2;
    }
    void start_flush(std::uint64_t /*offset*/, std::uint64_t /*size*/) override {}
    void sync_and_close() override { put_file(path_, bytes_); }

   private:
    std::string path_;
    std::string bytes_;
  };
};

TEST(Output, WorksOnAnObjectStoreAndLeavesOutExcludedFolders) {
  const RepairCase subject;
  std::string large(21 << 20, '\0');
  for (std::size_t at = 0; at < large.size(); at += 1009) large[at] = static_cast<char>(at / 1009);
  put_file(subject.path("onnx/model.onnx"), large);
  for (int number = 0; number < 40; ++number)
    put_file(subject.path(fmt::format("onnx/{}.onnx_data", number)), std::to_string(number));
  put_file(subject.path("data/train.txt"), "text");
  put_file(subject.path(".ckpt-doctor.toml"), "exclude = ['data']");

  ObjectStore store;
  const std::string plain = subject.workspace.path("plain");
  const std::string stored = subject.workspace.path("stored");
  EXPECT_EQ(repair({{subject.folder}}, {.output = plain}, {.jobs = 1}).failures, Strings());
  EXPECT_EQ(repair({{subject.folder}}, {.output = stored}, {.jobs = 8, .disk = &store}).failures, Strings());
  EXPECT_EQ(list_folder(stored), list_folder(plain));
  for (const std::string name : {"/onnx/model.onnx", "/onnx/39.onnx_data", "/model.safetensors.index.json"})
    EXPECT_TRUE(read_whole_file(stored + name) == read_whole_file(plain + name)) << name;
  EXPECT_TRUE(read_whole_file(stored + "/onnx/model.onnx") == large);
  EXPECT_FALSE(std::filesystem::exists(stored + "/data"));
}

TEST(Output, CopiesAComponentThatIsExcludedFromTheCheck) {
  const RepairCase subject("healthy/pipeline");
  put_file(subject.path(".ckpt-doctor.toml"), "exclude = ['unet']");
  const std::string copy = subject.workspace.path("copy");
  EXPECT_EQ(repair({{subject.folder}}, {.output = copy}).failures, Strings());
  EXPECT_EQ(list_folder(copy + "/unet"), list_folder(subject.path("unet")));
}

}  // namespace

}  // namespace ckpt_doctor::testing
