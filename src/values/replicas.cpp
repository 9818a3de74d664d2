#include "values/replicas.hpp"

#include <fmt/format.h>

#include "base/executor.hpp"
#include "base/limits.hpp"
#include "base/path.hpp"
#include "values/compare.hpp"

namespace ckpt_doctor {
namespace {

const std::string& first_path_of(const Tensor& tensor) { return tensor.pieces().at(0).storage->file->path(); }

bool are_quick_to_compare(const std::vector<Replica>& replicas) {
  std::uint64_t size = 0;
  for (const Replica& replica : replicas) size += replica.first.byte_size();
  return size <= 16 * limits::mebibyte;
}

const Replica* first_unequal(const std::vector<Replica>& replicas) {
  const std::vector<bool> differs =
      values_differ(transformed(replicas, [](const Replica& one) { return TensorPair(&one.first, &one.second); }));
  const auto found = std::find(differs.begin(), differs.end(), true);
  return found == differs.end() ? nullptr : &replicas[static_cast<std::size_t>(found - differs.begin())];
}

std::string describe_unequal(const Replica* replica) {
  if (replica == nullptr) return "";
  return fmt::format("{} and {} hold different values for the same part of {}", file_of(replica->first),
                     file_of(replica->second), replica->first.name);
}

}  // namespace

std::string file_of(const Tensor& tensor) {
  const std::string& path = first_path_of(tensor);
  const std::string folder(base_name(parent_of(path)));
  return folder.starts_with("mp_rank_") ? join_path(folder, base_name(path)) : std::string(base_name(path));
}

std::string disagreement_of(const std::vector<Replica>& replicas) { return describe_unequal(first_unequal(replicas)); }

std::string quick_disagreement_of(const std::vector<Replica>& replicas) {
  if (are_quick_to_compare(replicas)) return disagreement_of(replicas);
  // A file of another step differs nearly everywhere, so a few tensors of each file are enough.
  constexpr std::size_t most_of_a_file = 3;
  std::map<const File*, std::size_t> counts;
  std::vector<const Replica*> chosen;
  for (const Replica& replica : replicas) {
    if (++counts[replica.second.pieces().at(0).storage->file.get()] <= most_of_a_file) chosen.push_back(&replica);
  }
  std::vector<char> differs(chosen.size());
  parallel_for(Work::waiting, chosen.size(), [&](std::size_t i) {
    differs[i] = static_cast<char>(samples_differ(chosen[i]->first, chosen[i]->second));
  });
  const auto found = std::ranges::find(differs, 1);
  return describe_unequal(found == differs.end() ? nullptr : chosen[static_cast<std::size_t>(found - differs.begin())]);
}

std::string repetition_among(const std::vector<Tensor>& parts) {
  constexpr std::size_t most_neighbours = 16;
  for (std::size_t later = 1; later < parts.size(); ++later) {
    const Tensor& part = parts[later];
    for (std::size_t earlier = later - std::min(later, most_neighbours); earlier < later; ++earlier) {
      // Some runs start a projection at zero.
      if (part.shape() == parts[earlier].shape() && !samples_differ(parts[earlier], part) && !holds_only_zeros(part))
        return fmt::format("{} and {} hold the same values for different parts of {}", file_of(parts[earlier]),
                           file_of(part), part.name);
    }
  }
  return "";
}

void require_agreement(const std::vector<Replica>& replicas) {
  if (const Replica* unequal = are_quick_to_compare(replicas) ? nullptr : first_unequal(replicas)) {
    throw DataFault(DataFault::Kind::unequal_replicas, first_path_of(unequal->second),
                    fmt::format("holds other values than {} for the same part of {}", file_of(unequal->first),
                                unequal->first.name));
  }
}

}  // namespace ckpt_doctor
