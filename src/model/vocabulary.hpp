#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/name_index.hpp"

namespace ckpt_doctor {

struct Token {
  std::uint64_t id = 0;
  std::string text;
};

// Stands for the merges of a BPE tokenizer, in their order.
struct MergeDigest {
  std::uint64_t parts = 0;  // two for each
  std::uint64_t hash = 0;

  void add(std::uint64_t hash_of_part) { *this = {parts + 1, hash * 1'000'003 + hash_of_part}; }
  bool operator==(const MergeDigest&) const = default;
};

// The tokens of one file. The texts share a buffer, because there may be hundreds of thousands.
class Vocabulary {
 public:
  // Both throw FormatError past a limit.
  void add(std::string_view text, std::uint64_t id);
  void add_outside_model(Token token);
  // Call it after the last `add`, and before `id_of`.
  void build_index();
  // The ids of the tokens whose text an earlier one has.
  [[nodiscard]] const std::vector<std::uint64_t>& repeated() const { return repeated_; }
  [[nodiscard]] bool has_same_tokens(const Vocabulary& other) const {
    return texts_ == other.texts_ && entries_ == other.entries_;
  }

  [[nodiscard]] std::size_t size() const { return entries_.size(); }
  [[nodiscard]] const NameIndex& index() const { return index_; }
  [[nodiscard]] std::optional<std::uint64_t> id_of(std::string_view text) const;
  [[nodiscard]] std::optional<std::string> text_of(std::uint64_t id) const;
  [[nodiscard]] std::optional<Token> last() const;  // the one with the highest id
  // The `added_tokens` of tokenizer.json, or all of added_tokens.json, with the ids that the file states.
  [[nodiscard]] const std::vector<Token>& added() const { return added_; }

  [[nodiscard]] std::string_view text_at(std::size_t place) const;
  [[nodiscard]] std::uint64_t id_at(std::size_t place) const { return entries_[place].id; }

  std::optional<MergeDigest> merges;
  std::string fault;  // why the tokenizers library refuses the file; it follows the file's name

 private:
  struct Entry {
    std::uint32_t start;
    std::uint32_t size;
    std::uint64_t id;

    bool operator==(const Entry&) const = default;
  };

  std::string texts_;
  std::vector<Entry> entries_;
  NameIndex index_;
  std::size_t highest_ = 0;  // the place of the highest id
  std::vector<Token> added_;
  std::vector<std::uint64_t> repeated_;
};

}  // namespace ckpt_doctor
