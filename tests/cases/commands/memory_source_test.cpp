#include "support/memory_source.hpp"

#include "ckpt_doctor/ckpt_doctor.hpp"
#include "support/cases.hpp"
#include "support/folder_test.hpp"

namespace ckpt_doctor::testing {
namespace {

// No such folder is on any disk.
const std::string in_memory = "memory:/model";

// Tensors large enough for samples to be a small part of them.
StateDict large_tensors() {
  return {{"first.weight", Dice(1).floats({512, 512})}, {"second.weight", Dice(2).floats({512, 512})}};
}

TEST(MemorySource, EveryFixtureGivesTheSameReportAsFromDisk) {
  std::size_t findings = 0;
  for (const std::string& name : fixture_names()) {
    const std::string folder = fixture_path(name + "/model");
    MemorySource memory;
    memory.put(in_memory, snapshot(folder));
    for (const bool deep : {false, true}) {
      Report from_disk = ckpt_doctor::check({{folder}}, {.deep = deep}, {.now_ns = 0});
      for (CheckpointReport& checkpoint : from_disk.checkpoints)
        checkpoint.advice.output.clear();  // in a read-only checkout
      const Report from_memory = ckpt_doctor::check({{in_memory}, &memory}, {.deep = deep});
      EXPECT_EQ(json_report(from_memory), replaced(json_report(from_disk), folder, in_memory)) << name;
      findings += from_memory.checkpoints.at(0).findings.size();
    }
  }
  EXPECT_GT(findings, fixture_names().size());
}

TEST(MemorySource, ItsOwnSettingsApply) {
  MemorySource memory;
  memory.put(in_memory, snapshot(fixture_path("pickle/sharded/model")));
  EXPECT_TRUE(ckpt_doctor::check({{in_memory}, &memory}).has_open(Severity::warning));
  memory.put("memory:", {{".ckpt-doctor.toml", "ignore = ['pickle-weights']"}});
  EXPECT_FALSE(ckpt_doctor::check({{in_memory}, &memory}).has_open(Severity::warning));
}

TEST(MemorySource, CannotBeRepaired) {
  MemorySource memory;
  memory.put(in_memory, snapshot(fixture_path("pickle/sharded/model")));
  EXPECT_THAT([&] { repair({{in_memory}, &memory}); }, ::testing::ThrowsMessage<Error>(HasSubstr("local disk")));
}

TEST(MemorySource, ATokenizerIsReadOnlyWhenItIsUsedAndThenOnce) {
  MemorySource memory;
  auto files = snapshot(fixture_path("pickle/sharded/model"));
  files["tokenizer.json"] = R"({"model": {"vocab": {"a": 0}}})" + std::string(10'000, ' ');
  memory.put(in_memory, files);
  EXPECT_THAT(inspect({{in_memory}, &memory}, Notation::text), HasSubstr("lm_head.weight"));
  EXPECT_EQ(memory.bytes_read(in_memory + "/tokenizer.json"), 0U);
  ckpt_doctor::check({{in_memory}, &memory});
  EXPECT_NEAR(static_cast<double>(memory.bytes_read(in_memory + "/tokenizer.json")), 10'500, 500);
}

TEST(Deep, ReadsEachValueOnce) {
  const std::map<std::string, std::map<std::string, std::string>> folders{
      {"an unsafe fix makes a second pass",
       {{"model.safetensors", safetensors_of(prefixed("module.", large_tensors()))}}},
      {"a second pass meets the optimizer again",
       {{"model.safetensors", safetensors_of(prefixed("module.", large_tensors()))},
        {"optimizer.pt", torch_file_of(large_tensors())}}},
      {"two sets are compared",
       {{"model.safetensors", safetensors_of(large_tensors())},
        {"pytorch_model.bin", torch_file_of(large_tensors())}}}};
  for (const auto& [why, files] : folders) {
    MemorySource memory;
    memory.put(in_memory, files);
    ckpt_doctor::check({{in_memory}, &memory}, {.deep = true});
    for (const auto& [name, bytes] : files) {
      const auto share =
          static_cast<double>(memory.bytes_read(join_path(in_memory, name))) / static_cast<double>(bytes.size());
      EXPECT_NEAR(share, 1, 0.1) << why << ": " << name;
    }
  }
}

TEST(Deep, HashesTheOptimizerOnceInAllPasses) {
  const std::string optimizer = torch_file_of(large_tensors());
  MemorySource memory;
  memory.put(in_memory, {{"model.safetensors", safetensors_of(prefixed("module.", large_tensors()))},
                         {"optimizer.pt", optimizer}});
  memory.hashes[in_memory + "/optimizer.pt"] = std::string(64, 'a');
  EXPECT_THAT(text_report(ckpt_doctor::check({{in_memory}, &memory}, {.deep = true})),
              HasSubstr("optimizer.pt does not have the SHA-256"));
  // Once for the hash, and once for the CRCs.
  EXPECT_EQ(memory.bytes_read(in_memory + "/optimizer.pt") / optimizer.size(), 2U);
}

TEST(Deep, FindsOneChangedValueBetweenTwoSets) {
  StateDict changed = large_tensors();
  changed.at("second.weight").bytes[100'000] ^= 1;
  MemorySource memory;
  memory.put(in_memory,
             {{"model.safetensors", safetensors_of(large_tensors())}, {"pytorch_model.bin", torch_file_of(changed)}});
  EXPECT_FALSE(ckpt_doctor::check({{in_memory}, &memory}).has_open(Severity::error));
  const Report report = ckpt_doctor::check({{in_memory}, &memory}, {.deep = true});
  EXPECT_THAT(report.checkpoints.at(0).findings.at(0).tensors, ElementsAre("second.weight"));
}

TEST(Runtime, ProgressRisesToItsTotal) {
  MemorySource memory;
  memory.put(in_memory, {{"model.safetensors", safetensors_of(large_tensors())}});
  std::vector<std::uint64_t> seen;
  const auto follow = [&](std::string_view /*step*/, std::uint64_t done, std::uint64_t total) {
    seen.push_back(100 * done / total);
  };
  ckpt_doctor::check({{in_memory}, &memory}, {.deep = true}, {.on_progress = follow});
  EXPECT_THAT(seen, ElementsAre(50, 100));
}

}  // namespace

}  // namespace ckpt_doctor::testing
