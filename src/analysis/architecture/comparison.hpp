#pragma once

#include <nlohmann/json_fwd.hpp>
#include <span>
#include <string_view>

#include "analysis/architecture/audit.hpp"
#include "analysis/architecture/stored_tensors.hpp"
#include "analysis/architecture/table.hpp"

namespace ckpt_doctor::architecture {

struct AuditInput {
  const nlohmann::json& config;
  std::span<const StoredTensor> tensors;
  StoredTensors names;
};

// Compares the stored tensors with what one class of one release needs. Throws Undecidable.
Audit compare(AuditInput& input, Release release, std::string_view class_name);

}  // namespace ckpt_doctor::architecture
