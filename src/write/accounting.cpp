#include "write/accounting.hpp"

#include <algorithm>
#include <deque>
#include <map>
#include <set>
#include <tuple>

#include "model/names.hpp"
#include "values/compare.hpp"
#include "values/reader.hpp"
#include "values/replicas.hpp"

namespace ckpt_doctor {
namespace {

// The tensors of the repaired model, with the values that their sources hold before any cast.
class KeptTensors {
 public:
  explicit KeptTensors(const Checkpoint& repaired) : by_name_(as_stored(repaired)) {}

  // Those of the tensors whose bytes no kept tensor has.
  std::vector<const Tensor*> without_duplicates(std::vector<const Tensor*> tensors) {
    remove_matches(tensors, [&](const Tensor& tensor) { return by_name_.find(tensor.name); });
    if (tensors.empty()) return tensors;

    // A duplicate under another name is found by its first bytes. Many tensors may begin alike, so a few are tried.
    constexpr std::size_t most_tries = 4;
    std::set<Shape> shapes;
    for (const Tensor* tensor : tensors) shapes.insert(tensor->shape());
    std::map<Start, std::vector<const Tensor*>> by_start;
    for (const Tensor* kept : by_name_.all()) {
      if (shapes.contains(kept->shape())) by_start[start_of(*kept)].push_back(kept);
    }
    for (std::size_t attempt = 0; attempt < most_tries; ++attempt) {
      remove_matches(tensors, [&](const Tensor& tensor) -> const Tensor* {
        const std::vector<const Tensor*>& alike = by_start[start_of(tensor)];
        const auto twin = std::find_if(alike.begin(), alike.end(), [&](const Tensor* kept) {
          return ends_with_segments(tensor.name, kept->name) || ends_with_segments(kept->name, tensor.name) ||
                 is_same_view(*kept, tensor);
        });
        if (attempt == 0 && twin != alike.end()) return *twin;
        return attempt < alike.size() ? alike[attempt] : nullptr;
      });
    }
    return tensors;
  }

  // An ungathered ZeRO-3 parameter has no element, or in older versions one.
  [[nodiscard]] bool is_placeholder(const Tensor& tensor) const {
    const Tensor* real = by_name_.find(tensor.name);
    return tensor.element_count() == 0 || (tensor.shape() == Shape{1} && real != nullptr && real->element_count() > 1);
  }

 private:
  using Start = std::tuple<DType, Shape, std::string>;

  static Start start_of(const Tensor& tensor) {
    constexpr std::uint64_t sample_size = 96;  // whole elements of every dtype
    std::string bytes(std::min(sample_size, tensor.byte_size()), '\0');
    if (!bytes.empty()) read_values(tensor, 0, bytes);
    return {tensor.dtype, tensor.shape(), std::move(bytes)};
  }

  std::vector<const Tensor*> as_stored(const Checkpoint& repaired) {
    std::vector<const Tensor*> tensors;
    for (const WeightSet& set : repaired.sets) {
      if (set.layout == Layout::distributed || !set.is_intact()) continue;
      for (const Tensor* tensor : set.tensors()) {
        if (tensor->dtype != tensor->stored_dtype) uncast_.emplace_back(*tensor).dtype = tensor->stored_dtype;
        tensors.push_back(tensor->dtype == tensor->stored_dtype ? tensor : &uncast_.back());
      }
    }
    return tensors;
  }

  template <typename Candidate>
  static void remove_matches(std::vector<const Tensor*>& tensors, Candidate candidate_for) {
    std::vector<TensorPair> pairs;
    for (const Tensor* tensor : tensors) {
      if (const Tensor* candidate = candidate_for(*tensor)) pairs.emplace_back(tensor, candidate);
    }
    const std::vector<bool> differs = bytes_differ(pairs);
    std::set<const Tensor*> proven;
    for (std::size_t i = 0; i < pairs.size(); ++i) {
      if (!differs[i]) proven.insert(pairs[i].first);
    }
    std::erase_if(tensors, [&](const Tensor* tensor) { return proven.contains(tensor); });
  }

  std::deque<Tensor> uncast_;
  TensorLookup by_name_;
};

}  // namespace

std::vector<LeftBehind> find_left_behind(const Draft& repaired) {
  std::map<std::string, Strings> by_file;
  const auto add = [&](const std::string& file, const Strings& names) {
    if (!names.empty()) by_file[file].insert(by_file[file].end(), names.begin(), names.end());
  };

  KeptTensors kept(repaired.checkpoint);
  std::vector<const Tensor*> removed;
  std::map<const Tensor*, const std::string*> homes;
  for (const WeightFile& file : repaired.pending.removed_tensors) {
    for (const Tensor* tensor : file.readable_tensors()) {
      if (kept.is_placeholder(*tensor)) continue;
      removed.push_back(tensor);
      homes[tensor] = &file.name;
    }
  }
  for (const Tensor* tensor : kept.without_duplicates(std::move(removed))) add(*homes.at(tensor), {tensor->name.str()});

  for (const WeightSet& set : repaired.checkpoint.sets) {
    if (set.distribution && set.layout != Layout::distributed) {
      require_agreement(set.distribution->replicas);
      Strings names = set.distribution->left_behind;
      const TensorLookup written(set.tensors());
      // The fix may have taken frozen embeddings after all.
      for (const Tensor& embedding : set.distribution->frozen_embeddings.tensors) {
        if (written.contains(embedding.name)) std::erase(names, embedding.name);
      }
      add(set.distribution->folder.empty() ? "." : set.distribution->folder, names);
    }
    for (const WeightFile& file : set.files) {
      if (file.rewrite && file.pickle) add(file.name, file.pickle->siblings);
    }
  }
  for (const WeightFile& file : repaired.pending.read_pickles) {
    if (file.pickle) add(file.name, file.pickle->siblings);
  }
  return transformed(by_file, [](const auto& entry) { return LeftBehind{entry.first, entry.second}; });
}

}  // namespace ckpt_doctor
