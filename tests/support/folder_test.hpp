#pragma once

#include <fmt/format.h>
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

// Other values under the same names, as an earlier save or the base of a fine-tune has.
inline StateDict retrained(StateDict tensors) {
  for (auto& [name, array] : tensors) {
    const std::uint64_t unit = unit_size(array.dtype);
    for (std::size_t at = unit - 1; at < array.bytes.size(); at += unit) array.bytes[at] ^= '\x80';  // the sign
  }
  return tensors;
}

inline StateDict prefixed(const std::string& prefix, const StateDict& tensors) {
  StateDict result;
  for (const auto& [name, array] : tensors) result[prefix + name] = array;
  return result;
}

inline StateDict respelled(const StateDict& tensors, std::string_view from, std::string_view to) {
  StateDict result;
  for (const auto& [name, array] : tensors) result[replaced(name, from, to)] = array;
  return result;
}

inline StateDict without(std::string_view fragment, StateDict tensors) {
  std::erase_if(tensors, [&](const auto& tensor) { return has(tensor.first, fragment); });
  return tensors;
}

inline StateDict merged(StateDict tensors, const StateDict& more) {
  for (const auto& [name, array] : more) tensors[name] = array;
  return tensors;
}

// For an outline. That of a refused command is its complaint, which need not hold the word "error" either.
inline auto is_free_of_errors() {
  return AllOf(::testing::ContainsRegex("^(healthy|repairable)"), Not(HasSubstr("error")));
}

// For tests that build one folder, `model`, and run commands on it.
class FolderTest : public ::testing::Test {
 public:
  ~FolderTest() override { variables().clear(); }

 protected:
  [[nodiscard]] std::string in_model(const std::string& name) const { return join_path(model, name); }
  void put(const std::string& name, std::string_view bytes) const { put_file(in_model(name), bytes); }
  void remove(const std::string& name) const { std::filesystem::remove_all(in_model(name)); }
  void start_from(const std::string& fixture) const { static_cast<void>(workspace.copy(fixture)); }
  void restart_from(const std::string& fixture) const {
    std::filesystem::remove_all(model);
    start_from(fixture);
  }
  void put_llama_config() const {
    put("config.json", read_whole_file(fixture_path("healthy/sharded/model/config.json")));
  }
  void put_llama() const {
    put_llama_config();
    put("model.safetensors", safetensors_of(llama()));
  }

  // Flips a bit of an entry in a torch archive, whose header is padded with Z.
  void flip_value_in(const std::string& name, std::string_view entry) const {
    std::string bytes = read_whole_file(in_model(name));
    bytes.at(bytes.find_first_not_of('Z', bytes.find("ZZ", bytes.find(entry)))) ^= 1;
    put(name, bytes);
  }

  // Three tokens, of a kind that every target takes.
  void put_tokenizer() const {
    put("tokenizer.json",
        R"({"model": {"type": "BPE", "byte_fallback": true, "vocab": {"a": 0, "b": 1, "c": 2}, "merges": []}})");
    put("tokenizer_config.json",
        R"({"tokenizer_class": "PreTrainedTokenizerFast", "model_input_names": ["input_ids"]})");
  }

  [[nodiscard]] nlohmann::json content_of(const std::string& name) const {
    return nlohmann::json::parse(read_whole_file(in_model(name)));
  }

  // Sets members of a JSON file, which must exist.
  void set_members(const std::string& name, const std::string& members, bool merges_objects = false) const {
    nlohmann::json content = content_of(name);
    content.update(nlohmann::json::parse(members), merges_objects);
    put(name, content.dump());
  }
  void set_config(const std::string& members) const { set_members("config.json", members); }
  // Two safetensors shards and their index.
  void put_in_shards(const StateDict& tensors, const std::string& stem = "model") const {
    std::map<std::string, StateDict> shards;
    std::size_t place = 0;
    for (const auto& tensor : tensors)
      shards[fmt::format("{}-0000{}-of-00002.safetensors", stem, place++ % 2 + 1)].insert(tensor);
    for (const auto& [name, part] : shards) put(name, safetensors_of(part));
    put(stem + ".safetensors.index.json", index_of(shards));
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
      if (rule != "kept-originals" && !lacks_only_tokenizer(finding))
        words.push_back(finding.at("severity").get<std::string>() + "[" + rule + "]");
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

  void expect_only_unsafe_repair() const {
    expect_refusal({});
    expect_repair({"--unsafe-fixes"});
  }

  Workspace workspace;
  std::string model = workspace.path("model");
};

}  // namespace ckpt_doctor::testing
