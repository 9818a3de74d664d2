#include "analysis/weights/unwrapping.hpp"

#include <map>
#include <nlohmann/json.hpp>

#include "analysis/context/audits.hpp"
#include "analysis/loaders/module_names.hpp"
#include "analysis/weights/soundness.hpp"

namespace ckpt_doctor::rules {
namespace {

Strings each_without_wrappers(const Strings& names, Unwrapping how) {
  Strings result;
  result.reserve(names.size());
  for (const std::string& name : names) result.push_back(without_wrappers(name, how));
  return result;
}

// The first segments that many names share, such as Lightning's `model`. The likeliest to be the model comes first.
Strings common_starts(const Strings& names) {
  std::map<std::string_view, std::size_t> counts;
  for (const std::string& name : names) ++counts[first_segment(name)];
  Strings starts;
  for (const auto& [start, count] : counts) {
    if (4 * count >= names.size()) starts.emplace_back(start);
  }
  std::stable_sort(starts.begin(), starts.end(), [](const std::string& left, const std::string& right) {
    return likelihood_of_model(left) > likelihood_of_model(right);
  });
  return starts;
}

Strings without_start(Strings names, const std::string& start) {
  for (std::string& name : names) {
    if (name.starts_with(start + ".") && name.size() > start.size() + 1) name.erase(0, start.size() + 1);
  }
  return names;
}

// Whether the names start like `lm.lm.`, which is duplicate-prefix's to report.
bool start_doubled(const Strings& names) {
  const auto segments = split(names[names.size() / 2], '.');
  return segments.size() > 2 && segments[0] == segments[1] && segments[0] != "model";
}

// A module that holds the model as an attribute, and has layers of its own, loads the names as they are.
std::string guess_about_outer_module(const Strings& names, const std::string& start, const Audit& unwrapped) {
  for (const architecture::Unexpected& tensor : unwrapped.unexpected) {
    const std::string& name = names[tensor.stored];
    if (name.ends_with(".weight") && first_segment(name) != "v_head" && !name.starts_with(start + "."))
      return fmt::format("no class of your own loads this, with the model as `{}` beside {}", start, name);
  }
  return "";
}

// Without an architecture, a doubtful segment is a wrapper's only at the start of all names but an added head's.
UnwrappedNames guess_unwrapped(const Context& context, const WeightSet& set, const Strings& names) {
  Strings certain = each_without_wrappers(names, Unwrapping::certain);
  Strings leading = each_without_wrappers(names, Unwrapping::leading);
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (leading[i] == certain[i] && first_segment(certain[i]) != "v_head") return {certain};
  }
  // No class of transformers keeps all that it has under one of those names.
  const Audit audit = audit_renamed(context, set, leading);
  const bool is_known =
      architecture_wants(context, set, leading) ||
      (!context.checkpoint.config().contains("auto_map") && architecture::is_known_class(audit.class_name));
  if (is_known || leading == certain) return {leading};
  return {leading,
          fmt::format("the model that loads this has no part of its own named `{}`", first_segment(certain[0]))};
}

}  // namespace

Version deciding_version(const Context& context, const WeightSet& set) {
  return is_decided(audit_of(context, set)) ? writer_version(context) : other_version(context);
}

bool has_spare_prefix(const Context& context, const WeightSet& set) {
  const bool is_rebuilt = set.distribution || (set.is_converted && !context.checkpoint.folder->lone_file.empty());
  return is_rebuilt && !audit_of(context, set, deciding_version(context, set)).extra_prefix.empty();
}

UnwrappedNames unwrapped_names(const Context& context, const WeightSet& set) {
  const Strings names = names_of(context.tensors(set).all());
  const Version version = deciding_version(context, set);
  const Audit& audit = audit_of(context, set, version);
  if (!is_decided(audit) || (version != writer_version(context) && audit.matched > 0))
    return guess_unwrapped(context, set, names);

  if (has_spare_prefix(context, set)) {
    Strings inner = without_start(names, std::string(first_segment(audit.extra_prefix)));
    if (audit_renamed(context, set, inner, version).matched >= audit.matched) return {std::move(inner)};
  }

  UnwrappedNames best{names};
  std::size_t most = audit.matched;
  const auto consider = [&](const Strings& spelling) {
    const std::size_t taken = spelling == best.names ? most : audit_renamed(context, set, spelling, version).matched;
    if (taken > most) best = {spelling};
    most = std::max(most, taken);
    return taken;
  };
  Strings bare;
  for (const Unwrapping how : {Unwrapping::certain, Unwrapping::leading, Unwrapping::everywhere}) {
    consider(bare = each_without_wrappers(names, how));
    if (most > 0 && most == names.size()) return best;  // no spelling can do better
  }

  std::string chosen;
  const Strings starts = audit.missing.empty() || start_doubled(bare) ? Strings() : common_starts(bare);
  for (const std::string& start : starts) {
    const std::size_t before = most;
    const Strings inner = without_start(bare, start);
    std::size_t taken = consider(inner);
    for (const std::string& further : common_starts(inner)) {
      // Another copy of the model, beside this start, is not a second level of it.
      if (further == start || !contains(starts, further))
        taken = std::max(taken, consider(without_start(inner, further)));
    }
    if (taken > before) {
      chosen = start;
    } else if (taken == most && !chosen.empty()) {
      best.guess = fmt::format("the weights wanted are those under `{}.`, not under `{}.`", chosen, start);
    }
  }
  if (!chosen.empty() && best.guess.empty() && set.library != Library::none)
    best.guess = guess_about_outer_module(bare, chosen, audit_renamed(context, set, best.names, version));
  return most > 0 ? best : guess_unwrapped(context, set, names);
}

bool fits_once_unwrapped(const Context& context, const WeightSet& set) {
  const auto fits = [](const Audit& audit) { return is_complete(audit) && audit.misshapen.empty(); };
  if (fits(audit_of(context, set))) return true;
  return !context.tensors(set).all().empty() && fits(audit_renamed(context, set, unwrapped_names(context, set).names));
}

}  // namespace ckpt_doctor::rules
