#pragma once

#include "analysis/architecture/audit.hpp"
#include "analysis/context/context.hpp"

namespace ckpt_doctor {

using architecture::Audit;
using architecture::Version;

std::string_view name_of(Version version);

// The version of transformers that wrote the config or alone has its class, and the other one.
Version writer_version(const Context& context);
Version other_version(const Context& context);
bool is_named_target(const Context& context, Version version);
// Whether a version wrote the config or is a named target. Trouble in any other is a note.
bool must_work(const Context& context, Version version);

// A set against its architecture, by default in the writer's version.
const Audit& audit_of(const Context& context, const WeightSet& set, std::optional<Version> version = std::nullopt);
// That audit, or where it is undecided, the one against the built-in class that fits best. It is no ground for a fix.
const Audit& nearest_audit(const Context& context, const WeightSet& set);
// The same as audit_of, had the tensors these names. An empty name leaves a tensor out.
Audit audit_renamed(const Context& context, const WeightSet& set, const Strings& names,
                    std::optional<Version> version = std::nullopt);
// The same against the class of the config's model type that fits best, whichever class the config names.
Audit audit_by_model_type(const Context& context, const WeightSet& set, const Strings& names);
// The same, had config.json this change.
Audit audit_with(const Context& context, const WeightSet& set, const edit::SetJson& change);

inline bool is_decided(const Audit& audit) { return audit.undecided.empty(); }
// Whether the architecture is known and the set lacks nothing that it needs.
inline bool is_complete(const Audit& audit) { return is_decided(audit) && audit.missing.empty(); }

// The class that a wrapper's name in `architectures` hides; "" when only the model type can tell. Nothing when the
// name is no wrapper's.
std::optional<std::string> class_behind_wrapper(const Json& config);

}  // namespace ckpt_doctor
