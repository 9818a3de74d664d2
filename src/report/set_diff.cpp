#include "report/set_diff.hpp"

#include <cmath>

#include "base/wording.hpp"
#include "model/names.hpp"
#include "report/json_output.hpp"

namespace ckpt_doctor {
namespace {

std::string change_label(const TensorPair& pair) {
  const auto& [left, right] = pair;
  Strings parts;
  if (left->shape() != right->shape())
    parts.push_back(fmt::format("shape {} against {}", shape_text(left->shape()), shape_text(right->shape())));
  if (left->type_name() != right->type_name())
    parts.push_back(fmt::format("{} against {}", left->type_name(), right->type_name()));
  return join(parts, ", ");
}

JsonOutput side_as_json(const Tensor& tensor) { return {{"dtype", tensor.type_name()}, {"shape", tensor.shape()}}; }

}  // namespace

SetDiff::SetDiff(const WeightSet& left, const WeightSet& right) {
  const TensorLookup lefts(left.tensors());
  const TensorLookup rights(right.tensors());
  std::vector<TensorPair> measurable;
  for (const Tensor* tensor : lefts.all()) {
    const Tensor* other = rights.find(tensor->name);
    if (other == nullptr) {
      only_left_.emplace_back(tensor->name);
    } else if (can_measure(*tensor, *other)) {
      measurable.emplace_back(tensor, other);
    } else {
      changes_.push_back({{tensor, other}, std::nullopt});
    }
  }
  for (const Tensor* tensor : rights.all()) {
    if (!lefts.contains(tensor->name)) only_right_.emplace_back(tensor->name);
  }
  const std::vector<Difference> differences = measure_differences(measurable);
  for (std::size_t i = 0; i < measurable.size(); ++i) {
    if (differences[i].count > 0 || measurable[i].first->dtype != measurable[i].second->dtype) {
      changes_.push_back({measurable[i], differences[i]});
    } else {
      ++equal_count_;
    }
  }
  std::ranges::sort(changes_, natural_less, [](const Change& one) { return std::string_view(one.pair.first->name); });
  for (Strings* names : {&only_left_, &only_right_}) std::sort(names->begin(), names->end(), natural_less);
  const std::vector<TensorPair> changed = transformed(changes_, &Change::pair);
  is_only_rounded_ = !changed.empty() && !left.is_self_contained && only_left_.empty() && only_right_.empty() &&
                     are_equal_but_for_rounding(changed);
}

std::string SetDiff::verdict() const {
  if (is_equal()) return fmt::format("Equal: {}, bit for bit.", count_of(equal_count_, "tensor"));
  if (is_only_rounded_)
    return fmt::format("Equal but for rounding: {} cast, {} bit for bit.", count_of(changes_.size(), "tensor"),
                       with_commas(equal_count_));
  return fmt::format("Different: {} changed, {} equal, {} on one side only.", count_of(changes_.size(), "tensor"),
                     with_commas(equal_count_), with_commas(only_left_.size() + only_right_.size()));
}

Strings SetDiff::lines(const std::string& left_name, const std::string& right_name) const {
  Strings lines;
  for (const NameGroup& group : fold_names(only_left_))
    lines.push_back(fmt::format("{}: only in {}", group.text, left_name));
  for (const NameGroup& group : fold_names(only_right_))
    lines.push_back(fmt::format("{}: only in {}", group.text, right_name));
  const std::vector<TensorPair> pairs = transformed(changes_, &Change::pair);
  const Strings names = names_of(transformed(pairs, &TensorPair::first));
  const Strings labels = transformed(pairs, change_label);
  for (const NameGroup& group : fold_names(names, labels)) {
    Difference total;
    std::uint64_t elements = 0;
    for (const std::size_t member : group.members) {
      const Difference own = changes_[member].values.value_or(Difference{});
      total = {total.count + own.count, std::max(total.largest, own.largest)};
      elements += changes_[member].pair.first->element_count();
    }
    Strings parts{labels[group.members[0]]};
    if (changes_[group.members[0]].values) {
      parts.push_back(total.count == 0 ? "the same values"
                                       : fmt::format("largest difference {:.3g}, in {} of {}", total.largest,
                                                     with_commas(total.count), count_of(elements, "value")));
    }
    std::erase(parts, "");
    lines.push_back(group.text + ": " + join(parts, ", "));
  }
  return lines;
}

JsonOutput SetDiff::as_json() const {
  JsonOutput changed = JsonOutput::array();
  for (const Change& change : changes_) {
    const bool has_largest = change.values && std::isfinite(change.values->largest);
    changed.push_back({{"name", change.pair.first->name},
                       {"a", side_as_json(*change.pair.first)},
                       {"b", side_as_json(*change.pair.second)},
                       {"differing_values", change.values ? JsonOutput(change.values->count) : JsonOutput()},
                       {"largest_difference", has_largest ? JsonOutput(change.values->largest) : JsonOutput()}});
  }
  return {{"version", 1},
          {"equal", is_equal()},
          {"equal_but_for_rounding", is_equal() || is_only_rounded_},
          {"equal_tensors", equal_count_},
          {"only_in_a", only_left_},
          {"only_in_b", only_right_},
          {"changed", changed}};
}

}  // namespace ckpt_doctor
