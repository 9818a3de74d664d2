#include "analysis/conversion/name_map.hpp"

#include <nlohmann/json.hpp>
#include <unordered_map>

#include "base/cursor.hpp"
#include "base/limits.hpp"
#include "formats/json/json.hpp"
#include "model/names.hpp"
#include "model/views.hpp"
#include "values/compare.hpp"

namespace ckpt_doctor::conversion {
namespace {

// Each group of heads has its queries, its key and its value.
std::vector<Tensor> deinterleave(const Tensor& fused, const Sizes& sizes) {
  const std::uint64_t queries = checked_product(sizes.heads / sizes.key_heads, sizes.head_dim);
  const std::uint64_t rows = checked_product(checked_sum(sizes.heads, 2 * sizes.key_heads), sizes.head_dim);
  if (fused.shape().empty() || fused.shape()[0] != rows || sizes.heads % sizes.key_heads != 0)
    malformed("{} has the shape {}, and the config's heads need {} rows", fused.name, shape_text(fused.shape()), rows);
  std::vector<std::vector<Tensor>> kinds(3);
  for (const Tensor& group : split_evenly(fused, 0, sizes.key_heads)) {
    kinds[0].push_back(narrow(group, 0, 0, queries));
    kinds[1].push_back(narrow(group, 0, queries, sizes.head_dim));
    kinds[2].push_back(narrow(group, 0, queries + sizes.head_dim, sizes.head_dim));
  }
  return transformed(kinds, [](const std::vector<Tensor>& parts) { return concatenate(parts, 0); });
}

// Meta's RoPE turns neighbouring rows of a head together, and transformers' a row of each half.
Tensor permute_rope(const Tensor& tensor, const Sizes& sizes) {
  if (tensor.shape().empty() || sizes.head_dim % 2 != 0 || tensor.shape()[0] % sizes.head_dim != 0)
    malformed("{} has the shape {}, which is not made of heads of {}", tensor.name, shape_text(tensor.shape()),
              sizes.head_dim);
  std::vector<Tensor> halves;
  for (const Tensor& head : split_evenly(tensor, 0, tensor.shape()[0] / sizes.head_dim)) {
    for (const std::uint64_t first : {0U, 1U}) halves.push_back(narrow(head, 0, first, sizes.head_dim / 2, 2));
  }
  return concatenate(halves, 0);
}

class Mapper {
 public:
  Mapper(const Strings& maps, const Sizes& sizes) : sizes_(sizes) {
    for (const std::string& map : maps) {
      for (const auto& row : json::table("name_maps.json").at("maps").at(map).items())
        rows_[row.key()] = row.value().get<Strings>();
    }
  }

  void add(Tensor tensor, std::uint64_t depth) {
    limits::pickle_depth.enforce(depth);
    const auto match = find_row(tensor.name);
    if (!match) {
      limits::described_tensors.enforce(mapped.tensors.size() + 1);
      limits::tensor_pieces.enforce(piece_count_ += tensor.pieces().size());
      return mapped.tensors.push_back(std::move(tensor));
    }
    const std::span<const std::string> targets = std::span(*match->row).subspan(1);
    std::vector<Tensor> results = operate(match->row->front(), tensor, targets.size());
    if (targets.size() > 1 && results.size() != targets.size())
      malformed("{} has the shape {}, which is not made of {} parts", tensor.name, shape_text(tensor.shape()),
                targets.size());
    for (std::size_t i = 0; i < results.size(); ++i) {
      results[i].name = filled_in(targets[targets.size() > 1 ? i : 0], *match, i);
      add(std::move(results[i]), depth + 1);
    }
  }

  Mapped mapped;

 private:
  struct Match {
    const Strings* row = nullptr;  // an operation, and the names of its results
    std::vector<std::string_view> numbers;
    std::string_view rest;
  };

  // The longest key wins. `#` stands for a number, and a last `*` for any rest that does not begin with one.
  [[nodiscard]] std::optional<Match> find_row(std::string_view name) const {
    std::optional<Match> best;
    std::vector<std::string_view> numbers;
    std::string key;
    for (const std::string_view segment : split(name, '.')) {
      const bool is_number = parse_number(segment).has_value();
      if (const auto row = is_number ? rows_.end() : rows_.find(key + '*'); row != rows_.end())
        best = {&row->second, numbers, name.substr(static_cast<std::size_t>(segment.data() - name.data()))};
      if (is_number) numbers.push_back(segment);
      (key += is_number ? "#" : segment) += '.';
    }
    key.pop_back();
    const auto row = rows_.find(key);
    return row == rows_.end() || has(name, "#") ? best : Match{&row->second, numbers};
  }

  // A `#` that the name has no number for gets the result's place in its stack.
  static std::string filled_in(std::string_view target, const Match& match, std::size_t place) {
    std::string name;
    std::size_t used = 0;
    for (const char letter : target) {
      if (letter == '#') {
        name += used < match.numbers.size() ? std::string(match.numbers[used++]) : std::to_string(place);
      } else {
        name += letter == '*' ? match.rest : std::string_view(&letter, 1);
      }
    }
    return name;
  }

  std::vector<Tensor> operate(const std::string& operation, const Tensor& tensor, std::size_t target_count) {
    if (operation == "rename") return {tensor};
    if (operation == "unstack") return unstack(tensor);
    if (operation == "slice") return split_evenly(tensor, 0, target_count);
    if (operation == "deinterleave") return deinterleave(tensor, sizes_);
    if (operation == "permute_rope") return {permute_rope(tensor, sizes_)};
    if (operation == "cut_padding") return {without_padding(tensor)};
    mapped.left_behind.emplace_back(tensor.name);
    if (operation == "leave_if_zero" && !holds_only_zeros(tensor)) mapped.lost.emplace_back(tensor.name);
    return {};
  }

  Tensor without_padding(const Tensor& table) {
    if (sizes_.vocabulary == 0 || table.shape().empty() || table.shape()[0] <= sizes_.vocabulary) return table;
    mapped.padding_rows = table.shape()[0] - sizes_.vocabulary;
    return narrow(table, 0, 0, sizes_.vocabulary);
  }

  Sizes sizes_;
  std::unordered_map<std::string, Strings> rows_;
  std::uint64_t piece_count_ = 0;
};

}  // namespace

const Json& dialect_table(const std::string& dialect) {
  return json::table("name_maps.json").at("dialects").at(dialect);
}
const Json& family_table(const std::string& model_type) {
  return json::table("name_maps.json").at("families").at(model_type);
}

Mapped apply_maps(const Strings& maps, const std::vector<Tensor>& tensors, const Sizes& sizes) {
  if (sizes.heads == 0 || sizes.key_heads == 0 || sizes.head_dim == 0)
    malformed("nothing gives the number and size of its heads");
  Mapper mapper(maps, sizes);
  for (const Tensor& tensor : tensors) mapper.add(tensor, 0);
  const auto names =
      transformed(mapper.mapped.tensors, [](const Tensor& tensor) { return std::string_view(tensor.name); });
  if (const auto name = first_repeated(names)) malformed("two of its tensors stand for {}", *name);
  return std::move(mapper.mapped);
}

}  // namespace ckpt_doctor::conversion
