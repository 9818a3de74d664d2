#include <nlohmann/json.hpp>

#include "model/names.hpp"
#include "ranks/layouts.hpp"

namespace ckpt_doctor {

void recognise_torchtitan(const StoredObjects& objects, const Checkpoint& checkpoint, Assembly& assembly) {
  Distribution& distribution = assembly.distribution;
  const Strings names = names_of(pointers_to(assembly.tensors));
  const bool has_its_state = objects.contains("train_state.step");
  if (has_its_state) distribution.kind = "torchtitan";
  if (!contains(names, "tok_embeddings.weight") || !any_matches(names, "layers.#.attention.wo.weight") ||
      checkpoint.config().contains("auto_map"))
    return;
  // Meta's names are popular, and a save of the model alone shows little else.
  if (!has_its_state && !any_matches(names, "layers.#.attention.qkv_linear.*")) {
    if (!checkpoint.has_config(Library::transformers))
      distribution.guesses.emplace_back(
          "you want the tensors under Meta's names; with the model's config.json beside them, they are converted for "
          "transformers");
    if (!checkpoint.describes(Library::transformers)) return;
    distribution.guesses.emplace_back(
        "torchtitan saved it, so that queries and keys are in torchtitan's order for RoPE");
  }
  distribution.kind = "torchtitan";
  distribution.dialect.name = "torchtitan";
}

}  // namespace ckpt_doctor
