#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "analysis/loaders/name_tables.hpp"
#include "model/checkpoint.hpp"

// The modules of which sentence-transformers makes a model.
namespace ckpt_doctor {

inline constexpr std::string_view router_config_name = "router_config.json";

// What a module cannot load without, from rules/data/libraries.json.
struct ModuleNeeds {
  Strings files;
  Globs tensors;  // of which its weights have one; none for a module without weights
};

struct SentenceModule {
  std::string type;
  std::string path;  // empty for the folder of the list itself

  // The class's name, if it is one of sentence-transformers' own; else empty.
  [[nodiscard]] std::string_view kind() const;
  // Whether it hands its folder to transformers.
  [[nodiscard]] bool wraps_transformers() const;
  [[nodiscard]] const ModuleNeeds* needs() const;  // null when the table does not have it
};

// Those of modules.json, in their order.
std::vector<SentenceModule> listed_modules(const Checkpoint& checkpoint);
// Those among which the folder's router chooses.
std::vector<SentenceModule> routed_modules(const Checkpoint& checkpoint);
// Both.
std::vector<SentenceModule> all_modules(const Checkpoint& checkpoint);

// Whether the folder only joins components, and so needs no weights of its own.
bool only_joins_components(const Checkpoint& checkpoint);
// Whether sentence-transformers builds the base model here, whichever class the config names.
bool is_loaded_without_head(const Checkpoint& checkpoint);
// Whether it takes the embedding from that model's pooler_output.
bool embeds_with_pooler(const Checkpoint& checkpoint);

}  // namespace ckpt_doctor
