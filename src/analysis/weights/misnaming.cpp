#include "analysis/weights/misnaming.hpp"

#include <deque>
#include <map>
#include <set>
#include <unordered_set>

#include "analysis/architecture/quantization.hpp"
#include "analysis/loaders/module_names.hpp"
#include "analysis/loaders/name_tables.hpp"
#include "analysis/weights/name_mapping.hpp"

namespace ckpt_doctor::rules {
namespace {

Strings lost_names(const Audit& audit) {
  Strings names;
  for (const architecture::Missing& missing : audit.missing) {
    if (missing.absence == architecture::Absence::damage) names.push_back(missing.name);
  }
  return names;
}

std::size_t pattern_count(const Strings& names) { return fold_names(names).size(); }

std::string quoted_segments(const Strings& segments) { return "`" + join(segments, ".") + "`"; }

// The name that a quantized weight would have without its quantizer: q_proj.weight for q_proj.qweight.
std::string unpacked_name(std::string_view name) {
  for (const std::string& ending : architecture::quantizers().packed_endings) {
    if (ending.starts_with('.') && name.ends_with(ending))
      return std::string(name.substr(0, name.size() - ending.size())) + ".weight";
  }
  return std::string(name);
}

class MisnamingSearch {
 public:
  MisnamingSearch(const Context& context, const WeightSet& set, Version version)
      : context_(context), set_(set), version_(version) {}

  std::optional<Misnaming> run() && {
    list_both_sides();
    patterns_ = find_name_patterns(stored_, wanted_);
    drop_look_alikes();
    if (patterns_.empty()) return std::nullopt;
    result_.names = names_of(tensors_);
    rename_pairs();
    take_others_along();
    const Audit after = audit_renamed(context_, set_, result_.names, version_);
    if (!is_improvement(after)) return std::nullopt;
    describe(after);
    return std::move(result_);
  }

 private:
  [[nodiscard]] bool is_renamed(std::size_t place) const { return result_.names[place] != tensors_[place]->name; }

  void list_both_sides() {
    for (const architecture::Unexpected& extra : audit_.unexpected) {
      const Tensor& tensor = *tensors_[extra.stored];
      if (is_lora_tensor(tensor.name)) continue;
      places_.push_back(extra.stored);
      // quantization-mismatch judges the shape of a packed weight, once that has its name.
      const bool is_packed = architecture::is_quantized(tensor.name, tensor.dtype);
      stored_.push_back(is_packed ? NamedShape{spellings_.emplace_back(unpacked_name(tensor.name))}
                                  : NamedShape{tensor.name, &tensor.shape()});
    }
    const auto in_full = [&](const architecture::Missing& one) -> const std::string& {
      return one.is_bare && !audit_.lost_prefix.empty() ? spellings_.emplace_back(audit_.lost_prefix + one.name)
                                                        : one.name;
    };
    for (const auto* list : {&audit_.missing, &audit_.missing_wholes}) {
      for (const architecture::Missing& one : *list)
        wanted_.push_back({in_full(one), one.shape.empty() ? nullptr : &one.shape});
    }
  }

  // A segment that mostly leads to tensors without a counterpart is a real module, or a second copy of the model.
  void drop_look_alikes() {
    std::vector<bool> is_paired(stored_.size());
    for (const NamePattern& pattern : patterns_) {
      for (const auto& [from, to] : pattern.pairs) is_paired[from] = true;
    }
    std::map<std::string_view, std::int64_t> balance;
    for (std::size_t at = 0; at < stored_.size(); ++at) {
      for (const std::string_view segment : split(stored_[at].name, '.')) balance[segment] += is_paired[at] ? 1 : -1;
    }
    std::erase_if(patterns_, [&](const NamePattern& pattern) {
      return std::ranges::any_of(pattern.dropped, [&](const std::string& segment) {
        return name_tables().not_the_weights.match(segment) || (pattern.rival.empty() && balance[segment] < 0);
      });
    });
  }

  void rename_pairs() {
    for (const NamePattern& pattern : patterns_) {
      for (const auto& [from, to] : pattern.pairs) {
        const std::string_view old = stored_[from].name;
        const std::string_view wanted = wanted_[to].name;
        if (old == tensors_[places_[from]]->name) result_.names[places_[from]] = wanted;
        if (const auto starts = differing_starts(old, wanted); starts.first != old || old.size() < wanted.size())
          new_starts_.insert(starts);
        if (stored_[from].shape == nullptr || audit_.has_packed_weights)
          quantized_modules_[owner_of(old)] = owner_of(wanted);
      }
    }
  }

  // Gives a name the start that others with the same start got, the longest first.
  static bool restart(std::string& name, const std::map<std::string_view, std::string_view>& starts, bool has_dot) {
    for (std::string_view start = name; !start.empty();) {
      start = owner_of(start);
      const auto found =
          starts.find(has_dot && !start.empty() ? std::string_view(name).substr(0, start.size() + 1) : start);
      if (found == starts.end()) continue;
      name.replace(0, found->first.size(), found->second);
      return true;
    }
    return false;
  }

  // Scales follow their weight. So does whatever the class takes without needing it, such as a tied name.
  void take_others_along() {
    for (std::size_t place = 0; place < tensors_.size() && !quantized_modules_.empty(); ++place) {
      if (!is_renamed(place)) restart(result_.names[place], quantized_modules_, false);
    }
    std::vector<bool> is_on_trial(tensors_.size());
    for (const std::size_t place : places_)
      is_on_trial[place] = !is_renamed(place) && restart(result_.names[place], new_starts_, true);
    if (!contains(is_on_trial, true)) return;
    const auto withdraw = [&](std::size_t place) {
      if (is_on_trial[place]) result_.names[place] = tensors_[place]->name;
    };
    std::map<std::string, std::size_t> uses;
    for (const std::string& name : result_.names) ++uses[name];
    for (const std::size_t place : places_) {
      if (uses[result_.names[place]] > 1) withdraw(place);
    }
    const Audit trial = audit_renamed(context_, set_, result_.names, version_);
    for (const architecture::Unexpected& extra : trial.unexpected) {
      if (!extra.skipped_by_loader) withdraw(extra.stored);
    }
  }

  bool is_improvement(const Audit& after) {
    const Strings lost = lost_names(after);
    if (!is_decided(after) || lost.size() >= lost_names(audit_).size()) return false;
    for (const architecture::Unexpected& extra : after.unexpected) {
      if (extra.skipped_by_loader) continue;
      if (is_renamed(extra.stored)) return false;
      const std::string& name = result_.names[extra.stored];
      if (first_segment(name) != "v_head" && !name_tables().pretraining_parts.match(name)) left_over_.push_back(name);
    }
    // In a layout with names of its own, such as Meta's, a few names look like the wanted ones by chance.
    if (patterns_.size() <= std::min(pattern_count(lost), pattern_count(left_over_))) return false;
    const Version other = version_ == Version::transformers4 ? Version::transformers5 : Version::transformers4;
    return audit_renamed(context_, set_, result_.names, other).missing.size() <=
               audit_of(context_, set_, other).missing.size() ||
           !is_decided(audit_of(context_, set_, other));
  }

  void guess(std::string text) {
    constexpr std::size_t most_stated = 3;
    if (result_.guesses.size() < most_stated && !contains(result_.guesses, text))
      result_.guesses.push_back(std::move(text));
  }

  void judge(const NamePattern& pattern, std::size_t tensors_alike) {
    if (!pattern.rival.empty() && result_.ambiguity.empty())
      result_.ambiguity = fmt::format("{} fits {}, and so does {}.", pattern.stored, pattern.wanted, pattern.rival);
    if (pattern.guesses_numbers) guess(fmt::format("the numbers are meant as in {}", describe_patterns({pattern})[0]));
    if (pattern.dropped.empty()) return;
    const std::string dropped = quoted_segments(pattern.dropped);
    const auto is_second_model = [](const std::string& segment) { return likelihood_of_model(segment) == 0; };
    const auto is_the_models_own = [&](const std::string& segment) {
      return std::ranges::any_of(result_.names,
                                 [&](const std::string& name) { return first_segment(name) == segment; });
    };
    // A body under any one name is the body.
    const bool is_base_prefix = join(pattern.inserted, ".") + "." == audit_.lost_prefix &&
                                pattern.stored.starts_with(join(pattern.dropped, ".") + ".");
    if (!pattern.inserted.empty() && !is_base_prefix) {
      guess(fmt::format("{} is only another name for {}", dropped, quoted_segments(pattern.inserted)));
    } else if (std::ranges::any_of(pattern.dropped, is_second_model)) {
      guess(fmt::format("the weights wanted are those under {}", dropped));
    } else if (const std::string inner(last_segment(owner_of(pattern.stored)));
               contains(pattern.dropped, inner) && !name_tables().inner_wrappers.match(inner)) {
      guess(fmt::format("`{}` holds its module's weight, and not a mask or an update for it", inner));
    } else if (tensors_alike == 1 && !std::ranges::all_of(pattern.dropped, is_the_models_own)) {
      guess(fmt::format("{} is {}, and no tensor of another module", pattern.stored, pattern.wanted));
    }
  }

  void describe(const Audit& after) {
    for (std::size_t place = 0; place < tensors_.size(); ++place) {
      if (is_renamed(place)) result_.stored.emplace_back(tensors_[place]->name);
    }
    std::unordered_set<std::string_view> still_missing;
    for (const architecture::Missing& missing : after.missing) still_missing.insert(missing.name);
    for (const architecture::Missing& missing : audit_.missing) {
      if (!still_missing.contains(missing.name)) result_.supplied.push_back(missing.name);
    }
    result_.is_whole = lost_names(after).empty();
    result_.patterns = describe_patterns(patterns_);
    std::map<Strings, std::size_t> counts;
    for (const NamePattern& pattern : patterns_) counts[pattern.dropped] += pattern.pairs.size();
    for (const NamePattern& pattern : patterns_) {
      if (result_.guesses.size() < 3 || !pattern.rival.empty()) judge(pattern, counts[pattern.dropped]);
    }
    if (!left_over_.empty())
      guess(fmt::format("the model is a {}, which has no place for {}", after.class_name, summarize_names(left_over_)));
    std::set<std::size_t> unverified(after.unverified.begin(), after.unverified.end());
    for (const architecture::Packed& packed : after.packed) unverified.erase(packed.stored);
    const auto unsure = std::ranges::find_if(unverified, [&](std::size_t place) { return is_renamed(place); });
    if (unsure != unverified.end())
      guess(fmt::format("{} has the right shape, which is not known", tensors_[*unsure]->name));
  }

  const Context& context_;
  const WeightSet& set_;
  Version version_;
  const std::vector<const Tensor*>& tensors_ = context_.tensors(set_).all();
  const Audit& audit_ = audit_of(context_, set_, version_);
  std::deque<std::string> spellings_;  // that the two lists point to
  std::vector<NamedShape> stored_;
  std::vector<std::size_t> places_;  // of those, among the tensors
  std::vector<NamedShape> wanted_;
  std::vector<NamePattern> patterns_;
  std::map<std::string_view, std::string_view> new_starts_;
  std::map<std::string_view, std::string_view> quantized_modules_;
  Strings left_over_;
  Misnaming result_;
};

}  // namespace

std::optional<Misnaming> find_misnaming(const Context& context, const WeightSet& set, Version version) {
  const Audit& audit = audit_of(context, set, version);
  if (audit.missing.empty() || audit.unexpected.empty()) return std::nullopt;
  return MisnamingSearch(context, set, version).run();
}

}  // namespace ckpt_doctor::rules
