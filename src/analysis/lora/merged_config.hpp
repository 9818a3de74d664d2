#pragma once

#include <vector>

#include "analysis/lora/fit.hpp"
#include "model/edit.hpp"

namespace ckpt_doctor::lora {

// The changes to a base's config.json that a merge can call for.
class MergedConfig {
 public:
  MergedConfig(const Json& config, std::vector<Edit>& edits) : config_(config), edits_(edits) {}

  void set_class(const std::string& name);
  void set_dtype(DType dtype);
  void set_vocabulary(std::uint64_t old_size, std::uint64_t size);
  void set_label_count(std::uint64_t count);
  // Returns whether another config names that many labels, or without a count as many as this one.
  bool take_labels(const Json& other, std::optional<std::uint64_t> count);
  void untie(const Strings& flags);

 private:
  [[nodiscard]] std::uint64_t label_count() const;
  void set(const std::string& pointer, const Json& value);

  const Json& config_;
  std::vector<Edit>& edits_;
};

}  // namespace ckpt_doctor::lora
