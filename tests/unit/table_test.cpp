#include "analysis/architecture/table.hpp"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "analysis/architecture/classes.hpp"
#include "analysis/architecture/comparison.hpp"
#include "base/embedded.hpp"

namespace ckpt_doctor::architecture {
namespace {

std::vector<std::string_view> headers_in(std::string_view file) {
  std::vector<std::string_view> lines = split(embedded::table(file), '\n');
  std::erase_if(lines, [](std::string_view line) { return line.empty() || line.front() == '\t'; });
  return lines;
}

TEST(ArchitectureTable, BisectionFindsEachRecordAndNothingElse) {
  constexpr std::string_view file = "a\n\t1\t2\n\t3\nb\nd\n\t4\n";
  EXPECT_EQ(find_record(file, "a").value().size(), 2U);
  EXPECT_EQ(find_record(file, "a").value().at(0)[1], "2");
  EXPECT_TRUE(find_record(file, "b").value().empty());
  EXPECT_EQ(find_record(file, "d").value().at(0)[0], "4");
  for (const char* absent : {"", "c", "e", "\t3"}) EXPECT_FALSE(find_record(file, absent)) << absent;
}

TEST(ArchitectureTable, EveryFileIsSortedAndEachRecordIsFound) {
  for (const std::string name : {"shared", "transformers4.39", "transformers4", "transformers5.17", "transformers5",
                                 "dispensable4", "dispensable5"}) {
    const std::vector<std::string_view> headers = headers_in("architectures/" + name + ".txt");
    EXPECT_GT(headers.size(), name.starts_with("dispensable") ? 50U : 500U) << name;
    EXPECT_TRUE(std::is_sorted(headers.begin(), headers.end())) << name;
    const std::string_view file = embedded::table("architectures/" + name + ".txt");
    for (const std::string_view header : headers) ASSERT_TRUE(find_record(file, header)) << name << ": " << header;
  }
}

TEST(ArchitectureTable, EveryEntryParsesAndNearlyAllListTensorsForATerseConfig) {
  for (const auto& [file, release] :
       {std::pair("transformers4.39", Release::v4_39), std::pair("transformers4", Release::v4_57),
        std::pair("transformers5.17", Release::v5_17), std::pair("transformers5", Release::v5_27)}) {
    // Few layers and experts keep this quick.
    const nlohmann::json small{
        {"num_hidden_layers", 1}, {"num_experts", 2}, {"n_routed_experts", 2}, {"num_local_experts", 2}};
    nlohmann::json config = small;
    config["text_config"] = small;
    StoredTensors none(std::vector<const Tensor*>{});
    std::size_t known = 0;
    std::size_t listed = 0;
    for (const std::string_view header : headers_in(fmt::format("architectures/{}.txt", file))) {
      if (!header.starts_with("class ") ||
          find_record(release, "class", header.substr(6)).value().at(0)[0] == "unknown")
        continue;
      ++known;
      try {
        listed += compare(config, none, release, header.substr(6)).missing.empty() ? 0U : 1U;
      } catch (const BrokenTable& error) {
        ADD_FAILURE() << file << ", " << header << ": " << error.what();
      } catch (const Undecidable&) {
        continue;  // some classes have no default for a size
      }
    }
    EXPECT_GT(listed, known * 95 / 100) << file << " knows " << known;
  }
}

TEST(ArchitectureTable, KnowsClassesAndTypes) {
  EXPECT_TRUE(is_known_class("LlamaForCausalLM"));
  EXPECT_TRUE(is_known_class("EncoderDecoderModel"));
  EXPECT_FALSE(is_known_class("FSDPLlamaForCausalLM"));
  EXPECT_EQ(classes_of("llama").at(0), "LlamaForCausalLM");
  EXPECT_TRUE(classes_of("no such type").empty());
}

TEST(ArchitectureTable, KnowsWhichTypesTieByDefault) {
  for (const char* type : {"llama", "mistral", "mixtral", "qwen2", "qwen3", "phi", "phi3", "gpt_neox", "gptj"}) {
    EXPECT_EQ(ties_by_default(type), false) << type;
  }
  for (const char* type : {"gemma", "gemma3", "paligemma", "gpt2", "bert", "t5", "bart", "opt", "falcon", "whisper"}) {
    EXPECT_EQ(ties_by_default(type), true) << type;
  }
  EXPECT_EQ(ties_by_default("no such type"), std::nullopt);
}

}  // namespace
}  // namespace ckpt_doctor::architecture
