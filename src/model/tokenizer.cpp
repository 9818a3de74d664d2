#include "model/tokenizer.hpp"

#include <algorithm>

namespace ckpt_doctor {

const AddedToken* Tokenizer::find_added(std::string_view text) const {
  const auto place = places.find(text);
  return place == places.end() ? nullptr : &added[place->second];
}

std::optional<std::uint64_t> Tokenizer::id_of(std::string_view text) const {
  if (const AddedToken* token = find_added(text)) return token->id;
  return has_known_ids() ? vocabulary->id_of(text) : std::nullopt;
}

std::optional<std::string> Tokenizer::text_of(std::uint64_t id) const {
  const auto token = std::find_if(added.begin(), added.end(), [&](const AddedToken& one) { return one.id == id; });
  if (token != added.end()) return token->text;
  return has_known_ids() ? vocabulary->text_of(id) : std::nullopt;
}

const SpecialToken* Tokenizer::special(std::string_view role) const {
  const auto token =
      std::find_if(specials.begin(), specials.end(), [&](const SpecialToken& one) { return one.role == role; });
  return token == specials.end() ? nullptr : &*token;
}

std::optional<std::uint64_t> Tokenizer::special_id(std::string_view role) const {
  const SpecialToken* token = special(role);
  const AddedToken* listed = token != nullptr ? find_added(token->text) : nullptr;
  return token == nullptr || (listed != nullptr && !listed->stated_id) ? std::nullopt : id_of(token->text);
}

}  // namespace ckpt_doctor
