#include "formats/torch/state_dict.hpp"

#include <unordered_set>

#include "base/limits.hpp"
#include "base/path.hpp"
#include "base/unicode.hpp"
#include "base/wording.hpp"
#include "formats/torch/torch_tensor.hpp"
#include "model/names.hpp"

namespace ckpt_doctor {
namespace {

// Training loops wrap the weights in a dictionary or two: {"state_dict": ..., "epoch": 3}.
class WeightsFinder {
 public:
  // The mapping that holds the weights.
  pickle::Value find(pickle::Value root, PickleFacts& facts) {
    visit(root, "", 0);
    std::size_t most = 0;
    for (const Place& place : places_) most = std::max(most, place.tensor_count);
    // An average of the weights may hold a counter too, so the largest need not be the model.
    const auto rank = [&](const Place& place) {
      return std::tuple(place.tensor_count * 4 >= most * 3, likelihood_of_model(place.path), place.tensor_count);
    };
    const Place* best = &*std::max_element(places_.begin(), places_.end(), [&](const Place& left, const Place& right) {
      return rank(left) < rank(right);
    });
    // Tensors at the top with dotted names are a model's own, however many sit further down.
    if (best == places_.data() || most == 0 || has_dotted_tensor_) return root;
    facts.nested_under = best->path;
    facts.holds_optimizer = holds_optimizer_;
    for (const Place& place : places_) {
      if (&place != best && !place.path.empty() && place.tensor_count * 4 > best->tensor_count)
        facts.rival_keys.push_back(place.path);
    }
    for (const Place& place : places_) {
      if (!place.path.empty() && !best->path.starts_with(place.path + "/")) continue;
      for (const auto& [key, value] : place.mapping.pairs()) {
        const std::string path = join_path(place.path, key.raw_text().substr(0, 80));
        if (facts.siblings.size() < 100 && !(best->path + "/").starts_with(path + "/")) facts.siblings.push_back(path);
      }
    }
    return best->mapping;
  }

 private:
  struct Place {
    pickle::Value mapping;
    std::string path;
    std::size_t tensor_count = 0;
  };

  void visit(pickle::Value mapping, const std::string& path, std::size_t depth) {
    if (depth > 3 || places_.size() > 1000 || !visited_.insert(mapping.object()).second) return;
    const std::size_t own = places_.size();
    places_.push_back({mapping, path, 0});
    for (const auto& [key, value] : mapping.pairs()) {
      const std::string_view name = key.string().value_or("").substr(0, 80);
      if (name.empty()) continue;
      if (is_pickled_tensor(value)) {
        ++places_[own].tensor_count;
        has_dotted_tensor_ = has_dotted_tensor_ || (depth == 0 && has(name, "."));
      } else if (has(lower_case(name), "optim") || name == "opt") {
        holds_optimizer_ = holds_optimizer_ || (value.object() != nullptr && !value.object()->items.empty());
      } else if (value.is_mapping()) {
        visit(value, join_path(path, name), depth + 1);
      }
    }
  }

  std::vector<Place> places_;
  std::unordered_set<const pickle::Object*> visited_;
  bool holds_optimizer_ = false;
  bool has_dotted_tensor_ = false;
};

std::optional<std::string> describe_non_dictionary(const TorchFile& torch) {
  const pickle::Value root = torch.root();
  if (torch.is_torchscript()) return "a TorchScript program";
  if (torch.format() == Container::bare_pickle) return "a plain pickle that torch.save did not write";
  if (root.is_mapping()) return std::nullopt;
  if (!root["_modules"].is_none()) return fmt::format("a whole pickled module ({})", root.class_name());
  return is_pickled_tensor(root) ? "a single tensor without a name" : "an object that is no dictionary of tensors";
}

void read_entries(TorchFile& torch, pickle::Value mapping, WeightFile& file) {
  const auto pairs = mapping.pairs();
  std::unordered_set<std::string_view> seen(pairs.size());
  std::uint64_t dimensions = 0;
  std::vector<Tensor>& tensors = file.tensors.edit();
  tensors.reserve(pairs.size());
  // Backwards, because the last of a repeated key wins.
  for (auto pair = pairs.rbegin(); pair != pairs.rend(); ++pair) {
    const auto name = pair->first.string();
    limits::name_size.enforce(name.value_or("").size());
    if (name && !seen.insert(*name).second) continue;
    auto rebuilt = rebuild_tensor(torch, pair->second);
    if (!name || !is_utf8(*name) || name == "__metadata__") {
      rebuilt = OpaqueEntry{OpaqueEntry::Kind::harmless, "", "an entry under a key that safetensors cannot hold"};
    }
    std::visit([&](auto& entry) { entry.name = name.value_or("(no string)"); }, rebuilt);
    if (Tensor* tensor = std::get_if<Tensor>(&rebuilt)) {
      limits::dimension_count.enforce(dimensions += tensor->shape().size());
      tensors.push_back(std::move(*tensor));
    } else {
      OpaqueEntry& entry = file.pickle->opaque.emplace_back(std::get<OpaqueEntry>(std::move(rebuilt)));
      entry.what.resize(std::min<std::size_t>(entry.what.size(), 160));
    }
  }
  std::reverse(tensors.begin(), tensors.end());
  std::reverse(file.pickle->opaque.begin(), file.pickle->opaque.end());
}

// A view with stride 0 can describe terabytes in a few bytes.
void check_expansion(const WeightFile& file) {
  std::uint64_t written = 0;
  std::uint64_t stored = 1;
  std::unordered_set<const Storage*> counted;
  for (const Tensor& tensor : file.tensors) {
    if (tensor.pieces().empty()) continue;
    written = checked_sum(written, tensor.byte_size());
    if (counted.insert(tensor.pieces()[0].storage.get()).second) stored += tensor.pieces()[0].storage->size;
  }
  if (written > limits::free_growth) limits::expansion.enforce((written - limits::free_growth) / stored);
}

void name_lost_tensors(WeightFile& file) {
  Defect& defect = file.defects.front();
  for (const Tensor& tensor : file.tensors) {
    if (tensor.pieces().empty() && tensor.element_count() > 0) defect.tensors.emplace_back(tensor.name);
  }
  if (defect.tensors.empty()) return;
  defect.message += fmt::format(", which cuts off {} of its {}", with_commas(defect.tensors.size()),
                                count_of(file.tensors.size(), "tensor"));
}

}  // namespace

void read_pickle_facts(WeightFile& file) {
  // That of a distributed optimizer has three records for every chunk.
  const pickle::FoldRecord drop = [](pickle::Value /*record*/) { return pickle::Value(); };
  const TorchFile torch(file.file, base_name(file.name) == ".metadata" ? drop : nullptr);
  take_facts(torch, file);
  if (!file.defects.empty()) return;
  if (const auto defect = defect_while([&] { torch.require_storages(); }))
    file.defects.push_back(*defect);
  else if (const auto flaw = torch.directory_defect())
    file.defects.push_back(*flaw);
}

void read_state_dict(WeightFile& file) {
  TorchFile torch(file.file);
  take_facts(torch, file);
  const bool is_cut = torch.defect() && torch.defect()->kind == Defect::Kind::truncated && torch.root().is_mapping();
  if (torch.defect() && !is_cut) return;
  if (auto what = describe_non_dictionary(torch)) {
    file.pickle->opaque.push_back({OpaqueEntry::Kind::unusable, "", std::move(*what)});
    return;
  }
  try {
    read_entries(torch, WeightsFinder().find(torch.root(), *file.pickle), file);
    check_expansion(file);
    if (is_cut) name_lost_tensors(file);
    if (const auto defect = torch.directory_defect()) file.defects.push_back(*defect);
  } catch (const FormatError& error) {
    file.tensors = {};
    if (!is_cut) file.defects.push_back(defect_of(error));
  }
}

}  // namespace ckpt_doctor
