#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/executor.hpp"
#include "model/vocabulary.hpp"

namespace ckpt_doctor {

// Checks that the merges of a BPE tokenizer join tokens into tokens. There are hundreds of thousands, so they are
// looked up in batches, on a second thread, while the file is parsed.
class MergeCheck {
 public:
  // With a prefix for subwords, the merged token is not simply the two parts joined.
  MergeCheck(const Vocabulary& vocabulary, bool joins_plainly)
      : vocabulary_(vocabulary), joins_plainly_(joins_plainly) {}

  void add_line(std::string_view line);  // "a b"
  void add_part(std::string_view part);  // one half of ["a", "b"]

  // The first fault, which follows the file's name. Empty when there is none.
  [[nodiscard]] const std::string& finish();
  [[nodiscard]] const MergeDigest& digest() const { return digest_; }  // after that, if there is none

 private:
  struct Batch {
    std::vector<char> parts;
    std::vector<std::uint32_t> bounds{0};
  };

  [[nodiscard]] std::string fault_in(const Batch& batch);
  void hand_over();

  const Vocabulary& vocabulary_;
  bool joins_plainly_;
  Batch batch_;
  std::string fault_;
  MergeDigest digest_;
  std::optional<Task> checking_;  // of the batch before, which sets the fault
};

// The same for the lines of merges.txt.
std::string fault_in_merges(std::string_view lines, const Vocabulary& vocabulary, MergeDigest* digest = nullptr);

}  // namespace ckpt_doctor
