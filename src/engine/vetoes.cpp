#include "ckpt_doctor/engine/vetoes.hpp"

#include <set>

namespace ckpt_doctor {
namespace {

// Whether an edit moves or writes weight files of the set.
bool changes_weights_of(const Edit& edit, const WeightSet& set) {
  if (std::holds_alternative<edit::RebuildIndex>(edit)) return false;
  if (const auto* rewrite = std::get_if<edit::Rewrite>(&edit)) {
    return std::any_of(set.files.begin(), set.files.end(),
                       [&](const WeightFile& file) { return file.name == rewrite->file; });
  }
  const auto names_set = [&](const auto& change) {
    if constexpr (requires { change.set; }) return change.set == set.id;
    return false;
  };
  return std::visit(names_set, edit);
}

const WeightSet* set_sharing_files_with(const WeightSet& set, const Checkpoint& checkpoint) {
  std::set<std::string_view> names;
  for (const WeightFile& file : set.files) {
    if (file.file) names.insert(file.name);
  }
  for (const WeightSet& other : checkpoint.sets) {
    const auto is_shared = [&](const WeightFile& file) { return names.contains(file.name); };
    if (&other != &set && std::any_of(other.files.begin(), other.files.end(), is_shared)) return &other;
  }
  return nullptr;
}

}  // namespace

std::string veto_of(const Fix& fix, const Checkpoint& checkpoint, const Options& options) {
  for (const WeightSet& set : checkpoint.sets) {
    const auto sets_it_aside = [&](const Edit& edit) {
      return std::holds_alternative<edit::SetAside>(edit) && changes_weights_of(edit, set);
    };
    if (std::any_of(fix.edits.begin(), fix.edits.end(), sets_it_aside) && set.holds_file(options.keep))
      return fmt::format("--keep names {}", options.keep);
    const auto changes_it = [&](const Edit& edit) { return changes_weights_of(edit, set); };
    if (std::none_of(fix.edits.begin(), fix.edits.end(), changes_it)) continue;
    if (const WeightSet* other = set_sharing_files_with(set, checkpoint))
      return fmt::format("{} and {} name the same files", set.name(), other->name());
  }
  return "";
}

}  // namespace ckpt_doctor
