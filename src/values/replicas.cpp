#include "values/replicas.hpp"

#include <fmt/format.h>

#include "base/path.hpp"
#include "values/compare.hpp"

namespace ckpt_doctor {

std::string disagreement_of(const std::vector<Replica>& replicas) {
  std::vector<TensorPair> pairs;
  pairs.reserve(replicas.size());
  for (const auto& [taken, other] : replicas) pairs.emplace_back(&taken, &other);
  const std::vector<bool> differs = values_differ(pairs);
  const auto file_of = [](const Tensor& tensor) { return base_name(tensor.pieces().at(0).storage->file->path()); };
  for (std::size_t i = 0; i < replicas.size(); ++i) {
    const auto& [taken, other] = replicas[i];
    if (differs[i])
      return fmt::format("{} and {} hold different values for the same part of {}", file_of(taken), file_of(other),
                         taken.name);
  }
  return "";
}

}  // namespace ckpt_doctor
