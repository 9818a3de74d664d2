#include <set>

#include "base/executor.hpp"
#include "model/names.hpp"
#include "model/views.hpp"
#include "ranks/zero/group.hpp"
#include "ranks/zero/partitions.hpp"

namespace ckpt_doctor::zero {
namespace {

// The masters that a rank shares with the same experts' other holders, or those that it shares with all ranks.
std::vector<Partition> masters_of(const OptimizerFile& optimizer, bool are_of_experts) {
  if (optimizer.expert_partners.size() != optimizer.masters.size())
    malformed("{} does not say which ranks share its partitions", optimizer.file.name);
  std::vector<Partition> masters;
  for (std::size_t i = 0; i < optimizer.masters.size(); ++i) {
    if (optimizer.expert_partners[i].empty() != are_of_experts) masters.push_back(optimizer.masters[i]);
  }
  return masters;
}

// The ranks that hold each run of experts, by its first expert.
std::map<std::uint64_t, std::vector<std::uint64_t>> holders_of_experts(
    const std::map<std::uint64_t, OptimizerFile>& optimizers, const std::map<std::uint64_t, ModelFile>& models) {
  std::map<std::uint64_t, std::vector<std::uint64_t>> holders;
  for (const auto& [rank, optimizer] : optimizers) {
    const std::vector<ExpertLayer>& layers = models.at(rank).expert_layers;
    const auto starts_elsewhere = [&](const ExpertLayer& layer) {
      return layer.first_expert != layers[0].first_expert;
    };
    if (layers.empty() || std::ranges::any_of(layers, starts_elsewhere))
      malformed("{} places the experts of its layers differently", models.at(rank).file.name);
    holders[layers[0].first_expert].push_back(rank);
  }
  for (const auto& [first, ranks] : holders) {
    for (const std::uint64_t rank : ranks) {
      for (const auto& partners : optimizers.at(rank).expert_partners) {
        if (!partners.empty() && partners != ranks)
          malformed("{} shares its experts with other ranks than the model files say", optimizers.at(rank).file.name);
      }
    }
  }
  return holders;
}

}  // namespace

void add_expert_files(FolderReader& reader, RankGroup& group) {
  Assembly& assembly = group.assembly;
  Strings names;
  for (const ExpertLayer& layer : group.model.expert_layers) {
    for (std::uint64_t expert = 0; expert < layer.expert_count; ++expert)
      names.push_back(join_path(assembly.distribution.folder,
                                fmt::format("layer_{}_expert_{}_mp_rank_00_model_states.pt", layer.id, expert)));
  }
  std::vector<WeightFile> files(names.size());
  std::vector<std::vector<Tensor>> tensors(names.size());
  parallel_for(Work::waiting, names.size(), [&](std::size_t i) {
    files[i] = read_rank_file(reader, names[i], [&](TorchFile& torch) {
      tensors[i] = tensors_in(torch, torch.root());
      for (const Tensor& tensor : tensors[i]) {
        if (parse_number(last_segment(tensor.name)) != number_after(base_name(names[i]), "_expert_"))
          malformed("holds {}, which is another expert's", tensor.name);
      }
    });
  });
  for (std::size_t i = 0; i < files.size(); ++i) {
    if (assembly.add_rank_file(std::move(files[i])))
      std::ranges::move(tensors[i], std::back_inserter(assembly.tensors));
  }
}

std::vector<Tensor> join_partitioned_experts(const std::map<std::uint64_t, OptimizerFile>& optimizers,
                                             const std::map<std::uint64_t, ModelFile>& models) {
  std::set<std::string, std::less<>> stacks;
  for (const ExpertLayer& layer : models.at(0).expert_layers) stacks.insert(layer.module + ".experts");
  std::vector<NamedShape> dense;
  std::vector<NamedShape> of_experts;
  for (const auto& group : models.at(0).groups) {
    for (const NamedShape& parameter : group)
      (stacks.contains(owner_of(parameter.name)) ? of_experts : dense).push_back(parameter);
  }
  std::vector<Tensor> tensors = join_parameters(
      {dense}, transformed(optimizers, [](const auto& rank) { return masters_of(rank.second, false); }));

  std::vector<std::vector<Tensor>> runs(of_experts.size());
  for (const auto& [first, ranks] : holders_of_experts(optimizers, models)) {
    std::vector<Tensor> held = join_parameters(
        {of_experts}, transformed(ranks, [&](std::uint64_t rank) { return masters_of(optimizers.at(rank), true); }));
    for (std::size_t i = 0; i < held.size(); ++i) {
      if (held[i].shape().empty() || first != runs[i].size() * held[i].shape()[0])
        malformed("its ranks do not hold each expert of {} once", held[i].name);
      runs[i].push_back(std::move(held[i]));
    }
  }
  for (const std::vector<Tensor>& parts : runs) tensors.push_back(concatenate(parts, 0));
  return tensors;
}

}  // namespace ckpt_doctor::zero
