// check --run, with a shell script in place of Python. tests/reference/behaviour runs the real probe.
#include <csignal>

#include "base/limits.hpp"
#include "support/chat_test.hpp"

namespace ckpt_doctor::testing {
namespace {

// What the probe measures of SmolLM2-135M-Instruct, with the token ids of the fixture.
constexpr std::string_view sound_measurements = R"({
  "library": "transformers", "version": "4.57.6", "kind": "causal", "class_name": "LlamaForCausalLM",
  "has_attention": true, "parameters": 106202880, "letters_per_token": 4.2, "vocabulary": 49152, "distance": 2000,
  "layers": [{"name": "model.layers.0", "unevenness": 63.8}, {"name": "model.layers.1", "unevenness": 26.2}],
  "losses": {"prose": 1.84, "unseen": 2.12, "copy": 0.17, "far_copy": 0.005},
  "alternatives": [{"key": "hidden_act", "value": "gelu", "losses": {"prose": 2.28, "unseen": 2.76}}],
  "chat": {"stops": [{"id": 4, "text": "<|im_end|>", "chance": 0.99}],
           "turn_end": {"id": 4, "text": "<|im_end|>", "chance": 0.99},
           "favourite": {"id": 3, "text": "<|im_start|>", "chance": 0.0001}}})";

constexpr std::string_view senseless = R"({"losses": {"prose": 12.7, "unseen": 13.3, "copy": 13.8, "far_copy": 13.4}})";

class RunTest : public ChatTest {
 protected:
  // The script has the libraries, and runs `body` for a request, whose path is $2.
  std::string python_that(const std::string& body) {
    std::string path = workspace.path(fmt::format("python {}", ++count_));
    put_file(path, fmt::format("#!/bin/sh\n[ -n \"$2\" ] || {{ echo '{{\"result\": {{}}}}'; exit; }}\n"
                               "cp \"$2\" '{}'\n{}\n",
                               workspace.path("request.json"), body));
    std::filesystem::permissions(path, std::filesystem::perms::owner_all);
    return path;
  }

  // Each change is a JSON merge patch.
  std::string python_measuring(std::initializer_list<std::string_view> changes = {}) {
    nlohmann::json result = nlohmann::json::parse(sound_measurements);
    for (const std::string_view change : changes) result.merge_patch(nlohmann::json::parse(change));
    return python_that(fmt::format("cat <<'END'\nWelcome\n{}\nEND", nlohmann::json{{"result", result}}.dump()));
  }

  Strings run_flags(std::initializer_list<std::string_view> changes = {}, Strings more = {}) {
    more.insert(more.end(), {"--run", "--python", python_measuring(changes)});
    return more;
  }

  [[nodiscard]] nlohmann::json request() const {
    return nlohmann::json::parse(read_whole_file(workspace.path("request.json")));
  }
  [[nodiscard]] bool was_started() const { return status_of(workspace.path("request.json")).exists(); }

  [[nodiscard]] std::string behaviour(const Strings& flags) const { return check(flags).coverage_of("behaviour"); }

 private:
  int count_ = 0;
};

TEST_F(RunTest, TellsWhetherTheConverterKnowsThePreTokenizer) {
  EXPECT_EQ(outline({"--target", "llama.cpp"}), "healthy");
  EXPECT_EQ(outline(run_flags({R"({"test_ids": [1, 2, 3]})"}, {"--target", "llama.cpp"})),
            "damaged error[unsupported-by-target]");
  EXPECT_TRUE(request().contains("test_text"));
}

TEST_F(RunTest, OnlyARunChecksTheBehaviour) {
  EXPECT_THAT(behaviour({"--deep"}), HasSubstr("--run"));
  EXPECT_EQ(behaviour(run_flags()), "checked");
  EXPECT_EQ(outline(run_flags()), "healthy");
  EXPECT_THAT(text(run_flags()),
              HasSubstr("Ran under transformers 4.57.6: its loss is 1.84 on plain text, 0.17 on a copy"));
  EXPECT_EQ(request().at("model"), resolved_path(model));
  EXPECT_THAT(behaviour(run_flags({}, {"--ignore", "garbled-output"})), HasSubstr("turned off"));
}

TEST_F(RunTest, EveryFormatSaysWhetherTheModelRan) {
  for (const char* format : {"sarif", "github"}) {
    EXPECT_THAT(text(run_flags({}, {"--format", format})), HasSubstr("behaviour was checked"));
    EXPECT_THAT(text(run_flags({R"({"losses": null, "obstacles": ["it needs code"]})"}, {"--format", format})),
                HasSubstr("behaviour was not checked (not run: it needs code)"));
  }
}

TEST_F(RunTest, TheFiguresOfDamagedModelsAreErrors) {
  const std::map<std::string_view, std::string> faults{
      {senseless, "cannot predict plain text\n  transformers 4.57.6: its loss is 12.70"},
      {R"({"losses": {"prose": 9.2, "unseen": 10.4, "copy": 0.6}})", "though it can copy it"},
      {R"({"losses": {"prose": 3.44, "unseen": 3.37, "copy": 4.09}})", "cannot copy text that it has just read"},
      {R"({"losses": null, "not_finite": "model.layers.7"})", "NaN or infinity, first in model.layers.7"},
      {R"({"layers": [{"name": "h.0", "unevenness": 60}, {"name": "h.1", "unevenness": 1.1}]})",
       "h.1 is still as initialised"},
      {R"({"losses": {"prose": 2.28}, "alternatives": [{"key": "hidden_act", "value": "silu", "losses": {"prose": 1.84}}]})",
       "With hidden_act at silu"},
      {R"({"kind": "masked", "alternatives": [{"key": "layers", "value": "numeric order", "losses": {"prose": 0.82}}]})",
       "layers are in the wrong order"},
      {R"({"losses": {"prose": 1.92, "far_copy": 2.78}, "alternatives": [{"key": "rope_theta", "value": "100000",
           "losses": {"prose": 1.84, "copy": 0.17, "far_copy": 0.01}}]})",
       "With rope_theta at 100000"},
      {R"({"kind": "masked", "losses": {"prose": 8.9, "unseen": null, "copy": null, "far_copy": null}, "alternatives": []})",
       "A guess gets 10.80"}};
  for (const auto& [figures, words] : faults) {
    const Strings flags = run_flags({R"({"alternatives": []})", figures});
    EXPECT_EQ(outline(flags), "damaged error[garbled-output]") << figures;
    EXPECT_THAT(text(flags), HasSubstr(words));
  }
}

TEST_F(RunTest, WhereASoundModelLooksTheSameThereIsNoError) {
  constexpr std::string_view no_better = R"({"alternatives": []})";
  constexpr std::string_view untrained = R"({"layers": [{"name": "h.0", "unevenness": 1.1}]})";
  const auto outline_of = [&](std::initializer_list<std::string_view> changes) { return outline(run_flags(changes)); };
  EXPECT_EQ(outline_of({no_better, senseless, untrained, R"({"has_initial_norms": true})"}),
            "damaged error[garbled-output]");
  EXPECT_EQ(outline_of({no_better, senseless, untrained}), "healthy warning[garbled-output]");
  EXPECT_EQ(outline_of({no_better, senseless, untrained, R"({"parameters": 9000})"}), "healthy note[garbled-output]");
  EXPECT_EQ(outline_of({no_better, untrained, R"({"losses": {"prose": 7, "unseen": 7, "copy": 7}})"}),
            "healthy note[garbled-output]");
  EXPECT_EQ(outline_of({no_better, senseless, R"({"has_own_code": true})"}), "healthy warning[garbled-output]");
  EXPECT_EQ(outline_of({R"({"has_attention": false, "losses": {"copy": 2}})"}), "healthy note[garbled-output]");
  constexpr std::string_view poor =
      R"({"losses": {"prose": 7.7, "unseen": 8.8, "copy": 7.6, "entropy": 1, "misranked": 0.04}})";
  EXPECT_EQ(outline_of({no_better, poor}), "healthy note[garbled-output]");
  EXPECT_EQ(outline_of({no_better, poor, R"({"losses": {"entropy": 4.3}})"}), "damaged error[garbled-output]");
  EXPECT_EQ(outline_of({no_better, poor, R"({"losses": {"misranked": 0.45}})"}), "damaged error[garbled-output]");
  // A larger base that copies farther, and makes the prose worse.
  EXPECT_EQ(outline_of({R"({"distance": 512, "losses": {"far_copy": 2.5}, "alternatives": [{"key": "rope_theta",
                "value": "100000", "losses": {"prose": 1.95, "copy": 0.3, "far_copy": 0.3}}]})"}),
            "healthy note[garbled-output]");
  EXPECT_THAT(behaviour(run_flags({no_better, senseless, R"({"letters_per_token": 1.2})"})),
              HasSubstr("not made for English"));
}

TEST_F(RunTest, TheUsersTextIsPassedOnAndJudged) {
  const std::string file = workspace.path("text.txt");
  put_file(file,
           "\xEF\xBB\xBF"
           "Guten \"Tag\"\n");
  EXPECT_EQ(outline(run_flags({senseless, R"({"letters_per_token": 1.2, "alternatives": []})"}, {"--run-text", file})),
            "damaged error[garbled-output]");
  EXPECT_EQ(request().at("text"), "Guten \"Tag\"");
  put_file(file, "a\xFF");
  EXPECT_THAT(outline(run_flags({}, {"--run-text", file})), HasSubstr("no text in UTF-8"));
  EXPECT_THAT(outline(run_flags({}, {"--run-text", file + "x"})), HasSubstr("No such file"));
}

TEST_F(RunTest, ALoadFailureHasTheLibrarysWordsAndTheKnownCause) {
  const Strings flags = run_flags(
      {R"({"losses": null, "failures": [{"part": "model", "words": "Missing key(s) in state_dict\u001b"}]})"});
  EXPECT_EQ(outline(flags), "damaged error[load-failure]");
  EXPECT_THAT(text(flags), AllOf(HasSubstr("transformers 4.57.6: Missing key(s) in state_dict"),
                                 HasSubstr("explain missing-tensor"), Not(HasSubstr("\x1b"))));
  EXPECT_THAT(behaviour(flags), HasSubstr("cannot load the model"));
  EXPECT_EQ(outline(run_flags({R"({"missing": ["model.gate.weight"]})"})), "damaged error[load-failure]");
  EXPECT_EQ(outline(run_flags({R"({"unexpected": ["model.gate.weight"]})"})), "healthy warning[load-failure]");
  EXPECT_EQ(outline(run_flags({R"({"unexpected": ["bert.pooler.dense.weight"]})"})), "healthy");
}

TEST_F(RunTest, AFaultThatTheFilesShowIsReportedOnce) {
  put("chat_template.jinja", "{% for turn in messages %}");
  const Strings flags = run_flags({R"({"chat": null, "failures": [{"part": "template", "words": "No endfor"}]})"});
  EXPECT_EQ(outline(flags), "damaged error[chat-template]");
  EXPECT_THAT(text(flags), HasSubstr("transformers 4.57.6: No endfor"));

  model = workspace.copy("text/chat-model-saved-by-4", "other");
  put("model.safetensors", safetensors_of(without("0.mlp.up_proj", load_saved(model))));
  EXPECT_EQ(outline(run_flags({senseless, R"({"missing": ["model.layers.0.mlp.up_proj.weight"]})"})),
            "damaged error[missing-tensor]");
}

TEST_F(RunTest, EachPythonIsTriedAndTheyShareAFinding) {
  const std::string newer = python_measuring({senseless, R"({"version": "5.27.1"})"});
  const std::string differing = text(run_flags({}, {"--python", newer}));
  EXPECT_THAT(differing,
              AllOf(HasSubstr("  transformers 5.27.1: its loss is 12.70"), HasSubstr("Ran under transformers 4.57.6")));
  EXPECT_EQ(outline(run_flags({senseless}, {"--python", newer})), "damaged error[garbled-output]");
}

class StopRunTest : public RunTest {
 protected:
  // The settings and the tokenizer agree on the base model's EOS, so the files alone show no fault.
  void SetUp() override {
    RunTest::SetUp();
    patch("generation_config.json", R"({"eos_token_id": 2})");
    for (const char* name : {"tokenizer_config.json", "special_tokens_map.json"})
      patch(name, R"({"eos_token": "</s>"})");
  }

  static constexpr std::string_view other_stop =
      R"({"chat": {"stops": [{"id": 2, "text": "</s>", "chance": 0.0001}]}})";
  static constexpr std::string_view wish =
      R"({"chat": {"favourite": {"id": 4, "text": "<|im_end|>", "chance": 0.99}}})";
};

TEST_F(StopRunTest, TheTokenThatTheModelWantsIsAdded) {
  EXPECT_EQ(outline(), "healthy note[stop-token]");
  EXPECT_EQ(outline(run_flags({other_stop, wish})), "repairable error[stop-token]");
  EXPECT_THAT(text(run_flags({other_stop, wish})), HasSubstr("--fix --run --python '"));
  const auto before = snapshot(model);
  expect_repair(run_flags({other_stop, wish}));
  EXPECT_EQ(content_of("generation_config.json").at("eos_token_id").dump(), "[2,4]");
  EXPECT_EQ(run_tool({"undo", model}).status, 0);
  EXPECT_TRUE(snapshot(model) == before);
}

TEST_F(StopRunTest, TheChanceFromBeforeTheFixIsNotShown) {
  EXPECT_THAT(text(run_flags({other_stop, wish})), HasSubstr("chance of stopping"));
  EXPECT_THAT(text(run_flags({other_stop, wish}, {"--fix"})),
              AllOf(HasSubstr("Ran under"), Not(HasSubstr("chance of stopping"))));
}

TEST_F(StopRunTest, WithAnOutputOnlyTheCopyIsRunAndFixed) {
  const auto before = snapshot(model);
  const std::string copy = workspace.path("copy");
  expect_repair(run_flags({other_stop, wish}, {"--output", copy}));
  EXPECT_EQ(request().at("model"), resolved_path(copy));
  EXPECT_TRUE(snapshot(model) == before);
  model = copy;
  EXPECT_EQ(content_of("generation_config.json").at("eos_token_id").dump(), "[2,4]");
}

TEST_F(StopRunTest, ATokenThatTheTemplateDoesNotPrintIsAGuess) {
  expect_refusal(run_flags({other_stop, R"({"chat": {"favourite": {"chance": 0.9}}})"}));
}

TEST_F(StopRunTest, ABaseModelIsNoFaultyChatModel) {
  EXPECT_EQ(outline(run_flags({other_stop, R"({"chat": {"turn_end": {"chance": 0}}})"})), "healthy note[stop-token]");
  const Strings flags =
      run_flags({R"({"chat": {"stops": [{"id": 4, "text": "<|im_end|>", "chance": 0}], "turn_end": {"chance": 0}}})"});
  EXPECT_THAT(text(flags),
              HasSubstr("warning[stop-token]: the model never learned to end its turn with <|im_end|> (4)"));
}

TEST_F(RunTest, WithAFixTheResultIsRun) {
  model = workspace.copy("pickle/sharded", "pickled");
  EXPECT_EQ(behaviour(run_flags()), "checked");
  EXPECT_EQ(request().at("has_pickles"), true);
  expect_repair(run_flags());
  EXPECT_EQ(request().at("has_pickles"), false);
}

TEST_F(RunTest, AnAdapterIsRunOnItsBase) {
  const std::string base = fixture_path("healthy/sharded/model");
  model = workspace.copy("healthy/adapter", "adapter");
  EXPECT_THAT(behaviour(run_flags()), HasSubstr("--base"));
  EXPECT_EQ(behaviour(run_flags({}, {"--base", base})), "checked");
  EXPECT_EQ(request().at("model"), resolved_path(base));
  EXPECT_EQ(request().at("adapter"), resolved_path(model));
}

TEST_F(RunTest, UnfitFilesNeverReachALibrary) {
  remove("model.safetensors");
  put("pytorch_model.bin", "cos\nsystem\n(S'true'\ntR.");
  EXPECT_THAT(behaviour(run_flags()), HasSubstr("skipped"));
  EXPECT_THAT(behaviour(run_flags({}, {"--ignore", "unsafe-pickle"})), HasSubstr("skipped"));
  model = workspace.copy("healthy/gguf-only", "gguf");
  EXPECT_THAT(behaviour(run_flags()), HasSubstr("GGUF"));
  EXPECT_FALSE(was_started());
}

TEST_F(RunTest, AProbeThatFailsIsNeitherDamageNorAPass) {
  const auto printing = [](std::string_view result) { return fmt::format("echo '{{\"result\": {}}}'", result); };
  const std::map<std::string, std::string> endings{
      {"kill -KILL $$", "killed"},
      {"kill -SEGV $$", "signal 11"},
      {"echo 'OSError: libtorch.so' >&2; exit 1", "OSError: libtorch.so"},
      {"echo '{\"result\": {\"losses'", "no result"},
      {printing(R"({"is_out_of_memory": true})"), "out of memory"},
      {printing("{}"), "measured nothing"},
      {printing("7"), "no object"},
      {printing(R"({"losses": {"prose": "low"}})"), "not as expected"},
      {printing(R"({"losses": {"prose": 1}})"), "vocabulary"},
      {printing(R"({"missing": {"a": 1}})"), "not as expected"},
      {printing(R"({"failures": [{"part": "soul"}]})"), "unknown part"},
      {printing(R"({"chat": {"stops": [{"id": -1, "chance": 1}]}})"), "without an id"},
      {printing(std::string(200, '[') + std::string(200, ']')), limits::json_depth.complaint()},
      {printing(nlohmann::json{{"missing", Strings(10'001, "a")}}.dump()), limits::probe_items.complaint()},
      {printing(nlohmann::json{{"kind", std::string(5000, 'a')}}.dump()), limits::probe_string.complaint()},
      {"exec cat /dev/zero", limits::probe_line.complaint()},
      {"exec yes " + std::string(60'000, 'y'), limits::probe_output.complaint()}};
  for (const auto& [body, why] : endings) {
    const Strings flags{"--run", "--python", python_that(body)};
    const Result result = check(flags);
    EXPECT_EQ(result.status, could_not_work) << why;
    EXPECT_THAT(result.rules(), IsEmpty()) << why;
    EXPECT_THAT(behaviour(flags), HasSubstr(why));
  }
}

TEST_F(RunTest, AnInterruptEndsTheProbeAndRemovesItsFiles) {
  const std::string notes = workspace.path("notes");
  const std::string body = fmt::format("echo \"$$ $2\" >'{}'; kill -TERM $PPID; exec cat", notes);
  EXPECT_EQ(behaviour({"--run", "--python", python_that(body)}), "the run was interrupted");
  const std::string noted = read_whole_file(notes);
  const auto words = split(trim(noted), ' ');
  EXPECT_EQ(::kill(static_cast<pid_t>(parse_number(words.at(0)).value()), 0), -1);
  EXPECT_FALSE(status_of(parent_of(words.at(1))).exists());
}

TEST_F(RunTest, PythonImportsNothingFromTheFolderOrTheWorkingDirectory) {
  variables()["PYTHONPATH"] = fmt::format(":.:lib:{0}:{0}/code:{1}:/opt/packages", model, resolved_path("."));
  EXPECT_THAT(behaviour({"--run", "--python", python_that("echo \"[$PYTHONPATH]\" >&2")}),
              HasSubstr("[/opt/packages]"));
  put(".ckpt-doctor.toml", "python = \"./python\"\n");
  EXPECT_THAT(outline(run_flags()), HasSubstr("unknown key 'python'"));
}

TEST_F(RunTest, WithoutTheLibrariesNothingIsRepaired) {
  model = workspace.copy("pickle/sharded", "pickled");
  const auto before = snapshot(model);
  const std::string bare = workspace.path("bare");
  put_file(bare, "#!/bin/sh\necho '{\"result\": {\"lacks\": [\"torch\"]}}'\n");
  std::filesystem::permissions(bare, std::filesystem::perms::owner_all);
  EXPECT_THAT(outline({"--fix", "--run", "--python", bare}), HasSubstr("-m pip install torch"));
  EXPECT_THAT(outline({"--fix", "--run", "--python", bare + "x"}), HasSubstr("No such file"));
  EXPECT_TRUE(snapshot(model) == before);
}

TEST_F(RunTest, FlagsThatCannotBeObeyedAreRefused) {
  EXPECT_THAT(outline({"--python", "python3"}), HasSubstr("goes with --run"));
  EXPECT_THAT(outline({"--run-text", "a"}), HasSubstr("goes with --run"));
  EXPECT_THAT(outline(run_flags({}, {"--fix", "--dry-run"})), HasSubstr("--dry-run"));
  EXPECT_THAT(outline(run_flags({}, {"--staged"})), HasSubstr("--staged"));
  EXPECT_THAT(run_tool({"hf://owner/name", "--run"}).err, HasSubstr("--run needs the files"));
}

}  // namespace
}  // namespace ckpt_doctor::testing
