#include "analysis/weights/layer_counts.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "analysis/loaders/name_tables.hpp"
#include "base/wording.hpp"

namespace ckpt_doctor::rules {
namespace {

struct StatedCount {
  std::string field;
  std::uint64_t layers = 0;
  std::uint64_t further = 0;  // for multi-token prediction, which may follow in the same stack or be left out
  bool is_main = false;       // of the language model. Only its stack is sure to be stored whole.
  bool is_reused = false;     // the model may run one stored layer several times
};

void collect_counts(const Json& level, const std::string& path, std::vector<StatedCount>& counts) {
  const NameTables& names = name_tables();
  StatedCount common;
  common.is_main = path.empty() || names.language_model_configs.match(path);
  for (const auto& item : level.items()) {
    const bool is_on = item.value() != false && item.value() != 0 && item.value() != 1 && !item.value().empty();
    common.is_reused |= is_on && names.layer_reuse_fields.match(item.key());
    if (item.value().is_number_unsigned() && names.further_layer_fields.match(item.key()))
      common.further = item.value();
  }
  for (const auto& item : level.items()) {
    if (item.value().is_object()) collect_counts(item.value(), path + item.key() + ".", counts);
    if (!item.value().is_number_unsigned() || !names.layer_count_fields.match(item.key())) continue;
    StatedCount& count = counts.emplace_back(common);
    count.field = path + item.key();
    count.layers = item.value();
  }
}

std::vector<StatedCount> counts_in(const Json& config) {
  std::vector<StatedCount> counts;
  collect_counts(config, "", counts);
  return counts;
}

std::uint64_t depth_of(const Stack& stack) { return stack.rbegin()->first + 1; }

bool explains(const StatedCount& count, const Stack& stack) {
  const std::uint64_t depth = depth_of(stack);
  if (count.is_reused && count.layers % depth == 0) return true;
  // A vision tower is often stored without its last layer, which is not used.
  if (depth < count.layers) return !count.is_main && depth + 1 == count.layers;
  // Some models keep their embedding and their head in the same list.
  return depth - count.layers <= count.further || (depth - count.layers <= 2 && !is_uniform(stack));
}

bool is_of_layers(std::string_view prefix, const Stack& stack) {
  const auto holds_layer = [](const auto& member) { return is_layer(member.second); };
  return prefix.find_first_of("0123456789") == std::string_view::npos && !prefix.ends_with("experts.") &&
         depth_of(stack) == stack.size() &&
         2 * static_cast<std::size_t>(std::count_if(stack.begin(), stack.end(), holds_layer)) > stack.size();
}

}  // namespace

std::string WrongDepth::text() const {
  return fmt::format("{} stored under {}, and config.json has {} = {}", count_is(stored, "layer"), owner_of(stack),
                     field, stated);
}

bool has_count(const Json& config, std::uint64_t layers) {
  const std::vector<StatedCount> counts = counts_in(config);
  return std::any_of(counts.begin(), counts.end(), [&](const StatedCount& one) { return one.layers == layers; });
}

std::optional<WrongDepth> find_wrong_depth(const Json& config, const Stacks& stacks) {
  const std::vector<StatedCount> counts = counts_in(config);
  std::vector<const Stacks::value_type*> of_layers;
  for (const auto& entry : stacks) {
    if (is_of_layers(entry.first, entry.second)) of_layers.push_back(&entry);
  }
  constexpr std::size_t most = 64;  // no model has more of either
  if (counts.size() > most || of_layers.size() > most) return std::nullopt;
  std::optional<WrongDepth> nearest;
  for (const StatedCount& count : counts) {
    if (std::any_of(stacks.begin(), stacks.end(), [&](const auto& one) { return explains(count, one.second); }))
      continue;
    for (const auto* entry : of_layers) {
      const Stack& stack = entry->second;
      const std::uint64_t depth = depth_of(stack);
      const bool is_only_pair = of_layers.size() == 1 && counts.size() == 1;
      // Among several, a count is taken for a stack's only if the two are close.
      const bool is_pair = is_only_pair || (depth < count.layers && depth >= count.layers - count.layers / 2);
      if (!is_pair || std::any_of(counts.begin(), counts.end(), [&](const auto& one) { return explains(one, stack); }))
        continue;
      if (!nearest || count.layers - depth < nearest->stated - nearest->stored)
        nearest = {std::string(entry->first), depth, count.field, count.layers};
    }
  }
  return nearest;
}

}  // namespace ckpt_doctor::rules
