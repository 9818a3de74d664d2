#include "analysis/comparison/settings.hpp"

#include <cmath>

#include "analysis/architecture/audit.hpp"
#include "analysis/comparison/pairing.hpp"
#include "analysis/loaders/loaders.hpp"

namespace ckpt_doctor::comparison {
namespace {

// A GGUF file keeps numbers in 32 bits, and only some members of an object.
bool means_the_same(const Json& left, const Json& right, bool is_partial) {
  if (left.is_number() && right.is_number())
    return std::abs(left.get<double>() - right.get<double>()) <= 1e-6 * std::abs(right.get<double>());
  if (!left.is_object() || !right.is_object()) return left == right;
  for (const auto& member : left.items()) {
    if (right.contains(member.key()) ? !means_the_same(member.value(), right.at(member.key()), is_partial)
                                     : !is_partial)
      return false;
  }
  return is_partial || left.size() == right.size();
}

// Version 5 gave the language models of many composite models a type of their own.
std::string family_in(const Json& settings) {
  const std::string type = type_named_in(settings).substr(0, 40);
  return type.ends_with("_text") ? type.substr(0, type.size() - 5) : type;
}

std::string with_spaces(std::string text) {
  constexpr std::string_view mark = "▁";
  for (std::size_t at = text.find(mark); at != std::string::npos; at = text.find(mark, at))
    text.replace(at, mark.size(), " ");
  return text;
}

}  // namespace

SettingsComparison compare_settings(const Model& copy, const Model& source) {
  Json own = copy.hyperparameters();
  Json wanted = source.hyperparameters();
  SettingsComparison result;
  if (own.empty() || wanted.empty()) return {{}, "one of the two has no config"};
  const bool is_across = copy.converted_as.empty() != source.converted_as.empty();
  const Json scaling = (copy.converted_as.empty() ? own : wanted).value("rope_scaling", Json());
  // llama.cpp has no dynamic scaling, and the converter of another architecture may work a scaling into the base.
  if (is_across && !scaling.is_null() &&
      (scaling.at("rope_type") == "dynamic" || !is_tested_conversion(copy.converted_as + source.converted_as))) {
    result.gap = "it is not known how the converter stores this RoPE scaling";
    if (scaling.at("rope_type") != "dynamic") wanted.erase("rope_theta");
    wanted.erase("rope_scaling");
  }
  if (const auto type = family_in(own), other = family_in(wanted); !type.empty() && !other.empty() && type != other)
    result.gap =
        fmt::format("it is a {} and the source a {}, whose code may use the same weights differently", type, other);
  // It is the cause of a window that only one side has.
  if (own.contains("sliding_layers") && wanted.contains("sliding_layers") &&
      own.at("sliding_layers").empty() != wanted.at("sliding_layers").empty())
    wanted.erase("sliding_window");
  const bool has_defaults = !architecture::classes_of(type_named_in(own)).empty();
  for (const auto& setting : wanted.items()) {
    if (setting.key() == "model_type") continue;
    if (!own.contains(setting.key())) {
      if (!is_across && !has_defaults && !setting.value().is_null())
        result.gap = fmt::format("the default of {} is not known", setting.key());
    } else if (!means_the_same(own.at(setting.key()), setting.value(), is_across)) {
      result.differences.push_back({setting.key(), own.at(setting.key()), setting.value()});
    }
  }
  return result;
}

OtherTokens compare_tokens(const Model& copy, const Model& source) {
  const Tokenizer& own = copy.tokenizer();
  const Tokenizer& wanted = source.tokenizer();
  OtherTokens others;
  std::uint64_t lookups = 0;
  const auto compare = [&](std::string_view text, std::uint64_t id) {
    const AddedToken* added = own.find_added(text);
    if ((added != nullptr ? added->id : own.vocabulary->id_of(text)) == id) return;
    // The converter writes an added token's spaces as they are. Finding a token by its id is slow.
    constexpr std::uint64_t most_lookups = 500;
    if (++lookups <= most_lookups && with_spaces(own.text_of(id).value_or("")) == with_spaces(std::string(text)))
      return;
    // It fills the rows that have no token.
    if (!source.converted_as.empty() && matches_glob("?PAD#?", text)) return;
    if (++others.count <= 3) others.first.push_back({id, std::string(text)});
  };
  for (const AddedToken& token : wanted.added) {
    if (token.stated_id) compare(token.text, token.id);
  }
  if (own.vocabulary->has_same_tokens(*wanted.vocabulary)) return others;
  for (std::size_t place = 0; place < wanted.vocabulary->size(); ++place) {
    if (wanted.find_added(wanted.vocabulary->text_at(place)) == nullptr)
      compare(wanted.vocabulary->text_at(place), wanted.vocabulary->id_at(place));
  }
  return others;
}

}  // namespace ckpt_doctor::comparison
