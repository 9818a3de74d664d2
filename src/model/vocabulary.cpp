#include "model/vocabulary.hpp"

#include <algorithm>

#include "base/limits.hpp"

namespace ckpt_doctor {

void Vocabulary::add(std::string_view text, std::uint64_t id) {
  limits::vocabulary_size.enforce(entries_.size() + 1);
  limits::json_size.enforce(texts_.size() + text.size());
  entries_.push_back({static_cast<std::uint32_t>(texts_.size()), static_cast<std::uint32_t>(text.size()), id});
  texts_.append(text);
  if (id > entries_[highest_].id) highest_ = entries_.size() - 1;
}

void Vocabulary::add_outside_model(Token token) {
  limits::added_tokens.enforce(added_.size() + 1);
  added_.push_back(std::move(token));
}

void Vocabulary::build_index() {
  index_ = NameIndex(
      entries_.size(), [this](std::size_t place) { return text_at(place); },
      [this](std::size_t place) { repeated_.push_back(entries_[place].id); });
}

std::string_view Vocabulary::text_at(std::size_t place) const {
  return {texts_.data() + entries_[place].start, entries_[place].size};
}

std::optional<std::uint64_t> Vocabulary::id_of(std::string_view text) const {
  const auto place = index_.find(text, [this](std::size_t at) { return text_at(at); });
  return place ? std::optional(entries_[*place].id) : std::nullopt;
}

std::optional<std::string> Vocabulary::text_of(std::uint64_t id) const {
  for (std::size_t place = 0; place < entries_.size(); ++place) {
    if (entries_[place].id == id) return std::string(text_at(place));
  }
  return std::nullopt;
}

std::optional<Token> Vocabulary::last() const {
  if (entries_.empty()) return std::nullopt;
  return Token{entries_[highest_].id, std::string(text_at(highest_))};
}

}  // namespace ckpt_doctor
