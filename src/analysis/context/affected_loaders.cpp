#include "analysis/context/affected_loaders.hpp"

namespace ckpt_doctor {

bool is_target(const Context& context, const Loader& loader) {
  return loader.is_default || contains(context.settings.targets, loader.id);
}

AffectedLoaders loaders_of(const Context& context, const WeightSet& set,
                           const std::function<bool(const Loader&)>& is_affected) {
  // A variant or a lone file is loaded on request, by the same code as the default names.
  const bool is_requested =
      (!set.variant.empty() || set.library == Library::none) && primary_set(context.checkpoint, set.library) == &set;
  const Library library = set.library == Library::none ? Library::transformers : set.library;
  AffectedLoaders affected;
  for (const Loader& loader : all_loaders()) {
    const bool reads_it = loader.pick(context.checkpoint) == &set ||
                          (is_requested && is_target(context, loader) && contains(loader.libraries, library));
    if (!reads_it || (is_affected && !is_affected(loader))) continue;
    // No loader finds a lone file by itself, so for such a file only the targets that the user names count.
    const bool is_wanted =
        set.library == Library::none ? contains(context.settings.targets, loader.id) : is_target(context, loader);
    affected.has_target = affected.has_target || is_wanted;
    const auto is_newer_release = [&](const std::string& name) { return loader.name.starts_with(name); };
    if (std::ranges::none_of(affected.names, is_newer_release)) affected.names.push_back(loader.name);
  }
  return affected;
}

AffectedLoaders loaders_refusing(const Context& context, const WeightSet& set, std::string_view trait) {
  return loaders_of(context, set, [&](const Loader& loader) { return contains(loader.refuses, trait); });
}

AffectedLoaders loaders_merging(const Context& context, const WeightSet& set, std::string_view file) {
  return loaders_of(context, set, [&](const Loader& loader) {
    return set.layout != Layout::indexed && loader.globs(file, set.final_format()) && !set.holds_file(file);
  });
}

Severity severity_of_damage(const Context& context, const WeightSet& set) {
  if (set.is_self_contained) return Severity::error;
  const auto primary = context.primary_sets();
  const bool has_no_alternative = set.library == Library::none || set.library == Library::mistral
                                      ? primary.empty()
                                      : primary_set(context.checkpoint, set.library) == nullptr;
  return contains(primary, &set) || has_no_alternative || loaders_of(context, set).has_target ? Severity::error
                                                                                              : Severity::warning;
}

}  // namespace ckpt_doctor
