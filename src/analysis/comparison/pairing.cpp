#include "analysis/comparison/pairing.hpp"

#include <map>
#include <numeric>
#include <unordered_map>
#include <unordered_set>

#include "analysis/loaders/name_tables.hpp"
#include "analysis/weights/name_mapping.hpp"
#include "formats/json/json.hpp"

namespace ckpt_doctor::comparison {
namespace {

std::uint64_t first_stated(const std::vector<Side*>& sides, const char* pointer) {
  // The source's comes first, since the copy's may be the very fault.
  for (const Side* side : {sides[1], sides[0]}) {
    if (const auto size = json::find_unsigned(side->settings, pointer); size && size < 1U << 24U) return *size;
  }
  return 0;
}

// The names that the converter may give a weight of a folder, the likeliest first.
Strings converted_names(std::string_view key) {
  const Json& table = json::table("gguf_names.json");
  const bool has_suffix = is_one_of(last_segment(key), {"weight", "bias"});
  const std::string suffix = has_suffix ? "." + std::string(last_segment(key)) : "";
  Strings segments;
  Strings numbers;  // of the layer, and then of the expert
  for (const std::string_view segment : split(has_suffix ? owner_of(key) : key, '.')) {
    const bool is_number = parse_number(segment).has_value();
    const bool is_expert = is_number && numbers.size() == 1 && segments.back() == "experts";
    if (is_number && (numbers.empty() || is_expert)) numbers.emplace_back(segment);
    if (!is_expert) segments.emplace_back(is_number && !contains(segments, "#") ? "#" : segment);
  }
  for (; !segments.empty(); segments.erase(segments.begin())) {
    for (const std::string& module : {"model." + join(segments, "."), join(segments, ".")}) {
      if (!table.contains(module)) continue;
      return transformed(table.at(module).get<Strings>(), [&](std::string name) {
        if (has(name, "#") && !numbers.empty()) name.replace(name.find('#'), 1, numbers[0]);
        if (numbers.size() > 1) name += "." + numbers[1];
        return name + suffix;
      });
    }
    if (!contains(comparison_table().at("outer_modules"), Json(segments[0]))) break;
  }
  return {};
}

// The names of a GGUF file, and those that its fused tensors stand for or are made of.
std::unordered_set<std::string> names_in(const Side& converted) {
  std::unordered_set<std::string> names{"output.weight"};
  const auto fused = comparison_table().at("fused").get<std::map<std::string, Strings>>();
  for (const Weight& weight : converted.weights) {
    names.insert(weight.key);
    const std::string module(weight.module());
    const auto add = [&](const std::string& other) {
      names.insert(std::string(weight.key).replace(weight.key.rfind(module), module.size(), other));
    };
    for (const auto& [whole, parts] : fused) {
      if (module == whole) std::ranges::for_each(parts, add);
      if (module == parts[0]) add(whole);
    }
  }
  return names;
}

// Two norms of a layer may have one name among their candidates. The norm with fewer candidates gets it.
void take_converted_names(Side& side, std::unordered_set<std::string> free) {
  std::multimap<std::size_t, std::pair<Weight*, Strings>> by_choice;
  for (Weight& weight : side.weights) {
    Strings names = converted_names(weight.key);
    std::erase_if(names, [&](const std::string& name) { return !free.contains(name); });
    const std::size_t count = names.size();
    by_choice.insert({count, {&weight, std::move(names)}});
  }
  for (auto& [count, choice] : by_choice) {
    const auto name = std::ranges::find_if(choice.second, [&](const std::string& one) { return free.erase(one) > 0; });
    if (name != choice.second.end()) choice.first->key = *name;
  }
}

void split_fused(Side& side, const std::vector<Side*>& sides) {
  const std::uint64_t queries = first_stated(sides, "/num_attention_heads") * head_size_of(sides);
  const std::uint64_t keys = first_stated(sides, "/num_key_value_heads") * head_size_of(sides);
  const Json& fused = comparison_table().at("fused");
  std::vector<Weight> weights;
  for (Weight& weight : side.weights) {
    const std::string module(weight.module());
    const Strings parts =
        fused.contains(module) && weight.key.ends_with(".weight") ? fused.at(module).get<Strings>() : Strings();
    const Shape sizes = parts.size() == 3 ? Shape{queries, keys, keys} : Shape{weight.rows / 2, weight.rows / 2};
    if (parts.empty() || contains(sizes, 0U) || std::reduce(sizes.begin(), sizes.end()) != weight.rows) {
      weights.push_back(std::move(weight));
      continue;
    }
    for (std::size_t part = 0; part < parts.size(); weight.first_row += sizes[part++]) {
      Weight& own = weights.emplace_back(weight);
      own.key.replace(own.key.rfind(module), module.size(), parts[part]);
      own.rows = sizes[part];
    }
  }
  side.weights = std::move(weights);
}

bool is_head(const Weight& weight) {
  return weight.key == "output.weight" || ends_with_segments(weight.key, "lm_head.weight");
}

// A model without a head of its own uses its embedding.
void add_tied_head(Side& side, const std::string& key) {
  const auto is_embedding = [](const Weight& weight) {
    return weight.key == "token_embd.weight" || name_tables().is_embedding(weight.key);
  };
  const auto embedding = std::ranges::find_if(side.weights, is_embedding);
  const bool is_untied = side.converted_as().empty() && (side.model == nullptr || !side.model->stops());
  if (std::ranges::any_of(side.weights, is_head) || embedding == side.weights.end() || is_untied) return;
  Weight head = *embedding;
  head.key = key;
  head.is_tied_head = true;
  side.weights.push_back(std::move(head));
}

}  // namespace

std::uint64_t head_size_of(const std::vector<Side*>& sides) {
  const std::uint64_t stated = first_stated(sides, "/head_dim");
  return stated > 0 ? stated
                    : first_stated(sides, "/hidden_size") /
                          std::max<std::uint64_t>(first_stated(sides, "/num_attention_heads"), 1);
}

bool is_rotated_by_heads(const Weight& weight, std::uint64_t head_size) {
  const std::uint64_t length = weight.rank == 1 ? weight.columns : weight.rows;
  return is_one_of(weight.module(), {"q_proj", "k_proj", "attn_q", "attn_k"}) && head_size > 0 && head_size % 2 == 0 &&
         length % head_size == 0;
}

bool is_tested_conversion(const std::string& architecture) {
  return comparison_table().at("converter").contains(architecture);
}

void align(const std::vector<Side*>& sides) {
  const auto converted = std::ranges::find_if(sides, [](const Side* side) { return !side->converted_as().empty(); });
  const std::unordered_set<std::string> names =
      converted != sides.end() ? names_in(**converted) : std::unordered_set<std::string>();
  const Strings steps = converted != sides.end()
                            ? comparison_table().at("converter").value((*converted)->converted_as(), Strings())
                            : Strings();
  std::string head;
  for (Side* side : sides) {
    const bool is_to_convert = converted != sides.end() && side->converted_as().empty();
    if (is_to_convert) take_converted_names(*side, names);
    for (Weight& weight : side->weights) {
      if (is_head(weight) && head.empty()) head = weight.key;
      if (!is_to_convert || !contains(steps, "transposes") || weight.rank != 2 || !weight.key.starts_with("blk."))
        continue;
      weight.is_transposed = true;
      std::swap(weight.rows, weight.columns);
    }
    split_fused(*side, sides);
    const std::uint64_t head_size = head_size_of(sides);
    for (Weight& weight : side->weights) {
      if (!is_to_convert || !names.contains(weight.key)) continue;
      if (contains(steps, "interleaves") && is_rotated_by_heads(weight, head_size))
        weight.interleaved_head_size = head_size;
      weight.is_plus_one = contains(steps, "shifts") && weight.key.ends_with("norm.weight");
    }
  }
  for (Side* side : head.empty() ? std::vector<Side*>() : sides) add_tied_head(*side, head);
}

std::vector<const Weight*> counterparts(const Side& side, const Side& other) {
  std::unordered_map<std::string_view, const Weight*> unpaired;
  for (const Weight& weight : other.weights) unpaired.emplace(weight.key, &weight);
  std::vector<const Weight*> found;
  std::vector<NamedShape> own_names;
  std::vector<std::size_t> places;
  for (const Weight& weight : side.weights) {
    const auto entry = unpaired.extract(weight.key);
    if (!entry) own_names.push_back({weight.key});
    if (!entry) places.push_back(found.size());
    found.push_back(entry ? entry.mapped() : nullptr);
  }
  if (own_names.empty() || unpaired.empty() || !side.converted_as().empty() || !other.converted_as().empty())
    return found;
  // The same modules may lie under other prefixes.
  std::vector<const Weight*> rest;
  for (const Weight& weight : other.weights) {
    if (unpaired.contains(weight.key)) rest.push_back(&weight);
  }
  for (const NamePattern& pattern :
       find_name_patterns(own_names, transformed(rest, [](const Weight* weight) { return NamedShape{weight->key}; }))) {
    if (!pattern.rival.empty() || pattern.guesses_numbers || (!pattern.dropped.empty() && !pattern.inserted.empty()))
      continue;
    for (const auto& [own, others] : pattern.pairs) found[places[own]] = rest[others];
  }
  return found;
}

}  // namespace ckpt_doctor::comparison
