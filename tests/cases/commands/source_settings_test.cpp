// The settings, tokens and template of a model against those of its --source and --base.
#include "support/likeness_test.hpp"

namespace ckpt_doctor::testing {
namespace {

class SourceSettings : public LikenessTest {
 protected:
  void expect_cure() const {
    const auto files = snapshot(model);
    const auto of_source = snapshot(source);
    expect_refusal({"--source", source});
    expect_repair({"--source", source, "--unsafe-fixes"});
    EXPECT_THAT(faults(), IsEmpty());
    EXPECT_EQ(run_tool({"undo", model}).status, 0);
    EXPECT_TRUE(snapshot(model) == files && snapshot(source) == of_source);
  }

  // As a folder, and as a GGUF file.
  void expect_fault_and_cure(const TrainedModel& changed, const std::string& words) const {
    for (const bool is_converted : {false, true}) {
      std::filesystem::remove_all(model);
      is_converted ? put_gguf(changed.converted(8)) : changed.save(model);
      expect_fault(words);
      expect_cure();
    }
  }
};

TEST_F(SourceSettings, AnotherRopeBaseIsFoundAndSet) {
  trained.config["rope_theta"] = 10'000.0;
  expect_fault_and_cure(trained, "rope_theta is 10000");
}

TEST_F(SourceSettings, ALostScalingIsFoundAndSet) {
  const TrainedModel plain = trained;
  trained.config["rope_scaling"] = {{"type", "yarn"}, {"factor", 4.0}, {"original_max_position_embeddings", 512}};
  trained.save(source);
  expect_fault_and_cure(plain, "rope_scaling is null");
  trained.config["rope_scaling"]["original_max_position_embeddings"] = 256;
  std::filesystem::remove_all(model);
  trained.save(model);
  expect_fault(R"(rope_scaling is {"original_max_position_embeddings":256})");
}

TEST_F(SourceSettings, AnotherTemplateIsFoundAndSet) {
  trained.chat_template = template_with("<|im_end|>\n");
  expect_fault_and_cure(trained, "its chat template is not the source's");
}

TEST_F(SourceSettings, ALostTemplateIsWritten) {
  trained.save(model);
  std::filesystem::remove(in_model("chat_template.jinja"));
  expect_fault("it lacks the source's chat template");
  expect_cure();
}

TEST_F(SourceSettings, AWindowIsTakenFromItsLayersAndNotFromUnderThem) {
  const auto with_layers = [&](const char* kind) {
    TrainedModel changed = trained;
    changed.config.update({{"model_type", "qwen3"},
                           {"architectures", {"Qwen3ForCausalLM"}},
                           {"use_sliding_window", true},
                           {"sliding_window", 16},
                           {"layer_types", Strings(trained.config.at("num_hidden_layers").get<std::size_t>(), kind)}});
    return changed;
  };
  for (const auto& [own, wanted] :
       {std::pair("sliding_attention", "full_attention"), std::pair("full_attention", "sliding_attention")}) {
    with_layers(wanted).save(source);
    with_layers(own).save(model);
    expect_fault("sliding_layers is");
    expect_repair({"--source", source, "--unsafe-fixes", "--select", "source-mismatch"});
    EXPECT_EQ(content_of("config.json"), with_layers(wanted).config);
  }
}

TEST_F(SourceSettings, ASettingThatAnotherOverrulesGetsNoFix) {
  trained.config.update({{"model_type", "mistral"}, {"architectures", {"MistralForCausalLM"}}, {"sliding_window", 16}});
  trained.save(source);
  trained.config["use_sliding_window"] = false;
  trained.save(model);
  expect_fault("sliding_window is null");
  expect_refusal({"--source", source, "--unsafe-fixes"});
}

TEST_F(SourceSettings, AnotherClassAndALostTokenizerAreMentioned) {
  const auto report = [&] { return check({"--source", source}).out; };
  trained.save(model);
  EXPECT_THAT(report(), Not(AnyOf(HasSubstr("whose code"), HasSubstr("lacks the source's tokenizer"))));
  for (const char* name : {"tokenizer.json", "tokenizer_config.json"}) std::filesystem::remove(in_model(name));
  EXPECT_THAT(report(), HasSubstr("lacks the source's tokenizer"));
  trained.config.update({{"model_type", "mistral"},
                         {"architectures", {"MistralForCausalLM"}},
                         {"sliding_window", nullptr},
                         {"num_key_value_heads", 4}});
  trained.save(model);
  EXPECT_THAT(faults(), IsEmpty());
  EXPECT_THAT(report(), HasSubstr("it is a mistral and the source a llama"));
}

TEST_F(SourceSettings, SpellingsAndDefaultsAreNoDifference) {
  trained.config.erase("rope_theta");
  trained.config.update({{"transformers_version", "5.27.1"},
                         {"rope_parameters", {{"rope_type", "default"}, {"rope_theta", 100'000}}},
                         {"hidden_act", "swish"},
                         {"head_dim", 16},
                         {"num_key_value_heads", 4},
                         {"use_cache", false}});
  trained.chat_template = template_with("{{ '<|im_end|>' }}{# the same prompt #}") + "\n";
  trained.save(model);
  EXPECT_THAT(faults(), IsEmpty());
  trained.config["rope_parameters"].erase("rope_theta");
  trained.save(model);
  expect_fault("rope_theta is 10000");
  expect_cure();
}

TEST_F(SourceSettings, AnOmittedSettingHasItsDefault) {
  trained.config.erase("rms_norm_eps");
  trained.save(model);
  expect_fault("rms_norm_eps is 1e-06, and 1e-05 in the source");
  expect_cure();
}

TEST_F(SourceSettings, ALostStopTokenIsFoundAndSet) {
  trained.save(model);
  put_file(source + "/generation_config.json", R"({"eos_token_id": [5, 4]})");
  expect_fault("it does not stop at <|im_start|> (4)");
  expect_cure();
}

TEST_F(SourceSettings, OtherIdsAndOtherMergesAreFound) {
  TrainedModel swapped = trained;
  std::swap(swapped.tokens[0], swapped.tokens[1]);
  TrainedModel unmerged = trained;
  unmerged.merges.clear();
  for (const auto& [changed, words] : {std::pair(&swapped, "2 tokens of the source are absent, or under another id"),
                                       {&unmerged, "its 0 merges are not the source's 1"}}) {
    changed->save(model);
    expect_fault(words);
    std::filesystem::remove_all(model);
    put_gguf(changed->converted(8));
    expect_fault(words);
    std::filesystem::remove_all(model);
  }
}

TEST_F(SourceSettings, AGgufFileThatIsNoLanguageModelIsNotCalledComparedWithTheBase) {
  const Result result = run_tool({fixture_path("healthy/gguf-only/model"), "--base", source, "--format", "json"});
  EXPECT_EQ(result.status, 0);
  EXPECT_THAT(result.json().at("checkpoints").at(0).at("checked").get<Strings>(), Not(Contains("base")));
}

TEST_F(SourceSettings, TheBaseWarnsOnlyOfWhatAFineTuneWouldHardlyChange) {
  trained.chat_template = template_with("<|im_end|>", "");
  trained.config["rope_theta"] = 1e6;
  trained.save(model);
  EXPECT_THAT(said_by("source-mismatch", with_base), IsEmpty());
  trained.config["rope_theta"] = 1e4;
  trained.save(model);
  EXPECT_THAT(outline(with_base), HasSubstr("warning[source-mismatch]"));
  std::filesystem::remove_all(model);
  put_gguf(trained.converted(4));
  EXPECT_THAT(outline(with_base), HasSubstr("warning[source-mismatch]"));
}

}  // namespace
}  // namespace ckpt_doctor::testing
