#include "formats/json/json.hpp"

#include <nlohmann/json.hpp>

#include "base/by_name.hpp"
#include "base/embedded.hpp"
#include "formats/json/json_stream.hpp"
#include "formats/json/python_json.hpp"

namespace ckpt_doctor::json {

void parse(JsonFile& file) {
  std::optional<std::string> strict = made_strict(file.text->view());
  const Bytes text = strict ? Bytes(std::move(*strict)) : *file.text;
  Listener deaf;  // the stream is run for its limits and its wording of an error
  file.syntax_error = stream(text, Dialect::strict, deaf);
  file.value = file.syntax_error.empty() ? std::make_shared<const Json>(Json::parse(text.view())) : nullptr;
}

JsonFile parsed(std::string text) {
  JsonFile file;
  file.text = Lazy(Bytes(std::move(text)));
  parse(file);
  return file;
}

const Json& table(std::string_view name) {
  static ByName<Json> tables([](std::string_view file) { return Json::parse(embedded::table(file)); });
  return tables[name];
}

const Json* find(const Json& root, std::string_view pointer) {
  if (pointer.empty()) return &root;
  const Json* value = &root;
  for (const std::string_view key : split(pointer.substr(1), '/')) {
    const auto place = parse_number(key);
    if (value->is_array() && place && *place < value->size()) {
      value = &(*value)[*place];
    } else if (const auto member = value->find(key); member != value->end()) {
      value = &*member;
    } else {
      return nullptr;
    }
  }
  return value->is_null() ? nullptr : value;
}

std::optional<std::string> find_string(const Json& root, std::string_view pointer) {
  const Json* value = find(root, pointer);
  return value != nullptr && value->is_string() ? std::optional(value->get<std::string>()) : std::nullopt;
}

std::optional<std::uint64_t> find_unsigned(const Json& root, std::string_view pointer) {
  const Json* value = find(root, pointer);
  const bool fits = value != nullptr && (value->is_number_unsigned() || (value->is_number_integer() && *value >= 0));
  return fits ? std::optional(value->get<std::uint64_t>()) : std::nullopt;
}

std::optional<bool> find_flag(const Json& root, std::string_view pointer) {
  const Json* value = find(root, pointer);
  return value != nullptr && value->is_boolean() ? std::optional(value->get<bool>()) : std::nullopt;
}

Strings find_strings(const Json& root, std::string_view pointer) {
  Strings strings;
  const Json* array = find(root, pointer);
  if (array == nullptr || !array->is_array()) return strings;
  for (const Json& item : *array) {
    if (item.is_string()) strings.push_back(item.get<std::string>());
  }
  return strings;
}

std::vector<std::uint64_t> numbers_in(const Json* value) {
  std::vector<std::uint64_t> numbers;
  if (value == nullptr) return numbers;
  for (const Json& item : *value) {  // a number is a range of itself
    if (item.is_number_unsigned()) numbers.push_back(item.get<std::uint64_t>());
  }
  return numbers;
}

bool is_truthy(const Json* value) {
  if (value == nullptr) return false;
  if (value->is_string()) return !value->get_ref<const std::string&>().empty();
  return !value->empty() && *value != false && *value != 0;
}

std::string excerpt(const Json& value) {
  constexpr std::size_t most = 40;
  const std::string text = value.dump(-1, ' ', false, Json::error_handler_t::replace);
  return text.size() <= most ? text : text.substr(0, most) + "...";
}

std::string quote(std::string_view text) { return Json(text).dump(-1, ' ', false, Json::error_handler_t::replace); }

}  // namespace ckpt_doctor::json
