#pragma once

#include <nlohmann/json.hpp>

#include "support/torch_save.hpp"

// Random models, and what each trainer would save of them. Nothing here uses the product's views or name maps.
namespace ckpt_doctor::testing {

struct RandomModel {
  // Every size that a trainer cuts is a multiple of `parts`.
  RandomModel(std::string model_type, std::uint64_t parts, std::uint64_t layer_count, Dice& dice);

  std::string type;
  std::uint64_t layers;
  std::uint64_t groups;  // of heads
  std::uint64_t head_dim;
  std::uint64_t experts = 0;
  nlohmann::json config;
  StateDict tensors;  // with the experts' names of Qwen3-MoE

  [[nodiscard]] StateDict as_saved() const;
};

// verl: DTensors on a mesh of `replicas` times `shards` ranks, each cut on a random axis.
void save_like_verl(const StateDict& tensors, std::uint64_t replicas, std::uint64_t shards, Dice& dice,
                    const std::string& folder, const std::string& placement = "Shard");

struct MegatronSizes {
  std::uint64_t tensor = 1;
  std::uint64_t stages = 1;
  std::uint64_t chunks = 1;  // of each stage
  std::uint64_t experts = 1;
};

// Megatron's `torch` format, with layers spread unevenly, and its torch_dist format, with random chunks.
void save_in_rank_folders(const RandomModel& model, const MegatronSizes& sizes, Dice& dice, const std::string& folder,
                          const py::Items& more_arguments = {});
void save_as_torch_dist(const RandomModel& model, Dice& dice, const std::string& folder);

// accelerate's FSDP under transformers 5, which fuses the experts. Returns the state dict.
StateDict save_like_fsdp(const RandomModel& model, Dice& dice, const std::string& folder);
void save_like_torchtitan(const RandomModel& model, Dice& dice, const std::string& folder);
void save_like_meta(const RandomModel& model, std::uint64_t ranks, bool cuts_embedding_by_rows,
                    const std::string& folder);

// DeepSpeed at stage 0.
void save_with_autotp(const RandomModel& model, std::uint64_t ranks, bool records_cuts, const std::string& folder);
void save_with_autoep(const RandomModel& model, const std::string& folder);
void save_as_universal(const RandomModel& model, bool is_flat, const std::string& folder);

}  // namespace ckpt_doctor::testing
