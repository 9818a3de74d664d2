#include "formats/torch/zip.hpp"

#include <gtest/gtest.h>

#include "base/checksum.hpp"
#include "formats/torch/torch_file.hpp"
#include "support/torch_save.hpp"
#include "support/workspace.hpp"

namespace ckpt_doctor::testing {
namespace {

class Zip : public ::testing::Test {
 protected:
  // The archive as a range in the middle of a file.
  zip::Range stored(const std::string& archive) {
    const std::string path = workspace_.path(std::to_string(++count_));
    put_file(path, "before" + archive + "after");
    return {local_disk().open(path), 6, archive.size()};
  }

 private:
  Workspace workspace_;
  int count_ = 0;
};

TEST_F(Zip, FindsEntriesWithAndWithoutZip64AndDescriptors) {
  const std::vector<ZipEntry> wanted{
      {"a/first", "one"}, {"a/empty", ""}, {"a/decoy", "PK\5\6" + std::string(30, '\0')}};
  for (unsigned choice = 0; choice < 8; ++choice) {
    SCOPED_TRACE(choice);
    const ZipStyle style{(choice & 1U) != 0, (choice & 2U) != 0, (choice & 4U) != 0 ? "a comment" : ""};
    const zip::Range range = stored(zip_of(wanted, style));
    std::vector<ZipEntry> found;
    for (const zip::Entry& entry : zip::read_directory(range).value_or(std::vector<zip::Entry>())) {
      std::string& bytes = found.emplace_back(ZipEntry{entry.name, std::string(entry.size, '\0')}).bytes;
      zip::locate(range, entry).read(0, bytes);
      EXPECT_EQ(entry.crc, crc32_of(bytes));
    }
    EXPECT_EQ(found, wanted);
  }
}

TEST_F(Zip, RejectsAnEntryThatReachesPastTheArchive) {
  const zip::Range range = stored(zip_of({{"a/first", "one"}}));
  zip::Entry entry = zip::read_directory(range).value_or(std::vector<zip::Entry>()).at(0);
  entry.size = entry.stored_size = range.size;
  EXPECT_THROW(zip::locate(range, entry), FormatError);
  entry.size = entry.stored_size = UINT64_MAX;
  EXPECT_THROW(zip::locate(range, entry), FormatError);
}

TEST_F(Zip, ATorchFileToleratesTrailingBytesAndNoTruncation) {
  const std::string whole = torch_file_of({{"w", Dice(0).floats({4})}});
  zip::Range range = stored(whole + "ten bytes.");
  EXPECT_FALSE(TorchFile(range).defect().has_value());
  for (range.size = 1; range.size < whole.size(); ++range.size)
    EXPECT_TRUE(TorchFile(range).defect().has_value()) << range.size;
}

}  // namespace
}  // namespace ckpt_doctor::testing
