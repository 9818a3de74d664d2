#include "rules/model/siblings.hpp"

#include <map>

#include "engine/audits.hpp"
#include "rules/soundness.hpp"

namespace ckpt_doctor::rules {
namespace {

using Member = std::map<std::string_view, const Shape*>;  // by the rest of the name
using Series = std::map<std::uint64_t, Member>;

// Groups tensors under the last numbered list in their names, so that experts are compared within their layer.
std::map<std::string_view, Series> find_series(const std::vector<const Tensor*>& tensors) {
  std::map<std::string_view, Series> all;
  for (const Tensor* tensor : tensors) {
    const std::string_view name = tensor->name;
    const auto segments = split(name, '.');
    for (std::size_t i = segments.size() - 1; i-- > 1;) {
      const auto number = parse_number(segments[i]);
      if (!number || !is_one_of(segments[i - 1], {"layers", "layer", "h", "blocks", "block", "experts"})) continue;
      const auto start = static_cast<std::size_t>(segments[i].data() - name.data());
      all[name.substr(0, start)][*number][name.substr(start + segments[i].size())] = &tensor->shape;
      break;
    }
  }
  return all;
}

bool is_alike(const Member& left, const Member& right) {
  return std::equal(left.begin(), left.end(), right.begin(), right.end(), [](const auto& one, const auto& other) {
    return one.first == other.first && *one.second == *other.second;
  });
}

// A gap among modules of a few tensors each is an activation in a Sequential, not a lost layer.
void find_gaps(std::string_view prefix, const Series& series, OddSiblings& odd) {
  const Member& first = series.begin()->second;
  const bool is_uniform =
      std::all_of(series.begin(), series.end(), [&](const auto& member) { return is_alike(first, member.second); });
  const std::uint64_t last = series.rbegin()->first;
  if (!is_uniform || series.size() < 2 || first.size() < 3 || last > 2 * series.size() + 8) return;
  // A list that starts at 1 or later may only leave out the layers of another kind.
  for (std::uint64_t number = series.begin()->first; number < last; ++number) {
    if (!series.contains(number)) odd.absent_members.push_back(fmt::format("{}{}", prefix, number));
  }
}

void find_outlier(std::string_view prefix, const Series& series, OddSiblings& odd) {
  if (series.size() < 3) return;
  const Member& first = series.begin()->second;
  const Member& last = series.rbegin()->second;
  const Member& second = std::next(series.begin())->second;
  const Member& usual = is_alike(first, second) || is_alike(first, last) ? first : second;
  // A plain stack of linear layers, such as a box predictor, ends in another width.
  if (usual.size() < 3) return;
  const auto is_unusual = [&](const auto& member) { return !is_alike(usual, member.second); };
  if (std::count_if(series.begin(), series.end(), is_unusual) != 1) return;
  const auto& [number, outlier] = *std::find_if(series.begin(), series.end(), is_unusual);
  // A layer with tensors of its own is of another kind, on purpose.
  if (std::any_of(outlier.begin(), outlier.end(), [&](const auto& tensor) { return !usual.contains(tensor.first); }))
    return;
  for (const auto& [rest, shape] : usual) {
    const auto own = outlier.find(rest);
    const bool is_first_norm = number == 0 && has(lower_case(rest), "norm");  // the embedding's norm often does its job
    if (own == outlier.end() && !is_first_norm)
      odd.absent_tensors.push_back(fmt::format("{}{}{}", prefix, number, rest));
    if (own != outlier.end() && *own->second != *shape && number != 0)
      odd.odd_shapes.push_back(fmt::format("{}{}{}", prefix, number, rest));
  }
}

}  // namespace

OddSiblings compare_siblings(const Context& context, const WeightSet& set) {
  OddSiblings odd;
  if (is_decided(audit_of(context, set))) return odd;
  for (const auto& [prefix, series] : find_series(context.tensors(set).all())) {
    find_gaps(prefix, series, odd);
    find_outlier(prefix, series, odd);
  }
  return odd;
}

}  // namespace ckpt_doctor::rules
