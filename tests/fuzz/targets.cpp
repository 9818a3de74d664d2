#include "fuzz/targets.hpp"

#include <array>
#include <filesystem>

#include "formats/torch/zip.hpp"
#include "fuzz/archive.hpp"
#include "fuzz/recipe.hpp"
#include "support/gguf_file.hpp"
#include "support/workspace.hpp"
#include "write/journal.hpp"

namespace ckpt_doctor::fuzz {
namespace {

using Patterns = std::initializer_list<std::string_view>;

// The fixtures' input files that match a pattern, relative to fixtures/.
Strings fixture_files(Patterns patterns) {
  const std::string root = testing::fixture_path("");
  Strings names;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(root)) {
    const std::string name = entry.path().lexically_relative(root).string();
    const auto matches = [&](std::string_view pattern) { return matches_glob(pattern, name); };
    if (entry.is_regular_file() && matches("*/*/model/*") && std::ranges::any_of(patterns, matches))
      names.push_back(name);
  }
  std::sort(names.begin(), names.end());
  return names;
}

Strings contents_of(Patterns patterns) {
  Strings seeds;
  for (const std::string& name : fixture_files(patterns)) seeds.push_back(read_whole_file(testing::fixture_path(name)));
  return seeds;
}

// Empty for a file that is no archive.
std::string pickle_inside(const std::string& name) {
  const std::string path = testing::fixture_path(name);
  if (name.ends_with(".distcp") || !read_whole_file(path).starts_with(zip::entry_signature)) return "";
  const std::vector<ZipEntry> records = records_of(path);
  return records.empty() ? "" : records[0].bytes;
}

Strings pickle_seeds() {
  Strings seeds = contents_of({"distributed/*.metadata"});
  for (const std::string& name : fixture_files({"*.bin"})) seeds.push_back(pickle_inside(name));
  return seeds;
}

Strings headed_seeds(Patterns patterns) {
  constexpr std::string_view separator = "/model/";
  Strings seeds;
  for (const std::string& name : fixture_files(patterns)) {
    std::string seed = std::string(name).replace(name.find(separator), separator.size(), " ");
    const std::string pickle = pickle_inside(name);
    seed += pickle.empty() ? "\n" + read_whole_file(testing::fixture_path(name)) : " data.pkl\n" + pickle;
    seeds.push_back(std::move(seed));
  }
  return seeds;
}

Strings distributed_seeds() {
  return headed_seeds({"distributed/*.metadata", "distributed/*_00_model_states.pt", "distributed/*rank_0_*.pt",
                       "distributed/*/latest", "distributed/*/shard-*", "distributed/*/__0_0.distcp",
                       "trainers/*.metadata", "trainers/*rank_0*.pt", "trainers/*rank_1.pt",
                       "trainers/*_0?_model_states.pt", "trainers/*/model_optim_rng.pt", "trainers/*/common.pt",
                       "trainers/*/__0_0.distcp", "trainers/*.pth", "trainers/*norm.weight/fp32.pt", "trainers/*.json",
                       "trainers/*/latest*"});
}

Strings repair_seeds() {
  return headed_seeds({"*/config.json", "*/adapter_config.json", "*index.json", "*/tokenizer.json", "*/modules.json",
                       "*model.safetensors", "*-00001-of-*", "*/pytorch_model.bin", "*.metadata"});
}

Strings safetensors_seeds() {
  return contents_of({"files/*.safetensors", "pickle/*.safetensors", "healthy/*.safetensors"});
}

Strings zip_seeds() { return contents_of({"pickle/*.bin"}); }
Strings torch_seeds() { return contents_of({"pickle/*.bin", "files/*.bin", "tensors/*.bin"}); }
Strings json_seeds() { return contents_of({"*.json"}); }
Strings template_seeds() {
  Strings seeds = contents_of({"text/template-*.jinja"});
  seeds.emplace_back(
      R"({% macro m(a, b=1.5) %}{% raw %}{{{% endraw %}{{ {'\u00e9': a[::-1] | trim} if b is not none }}{% endmacro %})");
  return seeds;
}

Strings vocabulary_seeds() {
  Strings seeds = contents_of({"text/flag*/tokenizer.json"});
  seeds.insert(seeds.end(), {"a\nb\na b\n", "\n\x08\n\x01z\x15zzzz", R"({"model": {"vocab": [["a", -1.5]]}})"});
  return seeds;
}

Strings log_seeds() {
  return {
      "Traceback (most recent call last):\n  File \"transformers/a.py\"\nOSError: No such file or directory: "
      "'./a/model-00001-of-00002.bin'",
      "size mismatch for a.lora_A: copying a param with shape torch.Size([8, 4]) from checkpoint, the shape in current "
      "model is torch.Size([2, 4])"};
}

Strings card_seeds() { return {"---\nbase_model: &a [b, {c: d}]\nwidget: *a\ntext: |\n  e\n---\n"}; }

Strings hub_seeds() {
  return {"hf://models/a/b@refs/pr/1/c/d", "https://huggingface.co/a/b/tree/v%2F1/c%20d?e", R"(<?a>; rel="next", <b>)",
          R"([{"type": "file", "path": "a/b", "size": 1, "lfs": {"oid": "0"}}, {"type": "directory", "path": "a"}])"};
}

Strings text_seeds() {
  return headed_seeds({"text/*/tokenizer_config.json", "text/*/generation_config.json", "text/*-by-*/config.json",
                       "text/class-*/tokenizer.json", "text/flag*/tokenizer.json",
                       "text/stale-*/special_tokens_map.json", "text/template-*.jinja", "text/*.py", "text/*.md"});
}

Strings family_seeds() {
  return headed_seeds({"quantized/*config.json", "families/*config.json", "families/*/model_index.json",
                       "families/*/modules.json", "training/*/trainer_state.json", "model/unknown-*/config.json"});
}

Strings source_seeds() {
  return headed_seeds({"quantized/nf4/*", "quantized/fp4-in-bfloat16/*", "quantized/int8/*", "quantized/gptq/*",
                       "quantized/awq/*", "quantized/fp8/*", "quantized/compressed-*", "quantized/?vfp4/*",
                       "quantized/m*", "text/chat-model-saved-by-*"});
}
Strings merge_seeds() {
  return headed_seeds({"healthy/*/adapter_*", "adapter/type-absent/*", "adapter/unmerged-save/*"});
}

Strings gguf_seeds() {
  testing::GgufFile lora{.tensors = {{"blk.0.attn_q.weight.lora_a", {32, 1}, 8, std::string(34, 'a')},
                                     {"blk.0.attn_q.weight.lora_b", {1, 2}}}};
  lora.set("general.architecture", "llama");
  lora.set("general.type", "adapter");
  testing::GgufFile part = lora;
  part.set_split(1, 2, 4);
  testing::GgufFile repairable = testing::gguf_llama();
  repairable.set("tokenizer.chat_template", testing::template_with("<|over|>"));
  repairable.set("tokenizer.ggml.padding_token_id", 99);
  return {repairable.bytes(), testing::gguf_llama("granite").bytes(), lora.bytes(), part.bytes()};
}

Strings journal_seeds() { return {sample_journal(), format_owner({"node", 1, 2})}; }

constexpr auto all_targets = std::to_array<Target>({
    {"safetensors", run_safetensors, safetensors_seeds, mutate_members},
    {"zip", run_zip, zip_seeds},
    {"pickle", run_pickle, pickle_seeds},
    {"torch", run_torch, torch_seeds},
    {"gguf", run_gguf, gguf_seeds},
    {"json", run_json, json_seeds, mutate_members},
    {"template", run_template, template_seeds},
    {"vocabulary", run_vocabulary, vocabulary_seeds, mutate_members},
    {"card", run_card, card_seeds},
    {"log", run_log, log_seeds},
    {"hub", run_hub, hub_seeds, mutate_members},
    {"text", run_repair, text_seeds, mutate_below_heading, Fuzzed::below_heading},
    {"families", run_repair, family_seeds, mutate_below_heading, Fuzzed::below_heading},
    {"distributed", run_distributed, distributed_seeds, mutate_below_heading, Fuzzed::below_heading},
    {"journal", run_journal, journal_seeds, mutate_members},
    {"repair", run_repair, repair_seeds, mutate_below_heading, Fuzzed::below_heading},
    {"merge", run_merge, merge_seeds, mutate_below_heading, Fuzzed::below_heading},
    {"source", run_source, source_seeds, mutate_below_heading, Fuzzed::below_heading},
    {"layouts", run_layouts, recipe_seeds, mutate_recipe, Fuzzed::none},
});

}  // namespace

std::span<const Target> targets() { return all_targets; }

const Target& target_named(std::string_view name) {
  const auto* found = std::ranges::find(all_targets, name, &Target::name);
  if (found == all_targets.end()) throw std::invalid_argument("there is no fuzz target " + std::string(name));
  return *found;
}

}  // namespace ckpt_doctor::fuzz
