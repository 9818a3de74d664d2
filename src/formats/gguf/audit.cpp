#include "formats/gguf/audit.hpp"

#include <nlohmann/json.hpp>
#include <set>

#include "base/limits.hpp"
#include "formats/gguf/table.hpp"

namespace ckpt_doctor::gguf {
namespace {

// The names that the table's shapes use. A size that is not known is left out.
using Sizes = std::map<std::string, std::uint64_t, std::less<>>;

// llama.cpp takes the sizes of the first layer for all layers of these architectures.
Sizes sizes_of(const GgufModel& model) {
  Sizes sizes;
  const auto set = [&](const char* name, std::optional<std::uint64_t> size) {
    if (size > 0) sizes[name] = size.value_or(0);
  };
  const auto width = model.number("*.embedding_length");
  const auto inner = model.number("*.feed_forward_length");
  const auto used = model.number("*.expert_used_count");
  set("width", width);
  set("inner", inner);
  set("experts", model.number("*.expert_count"));
  if (inner && used > 0) set("expert_inner", *inner / used.value_or(1));
  set("expert_inner", model.number("*.expert_feed_forward_length"));
  set("shared_inner", inner);
  set("shared_inner", model.number("*.expert_shared_feed_forward_length"));
  const GgufValue* labels = model.header.find(model.key("*.classifier.output_labels"));
  set("labels", labels != nullptr ? labels->count : 1);
  // tokenizer-mismatch compares the embedding with the tokens.
  if (const Shape* embedding = model.dimensions_of("token_embd.weight"); embedding != nullptr && embedding->size() > 1)
    set("tokens", (*embedding)[1]);
  const std::uint64_t heads = model.number("*.attention.head_count").value_or(0);
  if (heads == 0 || !width) return sizes;
  const std::uint64_t head_size = model.number("*.attention.key_length").value_or(*width / heads);
  const std::uint64_t key_heads = model.number("*.attention.head_count_kv").value_or(heads);
  set("head_size", head_size);
  set("rotations", model.number("*.rope.dimension_count").value_or(head_size) / 2);
  set("queries", is_in_table("queries_as_wide_as_the_model", model.architecture) ? *width : head_size * heads);
  set("keys", head_size * key_heads);
  set("values", model.number("*.attention.value_length").value_or(*width / heads) * key_heads);
  return sizes;
}

std::optional<Shape> evaluate_shape(std::string_view text, const Sizes& sizes) {
  Shape shape;
  for (const std::string_view axis : split(text, ',')) {
    shape.push_back(0);
    for (const std::string_view term : split(axis, '+')) {
      const auto size = sizes.find(trim(term));
      if (size == sizes.end()) return std::nullopt;
      shape.back() += size->second;
    }
  }
  return shape;
}

// Whether two shapes are the same but for trailing dimensions of 1.
bool have_same_size(Shape left, Shape right) {
  const std::size_t rank = std::max(left.size(), right.size());
  left.resize(rank, 1);
  right.resize(rank, 1);
  return left == right;
}

void add_misshapen(const GgufModel::Stored& stored, const Shape& dimensions, TensorAudit& audit) {
  audit.misshapen.push_back({stored.place, {dimensions.rbegin(), dimensions.rend()}, {}});
}

void add_missing_layer(std::uint64_t layer, TensorAudit& audit) {
  audit.missing.push_back({fmt::format("blk.{}", layer), {}, architecture::Absence::layer});
}

class TableAudit {
 public:
  TableAudit(const GgufModel& model, std::uint64_t layers) : model_(model), layers_(layers), sizes_(sizes_of(model)) {}

  TensorAudit run() && {
    for (const Json* part : parts_of(model_.architecture)) {
      const Json tensors = part->value("tensors", Json::object());
      for (const auto& tensor : tensors.items()) compare_kind(tensor.key(), tensor.value(), part->value("when", ""));
    }
    for (const auto& [name, tensor] : model_.tensors) {
      // Some quantizers add a scale to any matrix.
      const bool is_scale = is_one_of(last_segment(name), {"scale", "input_scale"}) &&
                            taken_.contains(std::string(owner_of(name)) + ".weight");
      if (!taken_.contains(name) && !is_scale) audit_.unexpected.push_back({tensor.place, false});
    }
    return std::move(audit_);
  }

 private:
  [[nodiscard]] bool holds(std::string_view condition, std::uint64_t layer) const {
    if (condition.starts_with('!')) return !holds(condition.substr(1), layer);
    if (condition == "experts") return sizes_.contains("experts");
    if (condition == "longrope") return model_.header.text(model_.key("*.rope.scaling.type")) == "longrope";
    return condition.empty() || model_.tensors.contains(fmt::format("blk.{}.attn_qkv.weight", layer));
  }

  void compare_kind(const std::string& pattern, const std::string& stated, const std::string& condition) {
    const bool is_optional = stated.starts_with('?');
    const auto wanted = evaluate_shape(stated.substr(is_optional ? 1 : 0), sizes_);
    const std::size_t hole = pattern.find('#');
    Strings absent;
    std::uint64_t present = 0;
    for (std::uint64_t layer = 0; layer < (hole == std::string::npos ? 1 : layers_); ++layer) {
      if (!holds(condition, layer)) continue;
      const std::string name =
          hole == std::string::npos ? pattern : std::string(pattern).replace(hole, 1, std::to_string(layer));
      const Shape* found = model_.dimensions_of(name);
      taken_.insert(name);
      present += found != nullptr ? 1 : 0;
      if (found == nullptr) {
        absent.push_back(name);
      } else if (wanted && !have_same_size(*found, *wanted)) {
        add_misshapen(model_.tensors.at(name), *wanted, audit_);
      }
    }
    if (is_optional && present == 0) return;
    for (std::string& name : absent)
      audit_.missing.push_back(
          {std::move(name), {}, is_optional ? architecture::Absence::uneven : architecture::Absence::damage});
  }

  const GgufModel& model_;
  std::uint64_t layers_;
  Sizes sizes_;
  std::set<std::string> taken_;
  TensorAudit audit_;
};

TensorAudit compare_layers(const GgufModel& model, std::optional<std::uint64_t> layers) {
  TensorAudit audit;
  Stack stack;
  for (const auto& [name, tensor] : model.tensors) {
    const auto segments = split(name, '.');
    const auto layer = segments.size() > 2 && segments[0] == "blk" ? parse_number(segments[1]) : std::nullopt;
    if (!layer) continue;
    stack[*layer][std::string_view(name).substr(4 + segments[1].size())] = &tensor.dimensions;
    if (layers && layer >= layers) audit.unexpected.push_back({tensor.place, false});
  }
  if (stack.empty()) {
    if (layers > 0 && !is_in_table("without_blocks", model.architecture) && model.header.has_known_architecture)
      for (std::uint64_t layer = 0; layer < layers; ++layer) add_missing_layer(layer, audit);
    return audit;
  }
  // A list with an entry for each layer can single one out, or leave it without tensors.

  for (const auto& [key, value] : model.header.keys) {
    for (std::uint64_t i = 0; value.is_array && value.count == layers && value.number(i); ++i)
      audit.lists[key].push_back(value.number(i).value_or(0));
  }
  const std::uint64_t prediction_layers = model.number("*.nextn_predict_layers").value_or(0);
  // A draft for speculative decoding holds only those layers.
  if (prediction_layers > 0 && layers && stack.begin()->first + prediction_layers >= *layers) return audit;
  const GgufValue* heads = model.header.find(model.key("*.attention.head_count"));
  for (std::uint64_t layer = 0; layer < layers.value_or(0); ++layer) {
    if (!stack.contains(layer) && !(heads != nullptr && heads->is_array && heads->number(layer) == 0))
      add_missing_layer(layer, audit);
  }
  if (prediction_layers > 0 && !audit.missing.empty() && audit.missing.size() <= prediction_layers &&
      stack.rbegin()->first + audit.missing.size() < layers)
    audit.advice = "it is the prediction layer; set its count in config.json to 0 and convert again, or use --no-mtp";
  if (layers && prediction_layers <= *layers) stack.erase(stack.lower_bound(*layers - prediction_layers), stack.end());
  if (!stack.empty()) audit.stacks["blk."] = std::move(stack);
  return audit;
}

void compare_embedding(const GgufModel& model, TensorAudit& audit) {
  const std::string name = "token_embd.weight";
  const auto width = model.number("*.embedding_length");
  if (!model.header.has_known_architecture || !width || is_in_table("with_other_embeddings", model.architecture) ||
      model.number("*.nextn_predict_layers") > 0)
    return;
  const Shape* found = model.dimensions_of(name);
  if (found == nullptr) {
    audit.missing.push_back({name, {}});
  } else if (!found->empty() && found->front() != width) {
    Shape wanted = *found;
    wanted.front() = *width;
    add_misshapen(model.tensors.at(name), wanted, audit);
  }
}

}  // namespace

TensorAudit audit_tensors(const GgufModel& model) {
  auto layers = model.number("*.block_count");
  if (layers > limits::gguf_layers.most) layers.reset();
  if (!model.has_all_parts) return {};
  const bool is_in_full = layers && !parts_of(model.architecture).empty();
  TensorAudit audit = is_in_full ? TableAudit(model, *layers).run() : compare_layers(model, layers);
  audit.class_name = model.architecture.empty() ? "the model" : model.architecture.substr(0, 40);
  std::ranges::sort(audit.missing, natural_less, &architecture::Missing::name);
  if (is_in_full) return audit;
  compare_embedding(model, audit);
  audit.undecided = model.architecture.empty() || !parts_of(model.architecture).empty()
                        ? fmt::format("the keys of {} do not describe them", model.name())
                        : fmt::format("the layers of a GGUF {} are only counted, and compared with each other",
                                      model.architecture.substr(0, 40));
  return audit;
}

}  // namespace ckpt_doctor::gguf
