#pragma once

#include <functional>

#include "formats/torch/torch_file.hpp"
#include "read/folder_reader.hpp"

// What the readers of all trainers' layouts share.
namespace ckpt_doctor {

// What each kind of distributed save yields.
struct Assembly {
  Distribution distribution;
  std::vector<Tensor> tensors;
  Strings trainable;                // empty unless the save says which tensors are
  std::vector<WeightFile> pickles;  // the rank files, to be judged like other training state

  [[nodiscard]] bool has_failed() const { return !distribution.refusal.empty() || !distribution.missing_files.empty(); }
  // The first reason stands.
  void refuse(const std::string& reason, std::string_view advice);
  void require_intact(const WeightFile& file);
  // Keeps a rank file among the pickles and requires it to be intact. Names an absent one as missing, and returns
  // false.
  bool add_rank_file(WeightFile file);
  // Unless it has failed already, runs a step, and takes what that throws for a refusal.
  void attempt(const std::function<void()>& step);
};

// Opens a pickle, and has `extract` take from it what is needed. A fault ends up among the file's defects.
WeightFile read_rank_file(FolderReader& reader, const std::string& name,
                          const std::function<void(TorchFile&)>& extract);

// Pickles in a subfolder that no reader has opened are still judged.
void add_unread_pickles(FolderReader& reader, const std::string& subfolder, Assembly& assembly);

// Adds a name to a count of tensors, and throws FormatError past their limit.
// A name far longer than real ones counts as several tensors, which bounds the memory of its copies.
void count_name(pickle::Value key, std::uint64_t& total);

// The dense tensors of a state dict, apart from those for which `is_skipped` holds. Throws FormatError.
std::vector<Tensor> tensors_in(TorchFile& torch, pickle::Value state_dict,
                               const std::function<bool(std::string_view)>& is_skipped = {});

bool any_matches(const Strings& names, std::string_view glob);

// The number that follows `label` in a file's name.
std::optional<std::uint64_t> number_after(std::string_view name, std::string_view label);

// Throws FormatError unless all files that record a step record the same. Each has a `file` and a `step`.
template <typename Files>
void require_one_step(const Files& by_rank) {
  const typename Files::mapped_type* first = nullptr;
  for (const auto& [rank, one] : by_rank) {
    if (first == nullptr && one.step) first = &one;
    if (first != nullptr && one.step && first->step && one.step != first->step)
      malformed("{} is from step {}, and {} from step {}", one.file.name, *one.step, first->file.name, *first->step);
  }
}

}  // namespace ckpt_doctor
