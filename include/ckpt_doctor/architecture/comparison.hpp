#pragma once

#include <nlohmann/json_fwd.hpp>
#include <span>
#include <string_view>

#include "ckpt_doctor/architecture/audit.hpp"
#include "ckpt_doctor/architecture/stored_names.hpp"
#include "ckpt_doctor/architecture/table.hpp"

namespace ckpt_doctor::architecture {

struct Subject {
  const nlohmann::json& config;
  std::span<const StoredTensor> tensors;
  StoredNames names;
};

// Compares the stored tensors with what one class of one release needs. Throws Undecidable.
Audit compare(Subject& subject, Release release, std::string_view class_name);

}  // namespace ckpt_doctor::architecture
