#pragma once

#include <cstddef>
#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "analysis/architecture/classes.hpp"
#include "analysis/architecture/stored_tensors.hpp"
#include "model/audit.hpp"

namespace ckpt_doctor::architecture {

// Predicts the missing, unexpected and mismatched keys of from_pretrained, for config["architectures"][0] or, without
// one, for the class of the model type that fits best. A config that makes no sense gives an undecided audit.
Audit audit(const nlohmann::json& config, StoredTensors& stored, Version version);

// The same for the model of diffusers that config["_class_name"] names.
Audit audit_diffusers(const nlohmann::json& config, StoredTensors& stored);

// For a config whose class is no evidence, since it is unknown or may come with its own code: the audit of the built-in
// class that fits best.
Audit audit_nearest(const nlohmann::json& config, StoredTensors& stored);

// Whether `auto_map` names a config or a model in the folder's own code.
bool names_remote_model(const nlohmann::json& config);

}  // namespace ckpt_doctor::architecture
