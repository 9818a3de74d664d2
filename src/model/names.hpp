#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/name_index.hpp"
#include "base/text.hpp"
#include "model/tensor.hpp"

// Tensor names are paths of segments joined by dots.
namespace ckpt_doctor {

inline std::string_view first_segment(std::string_view name) { return name.substr(0, name.find('.')); }
inline std::string_view last_segment(std::string_view name) { return name.substr(name.rfind('.') + 1); }

// The name without its last segment; empty if it has only one.
std::string_view owner_of(std::string_view name);

// The name without its numbered segments, which is the same in every layer.
std::string without_numbers(std::string_view name);
inline bool is_in_numbered_module(std::string_view name) { return without_numbers(name) != name; }

// The name with # for each numbered segment.
std::string name_pattern(std::string_view name);

// Whether `name` is `suffix`, or ends with it at a dot.
bool ends_with_segments(std::string_view name, std::string_view suffix);

// How much a key of a training state, such as "model" or "ema.module", sounds like the weights that were trained: 2 for
// the usual names, 0 for an average, a reference or a teacher, and otherwise 1.
int likelihood_of_model(std::string_view key);

// Names that differ only in their numbers, such as model.layers.{0..31}.mlp.down_proj.weight.
struct NameGroup {
  std::string text;
  std::vector<std::size_t> members;  // into the names that were folded
};

// Folds names in order of first appearance. Names whose `labels` differ stay apart.
std::vector<NameGroup> fold_names(const Strings& names, const Strings& labels = {});

// One line for a finding: the largest group with its label, and then the other group or a count of the rest.
std::string summarize_names(const Strings& names, const Strings& labels = {});

Strings names_of(const std::vector<const Tensor*>& tensors);
Strings shapes_of(const std::vector<const Tensor*>& tensors);

// The first name that an earlier one equals.
std::optional<std::string_view> first_repeated(const std::vector<std::string_view>& names);

// What tensors are to be called, by what they are called now. Copies share the names.
class NewNames {
 public:
  using Pairs = std::vector<std::pair<Name, Name>>;
  explicit NewNames(Pairs old_and_new);

  [[nodiscard]] const Name* find(std::string_view old) const;  // null for a name that stays

 private:
  [[nodiscard]] auto name_at() const {
    return [this](std::size_t place) { return std::string_view((*pairs_)[place].first); };
  }

  Shared<Pairs> pairs_;
  Shared<NameIndex> index_;
};

// Finds tensors by name.
class TensorLookup {
 public:
  explicit TensorLookup(std::vector<const Tensor*> tensors);

  [[nodiscard]] const std::vector<const Tensor*>& all() const { return tensors_; }
  [[nodiscard]] const Tensor* find(std::string_view name) const;  // of a repeated name, the last
  // In `all`. A list in much the same order is looked up faster if each guess is the place after the last.
  [[nodiscard]] std::optional<std::size_t> place_of(std::string_view name, std::size_t guess) const;
  [[nodiscard]] bool contains(std::string_view name) const { return find(name) != nullptr; }
  [[nodiscard]] const Strings& repeated_names() const { return repeated_; }
  [[nodiscard]] const Strings& patterns() const;  // each name_pattern once

 private:
  [[nodiscard]] auto name_at() const {
    return [this](std::size_t place) { return std::string_view(tensors_[place]->name); };
  }

  std::vector<const Tensor*> tensors_;
  NameIndex index_;
  Strings repeated_;
  mutable Strings patterns_;  // filled when first needed
};

// Like summarize_names, but a layer of which nothing is stored reads "all of layer 3 in model.layers".
std::string summarize_lost(const Strings& names, const TensorLookup& stored);

}  // namespace ckpt_doctor
