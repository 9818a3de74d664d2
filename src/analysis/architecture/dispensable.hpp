#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "analysis/architecture/audit.hpp"
#include "analysis/architecture/table.hpp"

namespace ckpt_doctor::architecture {

// The tensors that a class can do without under a config, from the tables that dispensable.py derives.
class Dispensable {
 public:
  Dispensable(Release release, std::string_view class_name, const nlohmann::json& config);

  [[nodiscard]] Absence absence_of(std::string_view name_in_memory) const;

 private:
  std::vector<std::pair<std::string_view, Absence>> globs_;
};

}  // namespace ckpt_doctor::architecture
