#include "ranks/tensor_parallel.hpp"

#include <nlohmann/json.hpp>

#include "analysis/conversion/name_map.hpp"
#include "base/limits.hpp"
#include "model/views.hpp"
#include "values/replicas.hpp"

namespace ckpt_doctor {
namespace {

void add_replica(const Tensor& taken, Tensor copy, Distribution& distribution) {
  if (taken.shape() != copy.shape() || taken.dtype != copy.dtype)
    malformed("the ranks hold {} in different shapes or dtypes", taken.name);
  if (taken.element_count() > 0) distribution.replicas.emplace_back(taken, std::move(copy));
}

Tensor join_gated(const std::vector<Tensor>& parts) {
  std::vector<Tensor> halves(2 * parts.size());
  for (std::size_t rank = 0; rank < parts.size(); ++rank) {
    const std::vector<Tensor> own = split_evenly(parts[rank], 0, 2);
    halves[rank] = own[0];
    halves[parts.size() + rank] = own[1];
  }
  return concatenate(halves, 0);
}

}  // namespace

Cuts cuts_of(const std::string& dialect) {
  Cuts cuts;
  for (const auto& [key, cut] :
       {std::pair("rows", Cut::rows), {"columns", Cut::columns}, {"gated_rows", Cut::gated_rows}}) {
    for (const std::string& glob : conversion::dialect_table(dialect).at("cuts").value(key, Strings()))
      cuts.emplace_back(glob, cut);
  }
  return cuts;
}

void TensorParallelJoin::add(std::uint64_t rank, Tensor part) {
  // The key points into the name of the first part, which is kept.
  const auto [place, is_new] = places_.try_emplace(part.name, parts_.size());
  if (is_new) parts_.emplace_back();
  limits::described_tensors.enforce(parts_.size());
  std::map<std::uint64_t, Tensor>& known = parts_[place->second];
  if (known.contains(rank)) return add_replica(known.at(rank), std::move(part), assembly_.distribution);
  known.emplace(rank, std::move(part));
}

void TensorParallelJoin::finish(const Cuts& cuts) {
  for (const auto& by_rank : parts_) {
    const std::vector<Tensor> parts = transformed(by_rank, [](const auto& entry) { return entry.second; });
    const Tensor& first = parts[0];
    if (parts.size() != rank_count_)
      malformed("only {} of the {} tensor-parallel ranks hold {}", parts.size(), rank_count_, first.name);
    const auto row = std::ranges::find_if(cuts, [&](const auto& one) { return matches_glob(one.first, first.name); });
    const Cut cut = row == cuts.end() || parts.size() == 1 ? Cut::none : row->second;
    for (std::size_t rank = 1; cut == Cut::none && rank < parts.size(); ++rank)
      add_replica(first, parts[rank], assembly_.distribution);
    if (cut == Cut::columns && assembly_.distribution.distinct_parts.empty())
      assembly_.distribution.distinct_parts = parts;
    assembly_.tensors.push_back(cut == Cut::none         ? first
                                : cut == Cut::gated_rows ? join_gated(parts)
                                                         : concatenate(parts, cut == Cut::rows ? 0 : 1));
  }
}

}  // namespace ckpt_doctor
