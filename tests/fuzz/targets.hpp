#pragma once

#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

#include "base/text.hpp"
#include "fuzz/mutations.hpp"

namespace ckpt_doctor::fuzz {

// Which of an input's bytes libFuzzer may change at will.
enum class Fuzzed { all, below_heading, none };

struct Target {
  std::string_view name;
  void (*run)(std::string_view input);  // any exception that escapes is a fault
  Strings (*seeds)();
  std::string (*mutate)(std::string_view input, Random& random) = nullptr;  // takes turns with libFuzzer's own changes
  Fuzzed fuzzed = Fuzzed::all;
};

std::span<const Target> targets();
const Target& target_named(std::string_view name);

inline void require(bool holds, std::string_view promise, std::string_view evidence = "") {
  if (!holds) throw std::logic_error("broken promise: " + std::string(promise) + "\n" + std::string(evidence));
}

// Each takes one file's bytes.
void run_safetensors(std::string_view input);
void run_zip(std::string_view input);
void run_pickle(std::string_view input);
void run_torch(std::string_view input);
void run_json(std::string_view input);
void run_template(std::string_view input);
void run_vocabulary(std::string_view input);
void run_gguf(std::string_view input);
void run_log(std::string_view input);
void run_card(std::string_view input);
void run_hub(std::string_view input);  // as an address, a listing and a Link header
void run_journal(std::string_view input);

// These take a heading such as "pickle/sharded config.json", and the bytes that replace that file of that fixture.
// A third word, "data.pkl", replaces only the pickle inside the archive.
void run_distributed(std::string_view input);
void run_repair(std::string_view input);
void run_merge(std::string_view input);
void run_source(std::string_view input);

void run_layouts(std::string_view recipe);

std::string sample_journal();

}  // namespace ckpt_doctor::fuzz
