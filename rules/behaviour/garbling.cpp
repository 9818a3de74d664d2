#include "rules/behaviour/garbling.hpp"

#include "rules/behaviour/figures.hpp"

namespace ckpt_doctor::rules {
namespace {

constexpr double initial_unevenness = 1.6;  // at most, in all matrices of a layer
constexpr double trained_unevenness = 10;
constexpr std::uint64_t small_model = 10'000'000;  // parameters in its layers
constexpr std::uint64_t large_model = 60'000'000;
constexpr double english_letters_per_token = 3.3;
constexpr double poor_prose = 3;
constexpr double poor_copy = 1;
constexpr std::uint64_t longest_distance = 2000;
constexpr std::uint64_t small_vocabulary = 3000;

constexpr std::string_view use_own_text =
    "if the model is not for plain English, pass --run-text FILE with text that it should know";

class GarblingJudge {
 public:
  GarblingJudge(const Trial& trial, const Losses& losses) : trial_(trial), losses_(losses), guess_(guess_of(trial)) {}

  [[nodiscard]] std::optional<Garbling> judge() const {
    if (auto found = better_alternative()) return found;
    if (auto found = untrained_layers()) return found;
    auto found = cannot_predict() ? std::optional(poor_prediction()) : poor_copying();
    if (found) excuse(*found);
    return found;
  }

 private:
  [[nodiscard]] bool is_small() const { return trial_.parameters < small_model; }

  // A quantized model has no figures for its layers.
  [[nodiscard]] bool is_well_trained() const {
    if (trial_.layers.empty()) return !is_small();
    const auto count = std::ranges::count_if(
        trial_.layers, [](const LayerWeights& one) { return one.unevenness >= trained_unevenness; });
    return 4 * count >= std::ssize(trial_.layers);
  }

  // Damage leaves a model unsure, or without any idea of what follows what. Overfitting does neither.
  [[nodiscard]] bool is_overfitted() const {
    return losses_.entropy.value_or(guess_) <= std::min(2.6, 0.65 * losses_.prose) &&
           losses_.misranked.value_or(1) <= 0.12;
  }

  // Whether a copy keeps at least this share of the loss that the same tokens have at first sight.
  [[nodiscard]] bool fails_to_copy(const std::optional<double>& copy, double share) const {
    return copy && *copy >= poor_copy && *copy >= share * losses_.unseen.value_or(losses_.prose);
  }
  [[nodiscard]] bool copies() const { return losses_.copy && !fails_to_copy(losses_.copy, 0.5); }

  // Text in a small alphabet, such as a protein, is never much easier than a guess.
  [[nodiscard]] double hopeless_loss() const {
    if (trial_.has_users_text) return guess_ * (trial_.vocabulary < small_vocabulary ? 0.98 : 0.65);
    return guess_ * (trial_.kind == Trial::Kind::encoder_decoder ? 0.6 : 0.5);
  }
  [[nodiscard]] bool cannot_predict() const { return losses_.prose >= hopeless_loss(); }

  [[nodiscard]] bool is_cure(const Alternative& other) const {
    const Losses& then = other.losses;
    // Whatever blunts an overfitted model lowers its loss.
    if (then.prose >= hopeless_loss() || (is_overfitted() && then.prose >= poor_prose)) return false;
    if (!then.copy || trial_.kind != Trial::Kind::causal)
      return losses_.prose - then.prose >= std::max(0.1, 0.05 * losses_.prose);
    // A larger RoPE base also stretches a sound model beyond the length that it was trained on, but harms its prose.
    const auto worst_copy = [](const Losses& one) { return std::max(one.copy.value_or(0), one.far_copy.value_or(0)); };
    return losses_.prose - then.prose >= 0.02 && worst_copy(losses_) >= 0.75 &&
           worst_copy(then) <= 0.4 * worst_copy(losses_);
  }

  [[nodiscard]] std::optional<Garbling> better_alternative() const {
    const Alternative* best = nullptr;
    for (const Alternative& other : trial_.alternatives) {
      if (is_cure(other) && (best == nullptr || other.losses.prose < best->losses.prose)) best = &other;
    }
    if (best == nullptr) return std::nullopt;
    const std::string figures = losses_text(trial_, best->losses);
    if (best->key == "rows")
      return Garbling{Severity::error,
                      "the model cannot copy text, because the rows of its queries and keys are in the wrong order",
                      fmt::format("With the rows of each head reordered, its loss is {}.", figures),
                      best->value == "unconverted"
                          ? "they are in Meta's order; convert the model again, and permute q_proj and k_proj"
                          : "they were permuted once too often; convert the model again without that step"};
    if (best->key == "layers")
      return Garbling{
          Severity::error, "the model's layers are in the wrong order",
          fmt::format("They are sorted as text, with 10 before 2. In numeric order, its loss is {}.", figures),
          "convert the model again, and sort its layers by their numbers"};
    const bool is_rope = best->key == "rope_theta";
    return Garbling{Severity::error,
                    is_rope ? "the model cannot copy text over a distance, and can with another RoPE base"
                            : "the model predicts text better with another activation than its config's",
                    fmt::format("With {} at {}, its loss is {}.", best->key, best->value, figures),
                    fmt::format("set {} in config.json to the value that the model was trained with; {} is the best of "
                                "the few that were tried",
                                best->key, best->value)};
  }

  // One such layer in the middle of a model hardly shows in its loss.
  [[nodiscard]] std::optional<Garbling> untrained_layers() const {
    Strings names;
    for (const LayerWeights& layer : trial_.layers) {
      if (layer.unevenness <= initial_unevenness) names.push_back(layer.name);
    }
    if (names.empty() || !is_well_trained()) return std::nullopt;
    return Garbling{
        Severity::error,
        fmt::format("{} {} still as initialised, in a trained model", listing(names), names.size() == 1 ? "is" : "are"),
        "Every matrix there is plain noise, unlike those of the other layers.",
        "a load that missed these weights made them up, and the model was then saved; go back to the save before",
        names};
  }

  [[nodiscard]] Garbling poor_prediction() const {
    Garbling found{Severity::error, trial_.has_users_text ? "the model cannot predict your text"
                                                          : "the model cannot predict plain text"};
    if (copies()) {
      found.message += ", though it can copy it";
      found.detail = "So its layers work, and its token ids mean other tokens than the tokenizer's.";
      found.help = "use the tokenizer that the model was trained with";
      // Short of this, a model of another language or of one narrow task looks the same.
      if (losses_.prose < 0.75 * guess_ || trial_.kind == Trial::Kind::encoder_decoder) {
        found.severity = Severity::warning;
        found.detail = "Either the tokenizer is another model's, or the model was not trained on such text.";
      }
    }
    if (!trial_.has_users_text) found.help += fmt::format("{}{}", found.help.empty() ? "" : "; ", use_own_text);
    return found;
  }

  [[nodiscard]] std::optional<Garbling> poor_copying() const {
    // An encoder-decoder that only fills gaps writes no plain text, seen or unseen.
    if (losses_.unseen >= hopeless_loss() && trial_.kind == Trial::Kind::encoder_decoder) return std::nullopt;
    const bool has_poor_prose = losses_.prose >= poor_prose && !trial_.has_users_text;
    if (fails_to_copy(losses_.copy, has_poor_prose ? 0.5 : 0.75)) {
      Garbling found{Severity::error, "the model cannot copy text that it has just read"};
      if (has_poor_prose && fails_to_copy(losses_.copy, 0.75) && trial_.kind == Trial::Kind::causal &&
          trial_.has_attention)
        return found;
      const bool should_copy = has_poor_prose || trial_.parameters >= large_model;
      const bool has_means = trial_.has_attention && trial_.vocabulary >= small_vocabulary;
      found.severity = should_copy && has_means ? Severity::warning : Severity::note;
      found.detail = trial_.has_attention
                         ? "Damaged attention does that, and so does training on little or narrow text."
                         : "A model without attention may never have been able to.";
      return found;
    }
    if (!fails_to_copy(losses_.far_copy, 0.75)) return std::nullopt;
    // Many small models keep their config's default context, and were trained on far less.
    return Garbling{trial_.distance >= longest_distance ? Severity::warning : Severity::note,
                    fmt::format("the model cannot copy text over {} positions", with_commas(trial_.distance)),
                    "Wrong RoPE settings do that, and so does training only on shorter texts than its config allows."};
  }

  // Turns a finding into a note where a sound model would look the same.
  void excuse(Garbling& found) const {
    const auto doubt = [&](std::string why, std::string_view help = "") {
      found = {Severity::note,
               found.message,
               fmt::format("That proves nothing, because {}.", why),
               std::string(help),
               {},
               why};
    };
    const bool has_learned = losses_.prose < 0.9 * guess_;
    if (!is_well_trained()) {
      if (!has_learned && !is_small() && trial_.has_initial_norms) {
        found.detail = "None of its weights were ever trained.";
        found.help = "if it was loaded and then saved, the load found none of the stored names";
      } else if (!has_learned && trial_.parameters >= large_model) {
        found.severity = Severity::warning;
        found.detail = "Its weights look like noise, as they also do in the first steps of training.";
      } else {
        doubt("its weights show little training");
      }
      return;
    }
    if (!trial_.has_users_text && trial_.letters_per_token < english_letters_per_token)
      return doubt("its tokenizer is not made for English", use_own_text);
    if (is_overfitted())
      return doubt("it looks overfitted to other text", "pass --run-text FILE with text like its training data");
    if (trial_.translates && (has_learned || copies())) return doubt("it translates, and may not write this language");
    if (is_small() && has_learned && !(cannot_predict() && copies()))
      return doubt("a model this small may do no better");
    if (trial_.has_own_code && found.severity == Severity::error) {
      found.severity = Severity::warning;
      found.detail = fmt::format("It ran as {}, and may need the folder's own code.", trial_.class_name);
    }
  }

  const Trial& trial_;
  const Losses& losses_;
  double guess_;
};

}  // namespace

std::optional<Garbling> garbling_in(const Trial& trial) {
  if (!trial.not_finite.empty())
    return Garbling{.message = "the model computes NaN or infinity, first in " + trial.not_finite,
                    .help = "--deep shows whether the weights there are finite",
                    .layers = {trial.not_finite}};
  return trial.losses ? GarblingJudge(trial, *trial.losses).judge() : std::nullopt;
}

}  // namespace ckpt_doctor::rules
