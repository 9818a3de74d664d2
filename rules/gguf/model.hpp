#pragma once

#include <map>

#include "engine/rule.hpp"
#include "model/gguf_header.hpp"

namespace ckpt_doctor::rules::gguf {

// A GGUF set whose first header could be read.
class GgufModel {
 public:
  explicit GgufModel(const WeightSet& of_set);

  const WeightSet& set;
  const GgufHeader& header;
  std::string architecture;
  std::map<std::string, const GgufTensor*, std::less<>> tensors;  // of all parts
  bool has_all_parts = true;

  [[nodiscard]] const std::string& name() const { return set.name(); }
  // In a key, a leading `*` stands for the architecture.
  [[nodiscard]] std::string key(std::string_view pattern) const;
  [[nodiscard]] std::optional<std::uint64_t> number(std::string_view pattern) const {
    return header.number(key(pattern));
  }
  [[nodiscard]] const Shape* dimensions_of(std::string_view tensor) const;
};

// The models among the sets, of one kind.
std::vector<GgufModel> models_in(const std::vector<WeightSet>& sets, GgufKind kind);

// Runs a check on GGUF files. No fault of theirs blocks a repair of the folder's other weights.
Check on_sets(SetCheck check);
Check on_kind(GgufKind kind, void (*check)(const Context&, const GgufModel&, Findings&));

inline constexpr const char* convert_again =
    "convert it again with a current convert_hf_to_gguf.py, or download it again";

}  // namespace ckpt_doctor::rules::gguf
