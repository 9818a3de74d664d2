#include "analysis/comparison/shares.hpp"

#include <cmath>

namespace ckpt_doctor::comparison {
namespace {

using Group = std::vector<Compared*>;

constexpr double slack = 0.15;  // for what a quantizer's search does to the change

Measurement total_in(const Group& group) {
  Measurement total;
  for (const Compared* weight : group) total += weight->measurement;
  return total;
}

Share share_in(const Group& group) { return share_of(total_in(group)); }

// A model has up to 100,000 weights, so one must be far out.
bool is_wrong(const Group& group) {
  if (group.empty()) return false;
  const Share share = share_in(group);
  return std::max(share.least - share.value, share.value - 1) > slack + 4.5 * share.uncertainty;
}

bool is_near(const Share& share, double value) {
  return std::abs(share.value - value) <= 0.05 + 0.05 * std::abs(value) + 3 * share.uncertainty;
}

bool has_less_than_rounding_leaves(const Share& share) { return share.value + 3 * share.uncertainty < share.least / 2; }

// A merge in 16 bits rounds small changes away, which makes a scale look smaller. Large changes show it as it was. They
// lie on weights near zero, though, which a coarse quantizer rounds to zero.
double scale_in(const Group& group) {
  const Measurement total = total_in(group);
  const ChangeSums& sums = total.changes;
  const bool is_clear = total.relative(total.noise) < 0.015 && sums.large_change > 0.02 * sums.change;
  return is_clear ? 1 + sums.error_large_change / sums.large_change : share_of(total).value;
}

// `alike` are the weights that show the scale. One is named only for what the simpler causes do not fit.
void name_cause(const Group& group, const Group& alike) {
  const double scale = scale_in(alike);
  const double doubt = 0.1 + 3 * std::min(share_in(alike).uncertainty, 0.05);
  for (Compared* weight : group) {
    weight->cause = std::abs(scale) <= doubt       ? Cause::absent
                    : std::abs(scale - 2) <= doubt ? Cause::twice
                                                   : Cause::scaled;
    weight->share = scale;
  }
}

}  // namespace

bool is_explained_by_share(const Measurement& measurement) {
  if (measurement.changes.change == 0) return false;
  const Share share = share_of(measurement);
  // Two merges in 16 bits are each rounded.
  const double allowed = measurement.allowed + 0x1p-15 * std::max(measurement.errors.source, measurement.errors.copy);
  const double uncertainty = std::sqrt(share.residual / measurement.count / measurement.changes.change);
  return share.residual <= allowed && std::abs(share.value - 1) > 0.02 + 4 * uncertainty;
}

void judge_shares(std::vector<Compared>& weights) {
  std::map<std::string, Group> wrong;  // by kind
  std::map<std::string, Group> open;
  for (Compared& weight : weights) {
    if (!weight.has_change() || (weight.cause != Cause::none && weight.cause != Cause::scaled)) continue;
    (weight.cause == Cause::scaled || is_wrong({&weight}) ? wrong : open)[weight.kind].push_back(&weight);
  }
  const auto condemn = [&](Group& group) {
    for (Compared* weight : std::exchange(group, {})) wrong[weight->kind].push_back(weight);
  };
  Group rest;
  for (auto& [kind, group] : open) {
    // Those that are found one by one are the ones whose noise happens to add to the fault.
    const bool is_like_others =
        wrong.contains(kind) && is_near(share_in(group), share_in(wrong[kind]).value) && !is_near(share_in(group), 1);
    if (is_like_others || is_wrong(group)) condemn(group);
    rest.insert(rest.end(), group.begin(), group.end());
  }
  if (is_wrong(rest)) condemn(rest);
  if (wrong.empty()) return;

  Group all;
  for (const auto& [kind, group] : wrong) all.insert(all.end(), group.begin(), group.end());
  const Share common = share_in(all);
  // If no weight shows that it has its change, those that cannot be judged alone share the fault of the others.
  const auto is_like_all = [&](Compared* weight) { return is_near(share_in({weight}), common.value); };
  if (!rest.empty() && is_near(share_in(rest), common.value) && std::ranges::all_of(rest, is_like_all) &&
      (all.size() > rest.size() || has_less_than_rounding_leaves(share_in(rest))))
    condemn(rest);
  for (const auto& [kind, group] : wrong) name_cause(group, is_near(share_in(group), common.value) ? all : group);
}

}  // namespace ckpt_doctor::comparison
