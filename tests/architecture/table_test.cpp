#include "ckpt_doctor/architecture/table.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "ckpt_doctor/architecture/audit.hpp"
#include "ckpt_doctor/io/embedded.hpp"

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
  for (const std::string name : {"shared", "transformers4.39", "transformers4", "transformers5.17", "transformers5"}) {
    const std::vector<std::string_view> headers = headers_in("architectures/" + name + ".txt");
    EXPECT_GT(headers.size(), 500U) << name;
    EXPECT_TRUE(std::is_sorted(headers.begin(), headers.end())) << name;
    const std::string_view file = embedded::table("architectures/" + name + ".txt");
    for (const std::string_view header : headers) ASSERT_TRUE(find_record(file, header)) << name << ": " << header;
  }
}

TEST(ArchitectureTable, EveryEntryParses) {
  for (const auto& [file, version] : {std::pair("architectures/transformers4.txt", Version::transformers4),
                                      std::pair("architectures/transformers5.txt", Version::transformers5)}) {
    for (const std::string_view header : headers_in(file)) {
      if (!header.starts_with("class ")) continue;
      const nlohmann::json config = {{"architectures", {header.substr(6)}}, {"num_hidden_layers", 1}};
      const Audit result = audit(config, {}, version);
      EXPECT_FALSE(matches_glob("the table has a *", result.undecided)) << header << ": " << result.undecided;
      EXPECT_FALSE(matches_glob("the table lacks *", result.undecided)) << header << ": " << result.undecided;
    }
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
