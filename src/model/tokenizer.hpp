#pragma once

#include <map>

#include "model/vocabulary.hpp"

namespace ckpt_doctor {

struct SpecialToken {
  std::string role;  // or the key of the list that holds it
  std::string text;
  std::string file;  // empty for a default of the class
};

struct AddedToken {
  std::string text;
  std::uint64_t id = 0;
  std::optional<std::uint64_t> stated_id;  // nothing for a special token that no file gives an id
  std::string file;                        // the first that names it; empty for a default of the class
  std::string role;                        // of such a special token
};

// The tokens and ids that a loader ends up with. It points into the checkpoint.
struct Tokenizer {
  std::string vocabulary_file;  // empty when there is none
  const Vocabulary* vocabulary = nullptr;
  std::string gap;  // why the ids are only those that the files state; empty when they are the loader's
  std::vector<SpecialToken> specials;
  std::map<std::string, std::string> named;  // further variables of a template, such as image_token
  std::vector<AddedToken> added;
  std::map<std::string, std::size_t, std::less<>> places;  // in `added`

  [[nodiscard]] bool has_known_ids() const { return vocabulary != nullptr && gap.empty(); }
  [[nodiscard]] const AddedToken* find_added(std::string_view text) const;
  [[nodiscard]] std::optional<std::uint64_t> id_of(std::string_view text) const;
  [[nodiscard]] std::optional<std::string> text_of(std::uint64_t id) const;
  [[nodiscard]] const SpecialToken* special(std::string_view role) const;
  // Nothing also for one that no vocabulary holds, and that loading only appends.
  [[nodiscard]] std::optional<std::uint64_t> special_id(std::string_view role) const;
};

}  // namespace ckpt_doctor
