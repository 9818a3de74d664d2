#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

#include "analysis/chat/markers.hpp"
#include "analysis/context/language_model.hpp"
#include "analysis/loaders/chat_templates.hpp"
#include "analysis/loaders/name_tables.hpp"
#include "base/executor.hpp"
#include "engine/rule.hpp"
#include "formats/json/json.hpp"
#include "values/moments.hpp"

namespace ckpt_doctor::rules::untrained_weights {
namespace {

// In fewer values, a trained matrix can pass for a random one.
constexpr std::uint64_t least_values = 4096;

bool is_readable_matrix(const Tensor& tensor) {
  if (tensor.shape().size() != 2 || !can_cast(tensor.stored_dtype) || tensor.element_count() < least_values)
    return false;
  bool is_remote = false;
  for_each_storage(tensor, [&](const StoragePtr& storage) { is_remote = is_remote || storage->file->is_metered(); });
  return !is_remote;
}

// The distributions that a model's matrices are drawn from before training.
class Initialisation {
 public:
  Initialisation(const Json& config, std::size_t layer_count) {
    for (const char* pointer : {"/initializer_range", "/text_config/initializer_range", "/init_std"}) {
      if (const Json* stated = json::find(config, pointer); stated != nullptr && stated->is_number() && *stated > 0)
        deviations_.push_back(*stated);
    }
    deviations_.push_back(0.02);
    // GPT-2 scales what it adds to the residual stream.
    if (type_named_in(config) == "gpt2")
      deviations_.push_back(deviations_[0] / std::sqrt(2.0 * static_cast<double>(layer_count)));
  }

  // Within four standard errors, widened by that share.
  [[nodiscard]] bool fits(const Moments& moments, std::uint64_t columns, double slack) const {
    const auto is_drawn_from = [&](double deviation, double kurtosis) {
      return std::abs(moments.deviation() / deviation - 1) <= slack + 4 / std::sqrt(2 * moments.count) &&
             std::abs(moments.kurtosis() - kurtosis) <= 3 * slack + 4 * std::sqrt(24 / moments.count);
    };
    // The last is what torch gives a Linear.
    return std::ranges::any_of(deviations_, [&](double deviation) { return is_drawn_from(deviation, 3); }) ||
           is_drawn_from(1 / std::sqrt(3.0 * static_cast<double>(columns)), 1.8);
  }

  [[nodiscard]] bool is_certain(const Tensor& tensor) const {
    const Matrix matrix = matrix_of(tensor);
    return fits(sample_moments(matrix, 1), matrix.columns, 0) &&
           fits(sample_moments(matrix, 256), matrix.columns, 0.0005);
  }

 private:
  std::vector<double> deviations_;
};

using Layer = std::vector<const Tensor*>;

// The matrices of each layer of the longest stack. One expert stands for all.
std::map<std::uint64_t, Layer> layers_in(const std::vector<const Tensor*>& tensors) {
  constexpr std::size_t most_of_a_layer = 16;
  std::map<std::string_view, std::map<std::uint64_t, Layer>> stacks;
  std::string_view start;
  Layer* layer = nullptr;
  for (const Tensor* tensor : tensors) {
    const std::string_view name = tensor->name;
    if (layer == nullptr || !name.starts_with(start)) {
      const std::size_t number = name.find_first_of("0123456789");
      const std::size_t end = name.find('.', number);
      const auto place = end == std::string_view::npos || number == 0 || name[number - 1] != '.'
                             ? std::nullopt
                             : parse_number(name.substr(number, end - number));
      layer = place ? &stacks[name.substr(0, number)][*place] : nullptr;
      start = name.substr(0, end + 1);
    }
    if (layer != nullptr && layer->size() < most_of_a_layer && is_readable_matrix(*tensor)) layer->push_back(tensor);
  }
  std::map<std::uint64_t, Layer> longest;
  for (auto& [prefix, layers] : stacks) {
    std::erase_if(layers, [](const auto& one) { return one.second.empty(); });
    if (layers.size() > longest.size()) longest = std::move(layers);
  }
  return longest;
}

std::vector<float> row_of(const Matrix& table, std::uint64_t row) {
  return table.values_in({row, 1, 0, table.columns});
}

double distance(const std::vector<float>& left, const std::vector<float>& right) {
  return std::transform_reduce(left.begin(), left.end(), right.begin(), 0.0, std::plus(),
                               [](double one, double other) { return (one - other) * (one - other); });
}

// Tells the rows that a resize or a pretraining left alone from those of tokens that were seen.
class RowJudge {
 public:
  RowJudge(const Tensor& table, const Initialisation& initialisation)
      : table_(matrix_of(table)), initialisation_(initialisation), usual_(sample_moments(table_, 3)) {}

  [[nodiscard]] bool is_untrained(std::uint64_t id) {
    if (id >= table_.rows || !(usual_.deviation() > 0)) return false;
    const std::vector<float> row = row_of(table_, id);
    Moments own;
    own.add(row);
    const double ratio = own.deviation() / usual_.deviation();
    if (ratio < 0.01) return true;
    if (initialisation_.fits(own, table_.columns, 0) && std::abs(std::log(ratio)) > 0.4) return true;
    return ratio < 0.95 && is_mean(row);
  }

 private:
  // resize_token_embeddings gives each new row the mean of the others.
  bool is_mean(const std::vector<float>& row) {
    const std::uint64_t count = std::min<std::uint64_t>(table_.rows, 256);
    if (mean_.empty()) {
      std::vector<std::vector<float>> rows(count);
      parallel_for(Work::waiting, count,
                   [&](std::size_t i) { rows[i] = row_of(table_, (2 * i + 1) * table_.rows / (2 * count)); });
      mean_.resize(table_.columns);
      for (const std::vector<float>& other : rows)
        std::ranges::transform(mean_, other, mean_.begin(),
                               [&](float sum, float value) { return sum + value / static_cast<float>(count); });
      for (const std::vector<float>& other : rows) spread_ += distance(other, mean_) / static_cast<double>(count);
    }
    return distance(row, mean_) < 2.5 * spread_ / 256;  // which is how well the sample gives the mean
  }

  Matrix table_;
  const Initialisation& initialisation_;
  Moments usual_;
  std::vector<float> mean_;
  double spread_ = 0;
};

void check_token_rows(const Model& model, const Tensor* head, const Initialisation& initialisation,
                      Findings& findings) {
  const std::vector<TemplateCopy> copies = model.templates();
  const TemplateCopy* used = default_template(copies, model.own_files != nullptr ? model.own_files->name() : "");
  // A model can learn to read a token whose embedding stays as it began, but it writes one only by its row of the head.
  const Tensor* table = used == nullptr ? nullptr : head != nullptr ? head : model.embedding();
  if (table == nullptr || !is_readable_matrix(*table) || table->shape()[1] > 1 << 16 || findings.ignores(table->name))
    return;
  const Strings markers = chat::all_markers(*chat::prompts_of(used->text, chat::tokens_of(model)));
  const auto stops = model.stops();
  RowJudge judge(*table, initialisation);
  Strings untrained;
  bool must_be_written = false;
  constexpr std::size_t most_markers = 16;
  for (const std::string& marker : std::span(markers).first(std::min(markers.size(), most_markers))) {
    const auto id = model.tokenizer().id_of(marker);
    if (!id || is_media_placeholder({marker}) || !judge.is_untrained(*id)) continue;
    untrained.push_back(token_label(model.tokenizer(), *id));
    // A base model is often published with the template of its chat model, but not with its stop token.
    must_be_written = must_be_written || (stops && contains(stops->ids, *id) && !contains(stops->spelled, *id)) ||
                      model.tokenizer().special_id("eos_token") == id;
  }
  if (untrained.empty()) return;
  Finding& finding = findings.add(must_be_written ? Severity::warning : Severity::note, model.weights->name(),
                                  "the chat template uses {}, which the model has never learned", listing(untrained));
  finding.tensors = {table->name.str()};
  finding.help = "train the embedding and the head too, as modules_to_save or trainable_token_indices does in a LoRA";
}

void report(const Model& model, const std::string& what, const Layer& tensors, Findings& findings) {
  Finding& finding = findings.add(Severity::error, model.weights->name(),
                                  "{} still as initialised, in a model that is otherwise trained", what);
  finding.list_tensors(names_of(tensors));
  finding.help = "look for \"newly initialized\" in the log of the script that loaded and saved it";
  finding.blocks_repair = false;
}

void check(const Context& context, const Model& model, Findings& findings) {
  if (!model.weights->is_intact() || model.loader == info(Library::diffusers).name) return;
  const TensorLookup& tensors = context.tensors(*model.weights);
  const std::map<std::uint64_t, Layer> by_number = layers_in(tensors.all());
  const std::vector<std::pair<std::uint64_t, Layer>> layers(by_number.begin(), by_number.end());
  if (layers.size() < 2 || layers.size() > 512) return;
  const Initialisation initialisation(model.own_files == nullptr ? context.checkpoint.config() : Json::object(),
                                      layers.size());
  std::vector<char> is_trained(layers.size());
  std::vector<char> is_untrained(layers.size());
  parallel_for(Work::waiting, layers.size(), [&](std::size_t i) {
    const Layer& layer = layers[i].second;
    const Matrix first = matrix_of(*layer[0]);
    const Moments moments = sample_moments(first, 1);
    // A run from scratch that has only begun leaves every layer near its start.
    is_trained[i] = static_cast<char>(moments.deviation() > 0 && !initialisation.fits(moments, first.columns, 0.05));
    is_untrained[i] = static_cast<char>(
        initialisation.fits(moments, first.columns, 0) &&
        std::ranges::all_of(layer, [&](const Tensor* tensor) { return initialisation.is_certain(*tensor); }));
  });
  if (2 * static_cast<std::size_t>(std::ranges::count(is_trained, 1)) < layers.size()) return;

  Strings numbers;
  Layer untrained;
  for (std::size_t i = 0; i < layers.size(); ++i) {
    if (is_untrained[i] == 0) continue;
    numbers.push_back(std::to_string(layers[i].first));
    untrained.insert(untrained.end(), layers[i].second.begin(), layers[i].second.end());
  }
  if (!numbers.empty())
    report(model, fmt::format(fmt::runtime(numbers.size() == 1 ? "layer {} is" : "layers {} are"), listing(numbers)),
           untrained, findings);
  const Tensor* head = nullptr;
  for (const char* name : {"lm_head.weight", "output.weight", "embed_out.weight", "language_model.lm_head.weight"})
    head = head != nullptr ? head : tensors.find(name);
  if (head != nullptr && is_readable_matrix(*head) && initialisation.is_certain(*head))
    return report(model, "the head is", {head}, findings);
  if (const Tensor* embedding = model.embedding();
      embedding != nullptr && is_readable_matrix(*embedding) && initialisation.is_certain(*embedding))
    return report(model, "the embedding is", {embedding}, findings);
  check_token_rows(model, head, initialisation, findings);
}

}  // namespace

Rule rule() {
  return {
      .name = "untrained-weights",
      .stage = Stage::values,
      .summary = "A head, a layer or a chat token is as it was initialised, in a trained model.",
      .explanation =
          "It loads without a word, and the model writes nonsense or never ends its turn. A matrix counts as "
          "untrained if up to a million of its values have the deviation and the kurtosis of a fresh one. A token's "
          "row of the head does if it is zero, random, or the mean of the others. That is a warning if the model is "
          "meant to stop at the token, and otherwise a note. A model whose layers are mostly near their start is not "
          "judged, and neither are quantized weights, adapters, or files on the Hub.",
      .cause =
          "A script loaded weights under other names, filled in the rest at random, and saved the result. Or tokens "
          "were added for a LoRA that trains neither the embedding nor the head.",
      .check = on_tensors(check),
      .quick_check = on_tensors(check),
  };
}

}  // namespace ckpt_doctor::rules::untrained_weights
