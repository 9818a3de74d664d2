#pragma once

#include <string>
#include <vector>

#include "model/checkpoint.hpp"

namespace ckpt_doctor {

// A program that loads checkpoints, from rules/data/loaders.json.
struct Loader {
  std::string id;  // for --target
  std::string name;
  std::string version;     // that was tried
  bool has_table = false;  // in rules/data/targets
  std::string test_text;   // by whose ids it tells pre-tokenizers apart
  bool is_default = false;
  std::vector<Library> libraries;
  std::uint64_t transformers_major = 0;  // 4 or 5 for transformers itself
  bool reads_gguf = false;
  bool reads_adapters = false;  // besides the models of its libraries
  Strings reads;                // kinds of set, of which it takes the first that exists
  std::string unpickler;
  Strings refuses;  // traits that make it fail or load wrong values
  // Without an index it reads every file that one of these matches, as one model.
  std::string safetensors_glob;
  std::string pickle_glob;
  Strings skipped_files;

  // The set that it would open; null when it finds none.
  [[nodiscard]] const WeightSet* pick(const Checkpoint& checkpoint) const;
  [[nodiscard]] bool globs(std::string_view file, Format format) const;
};

const std::vector<Loader>& all_loaders();

// The set that a library loads, or else the variant that it would load on request.
const WeightSet* primary_set(const Checkpoint& checkpoint, Library library);

// The class and the model type that a config names, or the part of it at a pointer. Empty if it names none.
std::string class_named_in(const Json& config);
std::string type_named_in(const Json& config, const std::string& part = "");

// Whether the config is that of a Dense module of sentence-transformers, which describes all of its tensors.
bool is_dense_module(const Json& config);
bool is_timm_model(const Json& config);

}  // namespace ckpt_doctor
