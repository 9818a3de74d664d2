#include "engine/versions.hpp"

namespace ckpt_doctor::rules {

std::optional<AffectedVersions> affected_versions(const Context& context, Version writer,
                                                  const std::function<bool(Release)>& fails) {
  const bool fails_in_4 = fails(Release::v4_57);
  const bool fails_in_5 = fails(Release::v5_27);
  if (fails_in_4 && fails_in_5) return AffectedVersions{Severity::error, "transformers"};
  if (fails_in_4 || fails_in_5)
    return affected_versions(context, writer, fails_in_4 ? Version::transformers4 : Version::transformers5);
  if (targets_4_39(context) && fails(Release::v4_39)) return AffectedVersions{Severity::error, "transformers 4.39"};
  return std::nullopt;
}

AffectedVersions affected_versions(const Context& context, Version writer, Version failing) {
  const std::string who(name_of(failing));
  if (failing == writer || is_named_target(context, failing)) return {Severity::error, who};
  return failing == Version::transformers5 ? AffectedVersions{Severity::warning, who, 5}
                                           : AffectedVersions{Severity::note, who, 4};
}

}  // namespace ckpt_doctor::rules
