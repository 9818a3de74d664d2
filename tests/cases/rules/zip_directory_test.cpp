// Damage to the directory of a torch archive that leaves its values in place.
#include "support/folder_test.hpp"

namespace ckpt_doctor::testing {
namespace {

using ZipDirectory = FolderTest;

TEST_F(ZipDirectory, WhatSpoilsTorchsReadingIsReportedAndTheWeightsComeBack) {
  const std::string sound = torch_file_of(llama());
  const std::size_t entry = sound.rfind("PK\x01\x02", sound.rfind("/data/1PK"));
  const std::size_t end = sound.rfind("PK\x05\x06");
  for (const auto& [place, effect] : {std::pair(entry + 38, "gives wrong values"), std::pair(entry + 34, "raises"),
                                      std::pair(end + 4, "raises"), std::pair(end + 8, "raises")}) {
    std::string bytes = sound;
    bytes.at(place) ^= 0x10;
    std::filesystem::remove_all(model);
    put_llama_config();
    put("pytorch_model.bin", bytes);
    EXPECT_THAT(run_tool({model}).out,
                HasSubstr(fmt::format(
                    "error[malformed-file]: pytorch_model.bin has a damaged zip directory, so torch.load {}", effect)));
    expect_repair();
    EXPECT_EQ(load_saved(model), llama());
    put("optimizer.pt", bytes);
    EXPECT_EQ(outline(), "healthy warning[malformed-file]");
  }
}

}  // namespace
}  // namespace ckpt_doctor::testing
