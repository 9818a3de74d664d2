// Every flag, with every command and every kind of subject, is obeyed or refused.
#include <set>

#include "cli/invocation.hpp"
#include "support/folder_test.hpp"
#include "support/lora_test.hpp"

namespace ckpt_doctor::testing {
namespace {

using FlagTable = FolderTest;

Strings words_of(std::string_view line) {
  const auto words = split(line, ' ');
  return {words.begin(), words.end()};
}

// Each flag with a value, and the commands that take it. `fix` stands for `check --fix`.
const std::map<std::string, std::string> commands_by_flag{
    {"--base x", "check fix merge"},
    {"--chat", "inspect"},
    {"--deep", "check fix"},
    {"--dry-run", "fix"},
    {"--dtype float32", "check fix merge"},
    {"--fix", "check"},
    {"--format json", "check diff explain fix inspect merge"},
    {"--ignore no-weights", "check fix merge"},
    {"--jobs 1", "check clean diff fix inspect merge"},
    {"--keep x", "check fix"},
    {"--keep-tied", "check fix"},
    {"--max-shard-size 5GB", "fix merge"},
    {"--output x", "fix merge"},
    {"--quiet", "check fix merge"},
    {"--verbose", "check fix merge"},
    {"--recursive", "clean fix undo"},
    {"--python x", "check fix"},
    {"--run", "check fix"},
    {"--run-text x", "check fix"},
    {"--select no-weights", "check fix"},
    {"--source x", "check fix"},
    {"--staged", "check fix"},
    {"--strict", "check fix"},
    {"--target vllm", "check fix merge"},
    {"--unsafe-fixes", "fix"},
    {"--upload-to x", "check fix"},
    {"--with-text --format=json", "check fix merge"},
    {"--yes", "clean"},
};

TEST_F(FlagTable, HasEveryFlagOfTheHelp) {
  std::set<std::string> listed;
  for (const auto& [flag, commands] : commands_by_flag) listed.insert(words_of(flag)[0]);
  std::set<std::string> offered;
  for (const char* command : {"check", "check --fix", "merge", "undo", "clean", "explain", "inspect", "diff", "help"}) {
    const std::string help = run_tool(words_of(std::string(command) + " --help")).out;
    EXPECT_LE(std::ranges::count(help, '\n'), 24) << command;
    for (const std::string_view line : split(help, '\n')) {
      EXPECT_LE(line.size(), 80U) << line;
      if (line.starts_with("  -")) offered.insert(words_of(line.substr(line.find("--")))[0]);
    }
  }
  EXPECT_EQ(listed, offered);
}

TEST_F(FlagTable, EachCommandRefusesTheFlagsThatItDoesNotTake) {
  const std::map<std::string, std::string> lines{
      {"check", "check a"},     {"clean", "clean a"},     {"diff", "diff a b"}, {"explain", "explain no-weights"},
      {"fix", "check a --fix"}, {"inspect", "inspect a"}, {"merge", "merge a"}, {"undo", "undo a"}};
  for (const auto& [flag, wanted] : commands_by_flag) {
    Strings taking;
    for (const auto& [command, line] : lines) {
      try {
        parse_invocation(words_of(fmt::format("{} {}", line, flag)));
        taking.push_back(command);
      } catch (const Error& error) {
        EXPECT_THAT(error.what(), HasSubstr("--"));
      }
    }
    EXPECT_EQ(join(taking, " "), wanted) << flag;
  }
}

// R: refused, with status 2 and nothing changed. +: the report or the result differs. =: the folder is already as the
// flag wants it, or the report lists as not checked what the flag is about.
TEST_F(FlagTable, EachKindOfSubjectObeysOrRefusesTheFlagsThatDependOnIt) {
  const std::vector<Strings> flags{{"--dtype", "float16"},
                                   {"--keep", "other.bin"},
                                   {"--keep-tied"},
                                   {"--base", fixture_path("healthy/one-unaligned-shard/model")},
                                   {"--deep"},
                                   {"--target", "vllm"},
                                   {"--target", "diffusers"}};
  const std::map<std::string, std::string> outcomes{
      {"distributed/dcp-3rank-tied-bf16", "+R++++R"},
      {"healthy/adapter", "RR=+++R"},
      {"healthy/flax-only", "RR=R=+R"},
      {"healthy/gguf-only", "RR=++RR"},
      {"healthy/mistral-consolidated", "RR=+++R"},
      {"healthy/pipeline", "RR=++R+"},
      {"healthy/sharded", "RR=+++R"},
      {"healthy/tied-without-flag", "RR++++R"},
      {"pickle/sharded", "RR=+++R"},
  };
  for (const auto& [fixture, wanted] : outcomes) {
    const auto fix_with = [&, &name = fixture](const Strings& more) {
      restart_from(name);
      Strings arguments{model, "--fix"};
      arguments.insert(arguments.end(), more.begin(), more.end());
      const Result result = run_tool(arguments);
      return std::pair(result, snapshot(model));
    };
    const auto [plain, plain_files] = fix_with({});
    std::string found;
    for (const Strings& flag : flags) {
      const auto [result, files] = fix_with(flag);
      if (result.status == could_not_work) {
        EXPECT_THAT(result.err, HasSubstr(flag[0]));
        EXPECT_TRUE(files == snapshot(fixture_path(fixture + "/model"))) << fixture << " " << flag[0];
      }
      found += result.status == could_not_work ? 'R' : result.out != plain.out || files != plain_files ? '+' : '=';
    }
    EXPECT_EQ(found, wanted) << fixture;
  }
}

TEST_F(FlagTable, AmongManyCheckpointsAFlagMayBeMeantForSome) {
  const std::string plain = workspace.copy("healthy/sharded", "model/final");
  EXPECT_THAT(outline({"--dtype", "float32"}), HasSubstr("--dtype applies to none"));
  const std::string ranks = workspace.copy("distributed/dcp-3rank-tied-bf16", "model/step-1");
  const Result result = run_tool({model, "--fix", "--recursive", "--dtype", "float32"});
  EXPECT_EQ(result.status, 0);
  EXPECT_THAT(result.out, HasSubstr("--dtype does not apply to " + plain));
  EXPECT_EQ(run_tool({ranks, "--fix", "--dtype", "float32"}).status, 0) << "it has that dtype now";
}

TEST_F(FlagTable, ATiedHeadOfAnUnknownClassCannotBeAdded) {
  put("model.safetensors", safetensors_of(without("lm_head", llama())));
  put("config.json", R"({"model_type": "toy", "architectures": ["Toy"], "tie_word_embeddings": true,
                         "auto_map": {"AutoModelForCausalLM": "owner/name--toy.Toy"}})");
  EXPECT_THAT(outline({"--fix", "--keep-tied"}), HasSubstr("--keep-tied does not apply"));
}

TEST_F(FlagTable, AModelThatIsPartlyInFloat32DoesNotHaveTheDtype) {
  StateDict tensors = llama();
  tensors.at("lm_head.weight") = cast_to(DType::f32, tensors.at("lm_head.weight"));
  put_llama_config();
  put("model.safetensors", safetensors_of(tensors));
  EXPECT_THAT(outline({"--fix", "--dtype", "bfloat16"}), HasSubstr("--dtype does not apply"));
}

TEST_F(FlagTable, AFlagIsRefusedBeforeAnyCheckpointIsChanged) {
  const std::string pickled = workspace.copy("pickle/sharded", "model/a");
  const std::string ranks = workspace.copy("distributed/dcp-3rank-tied-bf16", "model/b");
  const auto before = snapshot(model);
  EXPECT_EQ(run_tool({ranks, pickled, "--fix", "--dtype", "float16"}).status, 2);
  EXPECT_EQ(run_tool({model, "--fix", "--recursive", "--keep", "other.bin"}).status, 2);
  EXPECT_TRUE(snapshot(model) == before);
}

TEST_F(FlagTable, ADryRunPlansNoRepairThatWouldBeRefused) {
  start_from("pickle/sharded");
  const Result result = run_tool({model, "--fix", "--dry-run", "--recursive", "--keep", "other.bin"});
  EXPECT_EQ(result.status, 2);
  EXPECT_EQ(result.out, "");
  EXPECT_THAT(result.err, HasSubstr("applies to none"));
}

TEST_F(FlagTable, ARepairThatWaitedSeesWhatAnEarlierOneChanged) {
  for (const char* name : {"a.pt", "b.pt"}) put(name, torch_file_of(llama()));
  const Result result = run_tool({in_model("a.pt"), in_model("b.pt"), "--fix", "--unsafe-fixes", "--keep-tied"});
  EXPECT_EQ(result.status, 0) << result.out << result.err;
  for (const char* name : {"a.safetensors", "b.safetensors"}) EXPECT_TRUE(status_of(in_model(name)).exists()) << name;
}

}  // namespace
}  // namespace ckpt_doctor::testing
