#pragma once

#include <gmock/gmock.h>

#include <filesystem>
#include <nlohmann/json.hpp>

#include "support/torch_save.hpp"
#include "support/workspace.hpp"

namespace ckpt_doctor::testing {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

// The tensors of a tiny untied Llama.
inline StateDict llama() { return load_saved(fixture_path("healthy/sharded/model")); }

// For tests that build one folder, `model`, and run commands on it.
class FolderTest : public ::testing::Test {
 protected:
  [[nodiscard]] std::string in_model(const std::string& name) const { return join_path(model, name); }
  void put(const std::string& name, std::string_view bytes) const { put_file(in_model(name), bytes); }
  void start_from(const std::string& fixture) const { static_cast<void>(workspace.copy(fixture)); }
  void put_llama_config() const {
    put("config.json", read_whole_file(fixture_path("healthy/sharded/model/config.json")));
  }

  // Runs a check of `model` with --format json.
  [[nodiscard]] Result check(Strings flags = {}) const {
    flags.insert(flags.begin(), {"check", model, "--format", "json"});
    return run_tool(flags);
  }

  // The checkpoint's verdict, then each finding as the text report heads it: "damaged error[missing-shard]".
  [[nodiscard]] std::string outline(const Strings& flags = {}) const {
    const Result result = check(flags);
    if (result.status == could_not_work) return result.err;
    const nlohmann::json report = result.json();
    Strings words;
    for (const nlohmann::json& checkpoint : report.at("checkpoints")) words.push_back(checkpoint.at("verdict"));
    for (const nlohmann::json& finding : report.at("findings")) {
      const std::string rule = finding.at("rule");
      if (rule != "kept-originals") words.push_back(finding.at("severity").get<std::string>() + "[" + rule + "]");
    }
    return join(words, " ");
  }

  void expect_repair(Strings flags = {}) const {
    flags.emplace_back("--fix");
    const Result result = check(flags);
    EXPECT_EQ(result.status, 0) << result.out << result.err;
    EXPECT_THAT(result.out, HasSubstr(R"("verdict": "repaired")"));
  }

  void expect_refusal(Strings flags = {"--unsafe-fixes"}) const {
    const auto before = snapshot(model);
    flags.insert(flags.end(), {"--fix", "--strict"});
    const Result result = check(flags);
    EXPECT_EQ(result.status, 1) << result.out << result.err;
    EXPECT_TRUE(snapshot(model) == before) << result.out;
  }

  Workspace workspace;
  std::string model = workspace.path("model");
};

}  // namespace ckpt_doctor::testing
