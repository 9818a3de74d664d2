#include <nlohmann/json.hpp>

#include "analysis/conversion/native.hpp"
#include "base/executor.hpp"
#include "base/limits.hpp"
#include "formats/json/json.hpp"
#include "model/names.hpp"
#include "ranks/layouts.hpp"
#include "ranks/tensor_parallel.hpp"

namespace ckpt_doctor {
namespace {

constexpr std::string_view meta_rank_glob = "consolidated.#.pth";

// Nothing records the number of ranks, but each has an equal share of the heads.
std::uint64_t rank_count_of(const std::vector<Tensor>& tensors, const Json& params) {
  const auto width = json::find_unsigned(params, "/dim").value_or(0);
  const auto head_dim = json::find_unsigned(params, "/head_dim");
  const std::uint64_t rows = head_dim ? *head_dim * json::find_unsigned(params, "/n_heads").value_or(0) : width;
  const Tensor* queries = TensorLookup(pointers_to(tensors)).find("layers.0.attention.wq.weight");
  return queries == nullptr || queries->element_count() == 0 || queries->shape().empty() ? 0
                                                                                         : rows / queries->shape()[0];
}

// Llama 2 cuts its embedding by columns, and Llama 3 by rows.
Cut cut_of_embedding(const std::vector<Tensor>& tensors, const Json& params) {
  const Tensor* embedding = TensorLookup(pointers_to(tensors)).find("tok_embeddings.weight");
  const bool is_whole_width = embedding != nullptr && embedding->shape().size() == 2 &&
                              embedding->shape()[1] == json::find_unsigned(params, "/dim");
  return is_whole_width ? Cut::rows : Cut::columns;
}

}  // namespace

Strings meta_files_among(const Strings& names) {
  Strings ranks = filtered(names, [](const std::string& name) { return matches_glob(meta_rank_glob, name); });
  // torchtune writes Meta's names into one file. Several would be of different epochs.
  const Strings tuned = filtered(names, [](const std::string& name) {
    return matches_glob("meta_model_#.pt", name) ||
           is_one_of(name, {"model-00001-of-00001.bin", "ft-model-00001-of-00001.bin"});
  });
  return ranks.empty() && tuned.size() == 1 ? tuned : ranks;
}

Assembly assemble_meta(FolderReader& reader, const JsonFile& params) {
  const Strings names = meta_files_among(reader.folder().entries);
  Assembly assembly{conversion::native_distribution(params, names)};
  std::vector<std::vector<Tensor>> ranks(names.size());
  assembly.pickles.resize(names.size());
  parallel_for(Work::waiting, names.size(), [&](std::size_t i) {
    assembly.pickles[i] =
        read_rank_file(reader, names[i], [&](TorchFile& torch) { ranks[i] = tensors_in(torch, torch.root()); });
  });
  for (const WeightFile& file : assembly.pickles) assembly.require_intact(file);
  Distribution& distribution = assembly.distribution;
  assembly.attempt([&] {
    if (!matches_glob(meta_rank_glob, names[0])) return;
    distribution.rank_count =
        std::max(rank_count_of(ranks[0], *params.value), number_after(names.back(), ".").value_or(0) + 1);
    limits::rank_count.enforce(distribution.rank_count);
    for (std::uint64_t rank = 0; rank < distribution.rank_count; ++rank) {
      if (const std::string name = fmt::format("consolidated.{:02}.pth", rank);
          !std::ranges::binary_search(names, name, natural_less))
        distribution.missing_files.push_back(name);
    }
  });
  assembly.attempt([&] {
    Cuts cuts = cuts_of("meta");
    cuts.emplace_back("tok_embeddings.weight", cut_of_embedding(ranks[0], *params.value));
    TensorParallelJoin whole(ranks.size(), assembly);
    for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
      for (const Tensor& tensor : ranks[rank]) whole.add(rank, tensor);
    }
    whole.finish(cuts);
  });
  return assembly;
}

}  // namespace ckpt_doctor
