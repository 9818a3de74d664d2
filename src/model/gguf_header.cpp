#include "model/gguf_header.hpp"

#include <fmt/format.h>

#include <cstring>

#include "base/cursor.hpp"

namespace ckpt_doctor {

std::size_t size_of_gguf_number(std::string_view type) {
  return type == "bool" ? 1 : type == "string" ? 0 : parse_number(type.substr(1)).value_or(0) / 8;
}

std::optional<std::uint64_t> GgufValue::number(std::uint64_t index) const {
  const std::string_view element = element_type();
  const std::size_t size = size_of_gguf_number(element);
  if (size == 0 || element.starts_with('f') || index >= bytes.size() / size) return std::nullopt;
  std::uint64_t value = 0;
  std::memcpy(&value, bytes.data() + index * size, size);
  return element.starts_with('i') && value >> (8 * size - 1) != 0 ? std::nullopt : std::optional(value);
}

std::string GgufValue::excerpt() const {
  constexpr std::size_t most_bytes = 60;
  constexpr std::size_t most_elements = 4;
  if (type == "string")
    return bytes.substr(0, most_bytes) + (count > most_bytes ? fmt::format("... ({} bytes)", count) : "");
  const std::string_view element = element_type();
  const std::size_t size = size_of_gguf_number(element);
  Strings shown = first_strings;
  for (Cursor cursor(bytes, "value"); size > 0 && cursor.remaining() >= size && shown.size() < most_elements;) {
    if (element.starts_with('f')) {
      shown.push_back(size == 4 ? fmt::format("{}", cursor.read<float>()) : fmt::format("{}", cursor.read<double>()));
      continue;
    }
    std::uint64_t bits = 0;
    std::memcpy(&bits, cursor.take(size).data(), size);
    const auto spare = static_cast<unsigned>(64 - 8 * size);
    shown.push_back(element == "bool"          ? fmt::format("{}", bits != 0)
                    : element.starts_with('i') ? std::to_string(static_cast<std::int64_t>(bits << spare) >> spare)
                                               : std::to_string(bits));
  }
  return join(shown, ", ") + (count > shown.size() ? fmt::format(", ... ({} in all)", count) : "");
}

const GgufValue* GgufHeader::find(std::string_view key) const {
  const auto found = keys.find(key);
  return found == keys.end() ? nullptr : &found->second;
}

std::optional<std::uint64_t> GgufHeader::number(std::string_view key) const {
  const GgufValue* value = find(key);
  return value != nullptr ? value->number() : std::nullopt;
}

std::optional<std::string> GgufHeader::text(std::string_view key) const {
  const GgufValue* value = find(key);
  return value != nullptr && value->type == "string" ? std::optional(value->bytes) : std::nullopt;
}

}  // namespace ckpt_doctor
