#pragma once

#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

#include "ckpt_doctor/io/text.hpp"

namespace ckpt_doctor::fuzz {

struct Target {
  std::string_view name;
  void (*run)(std::string_view input);  // any exception that escapes is a fault
  Strings (*seeds)();
  bool has_heading = false;  // an input's first line says where the rest belongs, and is not mutated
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
void run_journal(std::string_view input);

// These take a heading such as "pickle/sharded config.json", and the bytes that replace that file of that fixture.
// A third word, "data.pkl", replaces only the pickle inside the archive.
void run_distributed(std::string_view input);
void run_repair(std::string_view input);

std::string sample_journal();

}  // namespace ckpt_doctor::fuzz
