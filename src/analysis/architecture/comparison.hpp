#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string_view>

#include "analysis/architecture/audit.hpp"
#include "analysis/architecture/table.hpp"

namespace ckpt_doctor::architecture {

// Compares the stored tensors with what one class of one release needs. Throws Undecidable.
Audit compare(const nlohmann::json& config, StoredTensors& tensors, Release release, std::string_view class_name);

}  // namespace ckpt_doctor::architecture
