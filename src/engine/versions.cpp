#include "engine/versions.hpp"

namespace ckpt_doctor::rules {

std::optional<Reach> reach_of(const Context& context, Version writer, const std::function<bool(Release)>& fails) {
  const bool fails_in_4 = fails(Release::v4_57);
  const bool fails_in_5 = fails(Release::v5_27);
  if (fails_in_4 && fails_in_5) return Reach{Severity::error, "transformers"};
  if (fails_in_4 || fails_in_5)
    return reach_of(context, writer, fails_in_4 ? Version::transformers4 : Version::transformers5);
  if (targets_4_39(context) && fails(Release::v4_39)) return Reach{Severity::error, "transformers 4.39"};
  return std::nullopt;
}

Reach reach_of(const Context& context, Version writer, Version failing) {
  const std::string who(name_of(failing));
  if (failing == writer || is_named_target(context, failing)) return {Severity::error, who};
  return failing == Version::transformers5 ? Reach{Severity::warning, who, 5} : Reach{Severity::note, who, 4};
}

}  // namespace ckpt_doctor::rules
