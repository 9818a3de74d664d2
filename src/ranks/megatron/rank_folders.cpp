#include "ranks/megatron/rank_folders.hpp"

#include <atomic>
#include <nlohmann/json.hpp>
#include <set>
#include <tuple>

#include "base/executor.hpp"
#include "base/limits.hpp"
#include "formats/json/json.hpp"
#include "model/names.hpp"
#include "ranks/megatron/arguments.hpp"
#include "ranks/tensor_parallel.hpp"

namespace ckpt_doctor::megatron {
namespace {

struct Position {
  std::uint64_t stage = 0;
  std::uint64_t expert = 0;
  std::uint64_t tensor = 0;
  bool operator<(const Position& other) const {
    return std::tie(stage, expert, tensor) < std::tie(other.stage, other.expert, other.tensor);
  }
};

struct RankFile {
  WeightFile file;
  std::optional<std::int64_t> step;
  std::optional<std::int64_t> writer;  // the rank of the process, among all of the run
  std::shared_ptr<const Json> arguments;
  std::vector<std::vector<Tensor>> chunks;  // one for each virtual stage
};

constexpr std::string_view layer_label = "decoder.layers.";

// Adds to the number that follows `label`.
std::string renumbered(std::string name, std::string_view label, std::uint64_t offset) {
  const auto number = number_after(name, label);
  if (!number) return name;
  const std::size_t start = name.find(label) + label.size();
  return name.replace(start, name.find_first_not_of("0123456789", start) - start,
                      std::to_string(checked_sum(*number, offset)));
}

// Transformer Engine keeps a rank's experts in one module, as weight0, weight1 and so on.
std::string with_experts_apart(std::string_view name) {
  if (!matches_glob("*.experts.linear_fc?.weight#", name)) return std::string(name);
  const std::string_view module = owner_of(name);
  return fmt::format("{}.local_experts.{}.{}.weight", owner_of(module), name.substr(name.rfind("weight") + 6),
                     last_segment(module));
}

class RankFolders {
 public:
  RankFolders(FolderReader& reader, std::string subfolder) : reader_(reader), subfolder_(std::move(subfolder)) {
    assembly_.distribution.folder = subfolder_;
  }

  Assembly assemble() {
    const Strings folders = filtered(reader_.list(subfolder_), is_rank_folder);
    std::vector<RankFile> read(folders.size());
    parallel_for(Work::waiting, folders.size(), [&](std::size_t i) { read[i] = read_rank(folders[i], i == 0); });
    for (std::size_t i = 0; i < folders.size(); ++i) {
      assembly_.add_rank_file(read[i].file);
      by_folder_[folders[i]] = std::move(read[i]);
    }
    assembly_.attempt([&] { find_positions(); });
    assembly_.attempt([&] {
      require_one_step(by_folder_);
      require_own_places();
      join();
    });
    for (const std::string& folder : folders) add_unread_pickles(reader_, join_path(subfolder_, folder), assembly_);
    return std::move(assembly_);
  }

 private:
  RankFile read_rank(const std::string& folder, bool keeps_arguments) {
    const std::string path = join_path(subfolder_, folder);
    const bool is_split = contains(reader_.list(path), "model_rng.pt");  // from the optimizer, in older versions
    RankFile rank;
    const ParsingPermit permit;
    rank.file = read_rank_file(
        reader_, join_path(path, is_split ? "model_rng.pt" : "model_optim_rng.pt"), [&](TorchFile& torch) {
          const pickle::Value root = torch.root();
          rank.step = root["iteration"].integer();
          rank.writer = root["args"].state()["rank"].integer();
          if (keeps_arguments) rank.arguments = arguments_in(root["args"]);
          const auto is_extra = [](std::string_view name) { return has(name, "_extra_state"); };
          if (root["model"].is_mapping()) rank.chunks.push_back(tensors_in(torch, root["model"], is_extra));
          constexpr std::size_t most_chunks = 64;
          while (root["model"].is_none() && rank.chunks.size() < most_chunks &&
                 root[fmt::format("model{}", rank.chunks.size())].is_mapping())
            rank.chunks.push_back(tensors_in(torch, root[fmt::format("model{}", rank.chunks.size())], is_extra));
          if (!root["model"]["language_model"].is_none()) is_legacy_model_ = true;
        });
    return rank;
  }

  // A suffix appears only where its parallel size exceeds 1, so the names mean nothing without the arguments.
  void find_positions() {
    const RankFile& first = by_folder_.begin()->second;
    if (is_legacy_model_ || !first.arguments) {
      return assembly_.refuse(is_legacy_model_ ? "it holds Megatron-LM's older model, from before Megatron-Core"
                                               : first.file.name + " has no `args` that say how the model was split",
                              "use the converter of the framework that saved it");
    }
    assembly_.distribution.dialect = {"megatron", first.arguments, first.file.name};
    const auto size_of = [&](const char* kind) {
      const std::uint64_t size =
          json::find_unsigned(*first.arguments, fmt::format("/{}_parallel_size", kind)).value_or(1);
      limits::rank_count.enforce(size);
      return std::max<std::uint64_t>(size, 1);
    };
    sizes_ = {size_of("pipeline_model"), size_of("expert_model"), size_of("tensor_model")};
    expert_count_ = json::find_unsigned(*first.arguments, "/num_experts").value_or(0);
    expert_parts_ = expert_count_ > 0 && json::find_unsigned(*first.arguments, "/expert_tensor_parallel_size")
                        ? size_of("expert_tensor")
                        : sizes_.tensor;
    // Two ranks would have written to one folder.
    if (sizes_.tensor % expert_parts_ != 0)
      return assembly_.refuse("its experts are cut into more parts than this format can hold", "save it as torch_dist");
    // Experts are laid over the same ranks as the rest, so not every pair of numbers has a folder.
    const std::uint64_t stage_size = std::max(sizes_.tensor, sizes_.expert * expert_parts_);
    limits::rank_count.enforce(assembly_.distribution.rank_count = sizes_.stage * stage_size);
    for (std::uint64_t rank = 0; rank < assembly_.distribution.rank_count; ++rank) {
      const Position at{rank / stage_size, rank % stage_size / expert_parts_ % sizes_.expert,
                        rank % stage_size % sizes_.tensor};
      const std::string folder =
          fmt::format("mp_rank_{:02}{}{}", at.tensor, sizes_.stage > 1 ? fmt::format("_{:03}", at.stage) : "",
                      sizes_.expert > 1 ? fmt::format("_{:03}", at.expert) : "");
      if (by_folder_.contains(folder)) {
        ranks_[at] = &by_folder_.at(folder);
      } else {
        assembly_.distribution.missing_files.push_back(join_path(subfolder_, folder + "/model_optim_rng.pt"));
      }
    }
    if (!assembly_.has_failed() && ranks_.size() < by_folder_.size())
      malformed("it has {} rank folders, and {} describes a run with {}", by_folder_.size(), first.file.name,
                ranks_.size());
  }

  // Neighbouring processes share a tensor, and later ones have the later stages and experts.
  void require_own_places() const {
    std::set<std::optional<std::int64_t>> writers;
    for (const auto& [at, rank] : ranks_) writers.insert(rank->writer);
    // A converter writes all folders from one process.
    if (writers.size() == 1 || writers.contains(std::nullopt)) return;
    for (const auto& [at, rank] : ranks_) {
      const std::int64_t writer = rank->writer.value_or(0);
      if (static_cast<std::uint64_t>(writer) % sizes_.tensor != at.tensor)
        malformed("{} was written by rank {}, whose folder has another name", rank->file.name, writer);
      for (const Position next : {Position{at.stage + 1, at.expert, at.tensor}, {at.stage, at.expert + 1, at.tensor}}) {
        if (const auto later = ranks_.find(next); later != ranks_.end() && later->second->writer <= writer)
          malformed("{} and {} are swapped, or one is a copy of the other", rank->file.name, later->second->file.name);
      }
    }
  }

  static std::uint64_t layer_count_of(const std::vector<Tensor>& chunk) {
    std::set<std::uint64_t> layers;
    for (const Tensor& tensor : chunk) {
      if (tensor.name.starts_with(layer_label)) layers.insert(number_after(tensor.name, layer_label).value_or(0));
    }
    return layers.size();
  }

  // Each chunk counts its layers from 0. They follow each other by virtual stage, then by stage, however uneven.
  void join() {
    TensorParallelJoin dense(sizes_.tensor, assembly_);
    TensorParallelJoin experts(expert_parts_, assembly_);
    const RankFile& first = *ranks_.begin()->second;
    for (const auto& [at, rank] : ranks_) {
      if (rank->chunks.empty() || rank->chunks.size() != first.chunks.size())
        malformed("{} does not hold the model's chunks that its arguments describe", rank->file.name);
    }
    std::uint64_t next_layer = 0;
    for (std::size_t chunk = 0; chunk < first.chunks.size(); ++chunk) {
      std::uint64_t first_layer = 0;
      for (const auto& [at, rank] : ranks_) {
        if (at.expert == 0 && at.tensor == 0)
          first_layer = std::exchange(next_layer, next_layer + layer_count_of(rank->chunks[chunk]));
        const std::uint64_t first_expert = at.expert * (expert_count_ / sizes_.expert);
        for (Tensor tensor : rank->chunks[chunk]) {
          tensor.name = renumbered(renumbered(with_experts_apart(tensor.name), layer_label, first_layer),
                                   "local_experts.", first_expert);
          if (has(tensor.name, ".experts.")) {
            experts.add(at.tensor % expert_parts_, std::move(tensor));
          } else {
            dense.add(at.tensor, std::move(tensor));
          }
        }
      }
    }
    dense.finish(cuts_of("megatron"));
    experts.finish(cuts_of("megatron"));
  }

  FolderReader& reader_;
  std::string subfolder_;
  Assembly assembly_;
  std::map<std::string, RankFile> by_folder_;
  std::map<Position, const RankFile*> ranks_;
  Position sizes_;
  std::uint64_t expert_count_ = 0;
  std::uint64_t expert_parts_ = 1;  // into which tensor parallelism cuts each expert
  std::atomic<bool> is_legacy_model_ = false;
};

}  // namespace

bool is_rank_folder(const std::string& name) { return matches_glob("mp_rank_#*", name) && !has(name, "."); }

Assembly assemble_rank_folders(FolderReader& reader, const std::string& subfolder) {
  return RankFolders(reader, subfolder).assemble();
}

}  // namespace ckpt_doctor::megatron
