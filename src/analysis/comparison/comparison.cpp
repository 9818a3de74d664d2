#include "analysis/comparison/comparison.hpp"

#include <cmath>
#include <unordered_set>

#include "analysis/comparison/pairing.hpp"
#include "analysis/comparison/shares.hpp"
#include "analysis/loaders/name_tables.hpp"
#include "base/executor.hpp"
#include "formats/json/json.hpp"
#include "values/blocks.hpp"

namespace ckpt_doctor::comparison {
namespace {

bool is_metered(const WeightSet& set) {
  return std::ranges::any_of(set.files, [](const WeightFile& file) { return file.file && file.file->is_metered(); });
}

std::string kind_of(const Weight& weight) {
  const std::string_view module = weight.module();
  if (weight.is_table()) return is_one_of(module, {"output", "lm_head", "embed_out"}) ? "the head" : "the embedding";
  if (has(weight.key, ".experts.") || module.ends_with("_exps")) return "the experts";
  return std::string(module) + (weight.key.ends_with(".bias") ? ".bias" : "");
}

// The converter computes the first, and some classes stored the others.
bool is_derived(const Weight& weight) {
  return weight.key.starts_with("rope_f") || weight.key.ends_with("inv_freq") ||
         name_tables().may_hold_infinity.match(weight.key) ||
         (weight.packed == nullptr && weight.stored->blocks() == nullptr && !info(weight.stored->dtype).is_float);
}

struct Pair {
  const Weight* copy;
  const Weight* source;
  const Weight* base;
  Cause layout = Cause::none;  // in which the source was found
  std::string obstacle{};
};

class Comparer {
 public:
  Comparer(Side& copy, Side& source, Side* base) : copy_(copy), source_(source), base_(base) {
    std::vector<Side*> sides{&copy, &source};
    if (base != nullptr) sides.push_back(base);
    align(sides);
    head_size_ = head_size_of(sides);
    pair_up();
    const bool is_remote = std::ranges::any_of(sides, [](const Side* side) { return is_metered(side->set); });
    sample_size_ = is_remote ? 4096 : std::clamp<std::uint64_t>((16 << 20) / (pairs_.size() + 1), 4096, 256 << 10);
    if (!is_remote) choose_token_rows();
  }

  Comparison run(bool is_deep) && {
    sample_all();
    if (is_rotated()) return {.unchecked = {{"the quantizer rotated the weights", {copy_.set.name()}}}};
    is_rescaled_ = may_be_rescaled();
    if (is_rescaled_) sample_all();
    result_.is_unrelated = is_unrelated();
    if (!result_.is_unrelated) for_each_pair([&](std::size_t place) { try_other_layouts(place); });
    if (is_deep && !result_.is_unrelated) measure_in_full();
    std::vector<Compared> judged;
    for (std::size_t place = 0; place < pairs_.size(); ++place) {
      judge(pairs_[place], result_.weights[place]);
      if (pairs_[place].obstacle.empty()) {
        judged.push_back(std::move(result_.weights[place]));
      } else {
        result_.unchecked[pairs_[place].obstacle].emplace_back(result_.weights[place].name);
      }
    }
    result_.weights = std::move(judged);
    judge_shares(result_.weights);
    return std::move(result_);
  }

 private:
  void pair_up() {
    const std::vector<const Weight*> in_copy = counterparts(source_, copy_);
    const std::vector<const Weight*> in_base =
        base_ != nullptr ? counterparts(source_, *base_) : std::vector<const Weight*>(in_copy.size());
    std::vector<Pair> lost;
    for (std::size_t place = 0; place < in_copy.size(); ++place) {
      const Pair pair{in_copy[place], &source_.weights[place], in_base[place]};
      if (pair.copy == nullptr) {
        if (!is_derived(*pair.source) && !pair.source->is_tied_head) lost.push_back(pair);
      } else if (!pair.copy->is_tied_head || !pair.source->is_tied_head) {
        pairs_.push_back(pair);
        result_.weights.push_back(
            {pair.copy->stored->name, kind_of(*pair.copy), pair.copy->encoding(), pair.source->rank > 1});
      }
    }
    const std::unordered_set<const Weight*> paired(in_copy.begin(), in_copy.end());
    for (const Weight& weight : copy_.weights) {
      if (!paired.contains(&weight) && !is_derived(weight) && !weight.is_tied_head)
        result_.unchecked["no tensor of the source was matched with it"].emplace_back(weight.stored->name);
    }
    for (const Side* side : {&copy_, &source_}) {
      if (!side->undecoded.empty())
        std::ranges::copy(side->undecoded, std::back_inserter(result_.unchecked["its encoding has no decoder"]));
    }
    // While the copy has weights that are not understood, they may be these.
    if (result_.unchecked.empty()) std::ranges::for_each(lost, [&](const Pair& pair) { note_loss(pair); });
  }

  void note_loss(const Pair& pair) {
    result_.only_in_source.emplace_back(pair.source->stored->name);
    // A GGUF file leaves a vision tower to another file.
    if (base_ == nullptr ||
        (!copy_.converted_as().empty() && (pair.base != nullptr || !is_tested_conversion(copy_.converted_as()))))
      return;
    const bool is_trained =
        pair.base == nullptr || pair.base->rows != pair.source->rows || pair.base->columns != pair.source->columns;
    bool differs = false;
    if (!is_trained)
      defect_while([&] {
        differs = !measure_sample({source_.matrix_of(*pair.source), base_->matrix_of(*pair.base)}, 4096, 0).agrees();
      });
    if (is_trained || differs) result_.trained_and_lost.emplace_back(pair.source->stored->name);
  }

  // A run may train only the rows of its special tokens.
  void choose_token_rows() {
    if (source_.model == nullptr) return;
    constexpr std::size_t most_at_each_end = 64;
    const Tokenizer& tokenizer = source_.model->tokenizer();
    for (std::size_t place = 0; place < tokenizer.added.size(); ++place) {
      if (place < most_at_each_end || place + most_at_each_end >= tokenizer.added.size())
        token_rows_.push_back(tokenizer.added[place].id);
    }
    const auto last = tokenizer.vocabulary != nullptr ? tokenizer.vocabulary->last() : std::nullopt;
    token_count_ = last ? last->id + 1 : 0;
    for (const AddedToken& token : tokenizer.added) {
      if (token.stated_id) token_count_ = std::max(token_count_, token.id + 1);
    }
  }

  [[nodiscard]] static bool has_one_shape(const Pair& pair) {
    return pair.copy->columns == pair.source->columns &&
           (pair.copy->rows == pair.source->rows || pair.source->is_table());
  }

  // Gives the source or the base the layout that a copy with this fault has.
  [[nodiscard]] Matrix in_layout(Cause layout, Matrix matrix) const {
    if (layout == Cause::not_permuted) return with_halves_apart(std::move(matrix), head_size_);
    if (layout == Cause::permuted) return with_halves_interleaved(std::move(matrix), head_size_);
    if (layout == Cause::plus_one || layout == Cause::less_one)
      return plus(std::move(matrix), layout == Cause::plus_one ? 1 : -1);
    return layout == Cause::transposed ? transposed(std::move(matrix)) : matrix;
  }

  [[nodiscard]] Operands operands_of(const Pair& pair) const {
    Operands operands{copy_.matrix_of(*pair.copy), in_layout(pair.layout, source_.matrix_of(*pair.source))};
    const Weight* base = pair.base;
    if (base != nullptr && base->columns == pair.source->columns &&
        (base->rows == pair.source->rows || (pair.source->is_table() && pair.layout == Cause::none))) {
      operands.base = in_layout(pair.layout, base_->matrix_of(*base));
      if (can_cast(base->stored->dtype) && !base->is_plus_one) operands.base_dtype = base->stored->dtype;
    }
    operands.margin = copy_.is_calibrated() || source_.is_calibrated() ? 3.5 : 1.4;
    operands.is_rescaled = is_rescaled_ && pair.source->rank > 1;
    operands.is_shifted = pair.copy->is_plus_one || pair.source->is_plus_one || pair.layout == Cause::plus_one ||
                          pair.layout == Cause::less_one;
    return operands;
  }

  void attempt(Pair& pair, const std::function<void()>& step) const {
    try {
      if (pair.obstacle.empty()) step();
    } catch (const FormatError& error) {
      pair.obstacle = error.what();
    } catch (const OverBudget& error) {
      pair.obstacle = error.what();
    }
  }

  void for_each_pair(const std::function<void(std::size_t)>& work) {
    parallel_for(sample_size_ > 4096 ? Work::computing : Work::waiting, pairs_.size(),
                 [&](std::size_t place) { attempt(pairs_[place], [&] { work(place); }); });
  }

  [[nodiscard]] Measurement sample_of(const Pair& pair) const {
    std::vector<std::uint64_t> rows;
    if (pair.source->is_table()) (rows = token_rows_).push_back(std::min(pair.copy->rows, pair.source->rows) - 1);
    return measure_sample(operands_of(pair), sample_size_, NameIndex::hash_of(pair.source->key), rows);
  }

  void sample_all() {
    for_each_pair([&](std::size_t place) {
      if (has_one_shape(pairs_[place])) result_.weights[place].measurement = sample_of(pairs_[place]);
    });
  }

  [[nodiscard]] bool has_quantizer(const std::function<bool(const Side&)>& test) const {
    return std::ranges::any_of(std::array{&copy_, &source_}, [&](const Side* side) {
      return side->quantization && side->is_calibrated() && test(*side);
    });
  }

  // Smoothing moves a factor from each norm into the matrices that follow it.
  [[nodiscard]] bool may_be_rescaled() const {
    const auto is_other_norm = [](const Compared& weight) {
      return !weight.is_matrix && !weight.measurement.agrees() && !is_explained_by_share(weight.measurement);
    };
    return has_quantizer([&](const Side& side) {
      return side.quantization.value().method == "awq" || std::ranges::any_of(result_.weights, is_other_norm);
    });
  }

  // A rotation needs norms without weights, so it moves them into the matrices, and leaves ones.
  [[nodiscard]] bool is_rotated() const {
    const auto is_emptied = [](const Compared& weight) {
      const Measurement& measured = weight.measurement;
      return !weight.is_matrix && has(weight.kind, "norm") && !measured.agrees() &&
             measured.errors.copy == measured.count;
    };
    return has_quantizer([&](const Side& side) {
      const auto is_set = [&](const Json& pointer) {
        return json::is_truthy(json::find(*side.quantization.value().settings, pointer.get<std::string>()));
      };
      const Json& pointers = comparison_table().at("rotation_settings");
      return std::any_of(pointers.begin(), pointers.end(), is_set) || std::ranges::any_of(result_.weights, is_emptied);
    });
  }

  static bool has_no_likeness(const Measurement& measurement) {
    return !measurement.agrees() && !(measurement.correlation() > 0.5);
  }

  [[nodiscard]] bool is_unrelated() const {
    std::size_t matrices = 0;
    std::size_t unlike = 0;
    for (std::size_t place = 0; place < pairs_.size(); ++place) {
      if (!result_.weights[place].is_matrix || !pairs_[place].obstacle.empty()) continue;
      ++matrices;
      const Measurement& measured = result_.weights[place].measurement;
      if (!has_one_shape(pairs_[place]) || (has_no_likeness(measured) && !is_explained_by_share(measured))) ++unlike;
    }
    // Tables of tokens are laid out alike in every format.
    const auto is_same_table = [](const Compared& weight) {
      return weight.kind == "the embedding" && weight.measurement.correlation() > 0.5;
    };
    return 4 * unlike > 3 * matrices && std::ranges::none_of(result_.weights, is_same_table);
  }

  void try_other_layouts(std::size_t place) {
    Pair& pair = pairs_[place];
    Measurement& measurement = result_.weights[place].measurement;
    if (has_one_shape(pair) && (measurement.agrees() || is_explained_by_share(measurement))) return;
    std::vector<Cause> layouts;
    if (has_one_shape(pair) && is_rotated_by_heads(*pair.source, head_size_))
      layouts = {Cause::not_permuted, Cause::permuted};
    if (has_one_shape(pair) && pair.source->rank == 1)
      layouts.insert(layouts.end(), {Cause::plus_one, Cause::less_one});
    if (pair.copy->rows == pair.source->columns && pair.copy->columns == pair.source->rows)
      layouts.push_back(Cause::transposed);
    for (const Cause layout : layouts) {
      const Pair other{pair.copy, pair.source, pair.base, layout};
      const Measurement tried = sample_of(other);
      if (!tried.agrees() && !(tried.relative(tried.errors.error) < 0.25 && has_no_likeness(measurement))) continue;
      pair = other;
      measurement = tried;
      return;
    }
  }

  void measure_in_full() {
    constexpr std::uint64_t tile_size = 32 << 10;
    std::vector<std::uint64_t> sizes(pairs_.size());  // as if each tile were full, and in 16 bits
    for (std::size_t place = 0; place < pairs_.size(); ++place) {
      if (result_.weights[place].measurement.count > 0)
        attempt(pairs_[place],
                [&] { sizes[place] = Tiling(operands_of(pairs_[place]), tile_size).count() * 2 * tile_size; });
    }
    const std::vector<Slice> slices = cut_into_slices(sizes);
    std::vector<std::pair<Pair, Measurement>> parts =
        transformed(slices, [&](const Slice& slice) { return std::pair(pairs_[slice.item], Measurement()); });
    for_each_slice(slices, "comparing", [&](std::size_t place) {
      attempt(parts[place].first, [&] {
        const Operands operands = operands_of(parts[place].first);
        const Tiling tiles(operands, tile_size);
        for (std::uint64_t at = slices[place].begin; at < slices[place].end; at += 2 * tile_size)
          parts[place].second += measure(operands, tiles[at / (2 * tile_size)]);
      });
    });
    for (std::size_t place = 0; place < slices.size(); ++place) {
      Measurement& whole = result_.weights[slices[place].item].measurement;
      // One wrong row shows better in the sample's small tiles.
      if (slices[place].begin == 0) whole = {.has_wrong_tile = whole.has_wrong_tile};
      whole += parts[place].second;
      if (!parts[place].first.obstacle.empty()) pairs_[slices[place].item].obstacle = parts[place].first.obstacle;
    }
  }

  // Why a weight may differ in a sound copy; "" if it must not.
  [[nodiscard]] std::string excuse_for(const Pair& pair) const {
    if (is_rescaled_ && pair.source->rank <= 1) return "the quantizer rescaled it";
    if (copy_.converted_as().empty() != source_.converted_as().empty()) {
      const std::string architecture = copy_.converted_as() + source_.converted_as();
      if (!is_tested_conversion(architecture))
        return fmt::format("it is not known how the converter lays out {}", architecture.substr(0, 40));
    }
    const bool is_of_mlx = has_quantizer([](const Side& side) { return side.quantization.value().method == "mlx"; });
    return is_of_mlx && (pair.source->rank != 2 || pair.source->stored->shape().size() > 2)
               ? "MLX may have laid it out differently"
               : "";
  }

  void judge(Pair& pair, Compared& weight) const {
    const Measurement& measured = weight.measurement;
    const std::string excuse = excuse_for(pair);
    const bool has_lost_rows =
        pair.source->is_table() &&
        pair.copy->rows < std::min(pair.source->rows, token_count_ > 0 ? token_count_ : UINT64_MAX);
    if (measured.count == 0) {
      weight.cause = Cause::shape;
    } else if (pair.layout != Cause::none && excuse.empty()) {
      weight.cause = pair.layout;
    } else if (measured.agrees()) {
      // The converter leaves out the rows of placeholders for images.
      if (has_lost_rows && excuse.empty() &&
          !contains(comparison_table().at("converter").value(copy_.converted_as(), Strings()), "shifts"))
        weight.cause = Cause::lost_rows;
    } else {
      weight.cause = is_explained_by_share(measured) ? Cause::scaled
                     : has_no_likeness(measured)     ? Cause::unrelated
                                                     : Cause::different;
    }
    if (weight.cause != Cause::none && weight.cause != Cause::scaled && pair.obstacle.empty()) pair.obstacle = excuse;
  }

  const Side& copy_;
  const Side& source_;
  const Side* base_;
  std::vector<Pair> pairs_;  // one for each of the result's weights
  Comparison result_;
  std::uint64_t head_size_ = 0;
  std::uint64_t sample_size_ = 0;  // in values of each weight
  std::vector<std::uint64_t> token_rows_;
  std::uint64_t token_count_ = 0;
  bool is_rescaled_ = false;
};

}  // namespace

Comparison compare_values(Side& copy, Side& source, Side* base, bool is_deep) {
  return Comparer(copy, source, base).run(is_deep);
}

}  // namespace ckpt_doctor::comparison
