#include <cmath>
#include <set>

#include "rules/source/checks.hpp"

namespace ckpt_doctor::rules::source_mismatch {
namespace {

using comparison::Cause;
using comparison::Compared;
using comparison::Measurement;
using Weights = std::vector<const Compared*>;

template <typename Member>
Strings distinct(const Weights& weights, Member member) {
  Strings texts;
  std::set<std::string_view> seen;
  for (const Compared* weight : weights) {
    if (seen.insert(weight->*member).second) texts.emplace_back(weight->*member);
  }
  return texts;
}

Measurement total_of(const Weights& weights) {
  Measurement total;
  for (const Compared* weight : weights) total += weight->measurement;
  return total;
}

std::string percent(double share) {
  return share < 0.1 ? fmt::format("{:.2g}%", 100 * share) : fmt::format("{:.0f}%", 100 * share);
}

class ValueReport {
 public:
  ValueReport(const comparison::Comparison& comparison, const Subjects& subjects, Findings& findings)
      : comparison_(comparison), subjects_(subjects), findings_(findings) {
    for (const Compared& weight : comparison.weights) {
      all_.push_back(&weight);
      if (weight.has_change()) changed_.push_back(&weight);
      // Kinds whose scales differ get a finding each.
      if (weight.cause != Cause::none)
        by_cause_[{weight.cause, weight.cause == Cause::scaled ? weight.share : 0}].push_back(&weight);
    }
  }

  void report() {
    for (const auto& [why, names] : comparison_.unchecked)
      findings_.unchecked(Aspect::source, fmt::format("{}: {}", summarize_names(names), why));
    for (const auto& [cause, weights] : by_cause_) report_cause(cause.first, weights);
    if (!comparison_.trained_and_lost.empty()) {
      add(Severity::error, fmt::format("it lacks {} that the fine-tune trained",
                                       count_of(comparison_.trained_and_lost.size(), "tensor")))
          .list_tensors(comparison_.trained_and_lost);
    } else if (!comparison_.only_in_source.empty()) {
      add(Severity::note, fmt::format("it has no counterpart for {} of the source",
                                      count_of(comparison_.only_in_source.size(), "tensor")))
          .list_tensors(comparison_.only_in_source);
    }
    if (by_cause_.empty() && comparison_.trained_and_lost.empty() && !all_.empty())
      changed_.empty() ? note_noise() : note_survival();
  }

 private:
  Finding& add(Severity severity, const std::string& message) {
    return findings_.add(severity, subjects_.copy.name(), "{}", message);
  }

  [[nodiscard]] std::string change() const {
    return subjects_.source.is_adapter ? "the adapter's update" : "the fine-tune's change";
  }

  // "the experts and the weights of q_proj and v_proj"
  static std::string kinds_of(const Weights& weights) {
    Strings kinds;
    Strings modules;
    for (std::string& kind : distinct(weights, &Compared::kind))
      (kind.starts_with("the ") ? kinds : modules).push_back(std::move(kind));
    if (!modules.empty()) kinds.push_back("the weights of " + listing(modules));
    return listing(kinds);
  }

  static std::string subject_of(const Weights& weights, std::string_view singular, std::string_view plural) {
    const std::string kinds = kinds_of(weights);
    return fmt::format("{} {}", kinds, is_one_of(kinds, {"the embedding", "the head"}) ? singular : plural);
  }

  [[nodiscard]] std::string extent_of(const Weights& weights) const {
    return weights.size() == changed_.size() ? "" : " to " + kinds_of(weights);
  }

  [[nodiscard]] std::pair<std::string, std::string> absence_of(const Weights& weights) const {
    const std::string counts = subjects_.source.is_adapter
                                   ? fmt::format("the adapter's {}", count_of(changed_.size(), "update"))
                                   : fmt::format("the fine-tune's {}", count_of(changed_.size(), "changed tensor"));
    if (weights.size() == changed_.size())
      return {fmt::format("this is the base model: it has none of {}", counts),
              "make it again from the fine-tune, and check the path that the script reads"};
    const bool are_tables = std::ranges::all_of(weights, [](const Compared* weight) {
      return is_one_of(weight->kind, {"the embedding", "the head"});
    });
    return {fmt::format("{} the base's: {} of {} {} absent", subject_of(weights, "equals", "equal"),
                        with_commas(weights.size()), counts, weights.size() == 1 ? "is" : "are"),
            are_tables ? "the merge dropped what was trained in full, as modules_to_save is; ckpt-doctor merge keeps it"
                       : "the merge skipped these modules; ckpt-doctor merge applies all of an adapter, or refuses"};
  }

  [[nodiscard]] std::pair<std::string, std::string> message_and_help(Cause cause, const Weights& weights) const {
    const std::string with_base = subjects_.has_base ? "make it again from the source"
                                                     : "add --base DIR to see whether these are the base's values";
    const std::string again = "convert it again with a current converter, or with the one that is made for this family";
    switch (cause) {
      case Cause::absent:
        return absence_of(weights);
      case Cause::twice:
        return {fmt::format("{} was applied twice{}", change(), extent_of(weights)),
                "merge the adapter into the base, and not into a model that has it already"};
      case Cause::scaled:
        return {fmt::format("{}{} is scaled by {:.2g}", change(), extent_of(weights), weights[0]->share),
                "merge with the lora_alpha, r and use_rslora that adapter_config.json has"};
      case Cause::not_permuted:
        return {"queries and keys are not permuted for RoPE as their loader needs", again};
      case Cause::permuted:
        return {"queries and keys are permuted for RoPE once too often", again};
      case Cause::plus_one:
      case Cause::less_one:
        return {fmt::format("{} one too {}", subject_of(weights, "is", "are"),
                            cause == Cause::plus_one ? "large" : "small"),
                again};
      case Cause::transposed:
        return {subject_of(weights, "is", "are") + " transposed", again};
      case Cause::shape:
        return {subject_of(weights, "has", "have") + " another shape than in the source",
                "make it again from the source"};
      case Cause::lost_rows:
        return {subject_of(weights, "lacks", "lack") + " the rows of tokens that the source has",
                "resize the base's embeddings before the merge, or use ckpt-doctor merge"};
      case Cause::unrelated:
        return {subject_of(weights, "has", "have") + " nothing in common with the source's",
                "make it again from the source, and read the log for weights that were newly initialised"};
      default:
        const Measurement total = total_of(weights);
        const std::string explained =
            total.noise > 0 ? fmt::format("{} explains {}", listing(distinct(weights, &Compared::encoding)),
                                          percent(total.relative(total.noise)))
                            : "no cast explains that";
        return {fmt::format("{} from the source's by {}, and {}", subject_of(weights, "differs", "differ"),
                            percent(total.relative(total.errors.error)), explained),
                with_base};
    }
  }

  void report_cause(Cause cause, const Weights& weights) {
    const auto [message, help] = message_and_help(cause, weights);
    Finding& finding = add(Severity::error, message);
    finding.list_tensors(distinct(weights, &Compared::name));
    finding.help = help;
    if (cause == Cause::absent && weights.size() < changed_.size()) finding.details.push_back(survival() + ".");
  }

  [[nodiscard]] std::string survival() const {
    const comparison::Share share = comparison::share_of(total_of(changed_));
    return fmt::format("{:.0f}% of {} survives{}", 100 * std::max(share.value, 0.0), change(),
                       share.uncertainty >= 0.0025
                           ? fmt::format(", give or take {:.0f}%", std::max(200 * share.uncertainty, 1.0))
                           : "");
  }

  void note_survival() {
    // Beyond this, a kind without its change would pass.
    constexpr double most_uncertainty = 0.18;
    std::map<std::string, Weights> kinds;
    for (const Compared* weight : changed_) kinds[weight->kind].push_back(weight);
    Weights hidden;
    for (const auto& [kind, weights] : kinds) {
      if (comparison::share_of(total_of(weights)).uncertainty > most_uncertainty)
        hidden.insert(hidden.end(), weights.begin(), weights.end());
    }
    const comparison::Share share = comparison::share_of(total_of(changed_));
    if (share.value + 3 * share.uncertainty < 0.5 && share.least < 0.5) {
      const bool may_be_base = share.value <= 0.01 + 3 * share.uncertainty;
      add(Severity::warning, fmt::format("only {}, because {}the rest is lost to rounding", survival(),
                                         may_be_base ? "this is the base model or " : ""))
          .help = "merge in float32, as ckpt-doctor merge --dtype float32 does";
    } else if (share.uncertainty <= most_uncertainty) {
      add(Severity::note, survival());
    }
    if (!hidden.empty())
      findings_.unchecked(
          Aspect::source,
          fmt::format("the files cannot tell whether {} {}, which is too small beside the encoding's error",
                      subject_of(hidden, "has", "have"), change()));
  }

  void note_noise() {
    const Measurement total =
        total_of(filtered(all_, [](const Compared* weight) { return weight->measurement.noise > 0; }));
    if (subjects_.has_base || total.relative(total.noise) < 0.01) return;
    add(Severity::note, fmt::format("its quantized values are {} from the source's, as their encoding should make them",
                                    percent(total.relative(total.errors.error))))
        .details = {
        "A smaller change would not show. If the source is a fine-tune, --base DIR tells it from its base."};
  }

  const comparison::Comparison& comparison_;
  const Subjects& subjects_;
  Findings& findings_;
  Weights all_;
  Weights changed_;
  std::map<std::pair<Cause, double>, Weights> by_cause_;
};

}  // namespace

void report_values(const comparison::Comparison& comparison, const Subjects& subjects, Findings& findings) {
  ValueReport(comparison, subjects, findings).report();
}

}  // namespace ckpt_doctor::rules::source_mismatch
