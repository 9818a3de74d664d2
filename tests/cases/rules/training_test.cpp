#include "support/folder_test.hpp"

namespace ckpt_doctor::testing {
namespace {

class TrainingRun : public FolderTest {
 protected:
  void put_run(const Strings& files, const StateDict& tensors = llama()) const {
    put_llama_config();
    put("model.safetensors", safetensors_of(tensors));
    for (const std::string& name : files)
      put(name, name.ends_with(".json") ? "{\n}\n" : TorchSave().archive(py::fields({})));
  }

  // What the warnings say of a folder with these files beside the model.
  std::string complaints(const Strings& files) {
    model = workspace.path(std::to_string(++folders_));
    put_run(files);
    Strings messages;
    const nlohmann::json report = check().json();
    for (const nlohmann::json& finding : report.at("findings")) {
      if (finding.at("severity") != "note") messages.push_back(finding.at("message"));
    }
    return join(messages, "; ");
  }

  void put_log(const std::string& last_entry) const {
    put("trainer_state.json",
        "{\n \"log_history\": [\n  {\"loss\": NaN},\n  {" + last_entry + "},\n  {\"eval_loss\": NaN}\n ]\n}");
  }

  static StateDict diverged() {
    StateDict tensors = llama();
    for (auto& [name, array] : tensors) array.bytes.assign(array.bytes.size(), '\xFF');
    return tensors;
  }

 private:
  int folders_ = 0;
};

TEST_F(TrainingRun, TrainerNeedsAllOfItsFilesOrNone) {
  EXPECT_EQ(complaints({"trainer_state.json", "optimizer.pt", "scheduler.pt", "rng_state.pth"}), "");
  EXPECT_THAT(run_tool({model, "-v"}).out, HasSubstr("tensor shapes and training state."));
  EXPECT_EQ(complaints({"trainer_state.json", "training_args.bin"}), "");
  EXPECT_EQ(complaints({"optimizer.pt", "scheduler.pt", "rng_state.pth"}),
            "trainer_state.json is absent, so resuming raises");
  EXPECT_THAT(complaints({"trainer_state.json", "optimizer.pt", "rng_state.pth"}),
              HasSubstr("scheduler.pt is absent, so a resumed run silently restarts the optimizer"));
  EXPECT_THAT(complaints({"trainer_state.json", "scheduler.pt", "rng_state.pth", "global_step4/notes.json"}),
              HasSubstr("`latest` is absent or empty"));
  EXPECT_THAT(complaints({"trainer_state.json", "optimizer.pt", "scheduler.pt"}), HasSubstr("rng_state.pth is absent"));
  EXPECT_THAT(complaints({"trainer_state.json", "optimizer.bin", "scheduler.pt", "rng_state_0.pth", "rng_state_2.pth"}),
              HasSubstr("rng_state_1.pth is absent"));
}

TEST_F(TrainingRun, AccelerateHasFilesOfItsOwnAndOtherLoopsAreUnchecked) {
  EXPECT_EQ(complaints({"optimizer.bin", "random_states_0.pkl"}), "");
  EXPECT_EQ(complaints({"scheduler.bin", "random_states_0.pkl"}), "optimizer.bin is absent, so load_state raises");
  EXPECT_THAT(complaints({"optimizer.bin", "scheduler.bin"}), HasSubstr("random_states_0.pkl is absent"));
  EXPECT_EQ(complaints({"optimizer.pt"}), "");
  EXPECT_THAT(run_tool({model}).out, HasSubstr("training state (it was not saved by"));
}

TEST_F(TrainingRun, AnEmptyOrCutFileMakesResumingRaise) {
  put_run({"trainer_state.json", "optimizer.pt", "scheduler.pt", "rng_state.pth"});
  for (const char* text : {"", "{\n  \"log_history\": [\n    {\n    }"}) {
    put("trainer_state.json", text);
    EXPECT_THAT(run_tool({model}).out, HasSubstr("trainer_state.json is empty or cut short"));
  }
  put("optimizer.pt", "");
  EXPECT_THAT(run_tool({model}).out, HasSubstr("but resuming raises"));
}

TEST_F(TrainingRun, OnlyTheLastLoggedLossIsEvidence) {
  put_run({});
  for (const char* entry : {R"("loss": 2.5, "grad_norm": NaN)", R"("loss": 0.0, "grad_norm": 0.1)"}) {
    put_log(entry);
    EXPECT_EQ(outline(), "healthy") << entry;
  }
  for (const char* entry : {R"("loss": NaN, "step": 7)", R"("grad_norm": NaN, "loss": 0.0, "step": 7)"}) {
    put_log(entry);
    EXPECT_EQ(outline(), "healthy warning[non-finite-values]") << entry;
    EXPECT_THAT(run_tool({model}).out, HasSubstr("at step 7"));
  }
}

TEST_F(TrainingRun, OnlyASiblingThatPassesTheSampleIsRecommended) {
  for (const int step : {1, 2, 3, 4}) {
    model = workspace.path(fmt::format("run/checkpoint-{}", step));
    put_run({}, step > 2 ? diverged() : llama());
    if (step == 2) put_log(R"("loss": NaN)");
  }
  EXPECT_EQ(outline(), "damaged error[non-finite-values]");
  EXPECT_THAT(run_tool({model}).out, HasSubstr("run/checkpoint-1"));
}

TEST_F(TrainingRun, ASampleDoesNotStopARepair) {
  put_llama_config();
  put("pytorch_model.bin", torch_file_of(diverged()));
  EXPECT_EQ(check({"--fix"}).status, 1);
  EXPECT_EQ(load_saved(model), diverged());
}

TEST_F(TrainingRun, TheMarkerOfAnIncompleteSaveIsAWarning) {
  const std::string marker = "checkpoint-is-incomplete.txt";
  EXPECT_EQ(complaints({marker}), "Trainer's save on SIGTERM did not finish, so resuming raises");
  EXPECT_EQ(run_tool({model, "--fix", "--output", workspace.path("out")}).status, 0);
  EXPECT_THAT(list_folder(workspace.path("out")), Not(Contains(marker)));
  EXPECT_THAT(complaints({marker, "trainer_state.json", "optimizer.pt", "scheduler.pt", "rng_state.pth"}),
              HasSubstr("did not finish, so resuming may fail"));
}

TEST_F(TrainingRun, ASaveThatWroteOnlyItsMarkerIsNotOverlooked) {
  put_file(workspace.path("run/checkpoint-2/checkpoint-is-incomplete.txt"), "");
  model = workspace.path("run/checkpoint-1");
  put_run({});
  const Result result = run_tool({workspace.path("run"), "--strict"});
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.out, HasSubstr("did not finish"));
}

}  // namespace
}  // namespace ckpt_doctor::testing
