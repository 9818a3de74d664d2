#include "rules/config/retyping.hpp"

#include <cmath>
#include <nlohmann/json.hpp>

namespace ckpt_doctor::rules {

std::string_view kind_of(const Json& value) {
  if (value.is_number()) return value.is_number_float() ? "float" : "integer";
  return value.is_array() ? "list" : value.type_name();
}

std::optional<Fix> retyping(const std::string& file, const std::string& pointer, const Json& value,
                            std::string_view kind) {
  constexpr std::size_t longest = 40;
  constexpr double largest_exact = 9e15;
  const bool is_spelled = value.is_string() && value.get_ref<const std::string&>().size() <= longest;
  Json meant = is_spelled ? Json::parse(lower_case(value.get<std::string>()), nullptr, false) : value;
  if (meant.is_number()) {
    const auto number = meant.get<double>();
    if (kind == "float") meant = number;
    if (kind == "integer" && std::abs(number) < largest_exact && std::trunc(number) == number)
      meant = static_cast<std::int64_t>(number);
    if (kind == "boolean" && (number == 0 || number == 1)) meant = number == 1;
  }
  if (kind_of(meant) != kind) return std::nullopt;
  Fix fix{"write it as " + meant.dump(), {edit::SetJson{file, pointer, meant.dump()}}};
  // Python takes any such string for true.
  if (value.is_string() && meant == false)
    fix.assume("the model was not trained with this setting on, as transformers 4 reads it");
  return fix;
}

}  // namespace ckpt_doctor::rules
