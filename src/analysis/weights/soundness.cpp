#include "analysis/weights/soundness.hpp"

#include <nlohmann/json.hpp>
#include <unordered_set>

#include "analysis/context/audits.hpp"
#include "analysis/loaders/module_names.hpp"
#include "analysis/weights/ties.hpp"

namespace ckpt_doctor::rules {
namespace {

bool is_named_like_weight(const Tensor& tensor) {
  const std::string_view last = last_segment(tensor.name);
  return has(last, "weight") || has(last, "bias") || is_lora_tensor(tensor.name);
}

bool has_shape(const Tensor& tensor, std::uint64_t size) {
  return tensor.shape().size() == 1 && tensor.shape()[0] == size;
}

// Without an architecture: [0] is no real weight's shape, and [1] is not that of most weights of a model.
std::vector<const Tensor*> guess_placeholders(const std::vector<const Tensor*>& tensors) {
  const auto count = [&](auto test) {
    return static_cast<std::size_t>(std::count_if(tensors.begin(), tensors.end(), test));
  };
  const std::size_t weights = count([](const Tensor* tensor) { return last_segment(tensor->name) == "weight"; });
  const std::size_t ones =
      count([](const Tensor* tensor) { return last_segment(tensor->name) == "weight" && has_shape(*tensor, 1); });
  const bool is_ones_throughout = ones >= 2 && 2 * ones > weights;
  const bool is_all_empty = count([](const Tensor* tensor) { return tensor->element_count() > 0; }) == 0;
  std::vector<const Tensor*> found;
  for (const Tensor* tensor : tensors) {
    const bool has_placeholder_shape = has_shape(*tensor, 0) || (is_ones_throughout && has_shape(*tensor, 1));
    if (is_all_empty || (has_placeholder_shape && is_named_like_weight(*tensor))) found.push_back(tensor);
  }
  return found;
}

bool is_rank_share(const Shape& stored, const Shape& expected) {
  if (stored.size() == 1 && expected.size() > 1) return stored[0] > 1 && stored[0] <= product(expected);
  return !stored.empty() && stored.size() == expected.size() && stored[0] > 0 && stored[0] <= (expected[0] + 1) / 2 &&
         std::equal(stored.begin() + 1, stored.end(), expected.begin() + 1);
}

}  // namespace

bool architecture_wants(const Context& context, const WeightSet& set, const Strings& names) {
  const Audit audit = audit_renamed(context, set, names);
  if (is_decided(audit)) return audit.missing.empty();
  // Without code of its own, the folder can only be loaded as its model type.
  return !context.checkpoint.config().contains("auto_map") && is_complete(audit_by_model_type(context, set, names));
}

std::vector<const Tensor*> placeholders(const Context& context, const WeightSet& set) {
  const std::vector<const Tensor*>& tensors = context.tensors(set).all();
  const auto is_tiny = [](const Tensor* tensor) { return tensor->element_count() <= 1 && !tensor->shape().empty(); };
  if (std::none_of(tensors.begin(), tensors.end(), is_tiny)) return {};
  std::vector<const Tensor*> found = guess_placeholders(tensors);
  const Audit& audit = audit_of(context, set);
  if (is_decided(audit) && 2 * audit.unexpected.size() < tensors.size()) {
    // The architecture knows better: an empty tensor may be meant, or be a marker that nothing loads.
    const std::unordered_set<const Tensor*> guessed(found.begin(), found.end());
    std::vector<std::size_t> places;
    for (const auto& wrong : audit.misshapen) {
      const Tensor* tensor = tensors[wrong.stored];
      if (tensor->element_count() == 0 || guessed.contains(tensor) ||
          (has_shape(*tensor, 1) && wrong.expected.size() > 1))
        places.push_back(wrong.stored);
    }
    std::copy_if(audit.unverified.begin(), audit.unverified.end(), std::back_inserter(places),
                 [&](auto place) { return guessed.contains(tensors[place]); });
    std::sort(places.begin(), places.end());
    found.clear();
    for (const std::size_t place : places) found.push_back(tensors[place]);
  }
  std::erase_if(found, [&](const Tensor* tensor) { return context.settings.allows_empty(tensor->name); });
  return found;
}

std::vector<const Tensor*> partial_tensors(const Context& context, const WeightSet& set) {
  const std::vector<const Tensor*>& tensors = context.tensors(set).all();
  const Audit& audit = audit_of(context, set);
  std::vector<const Tensor*> found;
  bool has_flattened = false;
  for (const auto& wrong : audit.misshapen) {
    const Tensor* tensor = tensors[wrong.stored];
    if (!is_rank_share(tensor->shape(), wrong.expected)) continue;
    found.push_back(tensor);
    has_flattened = has_flattened || tensor->shape().size() < wrong.expected.size();
  }
  // A wrong config field shortens some tensors too, but a rank's save shortens nearly all.
  if (!has_flattened && 4 * found.size() < 3 * (tensors.size() - audit.unexpected.size())) found.clear();
  return found;
}

Strings lost_from_index(const Context& context, const Index& index, const WeightSet& set) {
  if (set.is_listed_by(index)) return {};
  const TensorLookup& stored = context.tensors(set);
  Strings lost;
  std::size_t next = 0;
  for (const IndexEntry& entry : *index.entries) {
    const auto place = stored.place_of(entry.tensor, next);
    next = place.value_or(next) + 1;
    if (!place) lost.emplace_back(entry.tensor);
  }
  if (lost.empty() || is_complete(audit_of(context, set))) return {};
  std::unordered_set<std::string> explained;
  for (const Tensor* tensor : stored.all()) explained.insert(without_wrappers(tensor->name, Unwrapping::everywhere));
  for (const auto& [alias, source] : certain_ties(context, set)) {
    if (stored.contains(source)) explained.insert(alias);
  }
  std::erase_if(lost, [&](const std::string& name) {
    return explained.contains(without_wrappers(name, Unwrapping::everywhere));
  });
  return lost;
}

std::string flaw_of(const Context& context, const WeightSet& set) {
  if (is_bare_index(set)) return "all shards are absent";
  if (const Strings absent = set.absent_files(); !absent.empty())
    return fmt::format("{} {} absent", listing(absent, 2), absent.size() == 1 ? "is" : "are");
  for (const WeightFile& file : set.files) {
    const auto defect = std::find_if(file.defects.begin(), file.defects.end(),
                                     [](const Defect& found) { return !found.is_recoverable; });
    if (defect != file.defects.end()) return fmt::format("{} {}", file.name, defect->message);
    for (const OpaqueEntry& entry : file.opaque()) {
      if (entry.kind != OpaqueEntry::Kind::harmless) return fmt::format("{} holds {}", file.name, entry.what);
    }
  }
  if (context.tensors(set).all().empty()) return "there are no tensors";
  if (const auto parts = partial_tensors(context, set); !parts.empty())
    return count_is(parts.size(), "tensor") + " only one rank's part";
  if (const auto empty = placeholders(context, set); !empty.empty()) return count_is(empty.size(), "tensor") + " empty";
  if (set.index && !lost_from_index(context, *set.index, set).empty())
    return "the index lists tensors that no shard holds";
  return "";
}

bool is_unknown(const WeightSet& set) {
  return std::any_of(set.files.begin(), set.files.end(), [](const WeightFile& file) {
    return file.defect(Defect::Kind::unreadable) != nullptr || file.defect(Defect::Kind::lfs_pointer) != nullptr;
  });
}

bool is_bare_index(const WeightSet& set) {
  return set.layout == Layout::indexed && set.absent_files().size() == set.files.size();
}

std::string describe(const WeightSet& set) {
  if (set.layout == Layout::single || is_bare_index(set)) return set.name();
  const std::string noun = set.layout == Layout::loose_shards ? "unindexed shard" : "shard";
  return "the " + (set.files.size() == 1 ? noun : count_of(set.files.size(), noun));
}

}  // namespace ckpt_doctor::rules
