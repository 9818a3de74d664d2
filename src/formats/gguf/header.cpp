#include "formats/gguf/header.hpp"

#include <fmt/format.h>

#include <array>

#include "base/cursor.hpp"

namespace ckpt_doctor {

namespace {

// Calls `visit` with an element of a value, in its own C++ type.
template <typename Visit>
auto with_element(const GgufValue& value, std::uint64_t index, Visit visit) {
  Cursor cursor(std::string_view(value.bytes).substr(index * size_of(value.type)), "value");
  switch (value.type) {
    case GgufScalar::i8:
      return visit(std::int64_t{cursor.read<std::int8_t>()});
    case GgufScalar::i16:
      return visit(cursor.read<std::int16_t>());
    case GgufScalar::i32:
      return visit(cursor.read<std::int32_t>());
    case GgufScalar::i64:
      return visit(cursor.read<std::int64_t>());
    case GgufScalar::u16:
      return visit(cursor.read<std::uint16_t>());
    case GgufScalar::u32:
      return visit(cursor.read<std::uint32_t>());
    case GgufScalar::u64:
      return visit(cursor.read<std::uint64_t>());
    case GgufScalar::f32:
      return visit(cursor.read<float>());
    case GgufScalar::f64:
      return visit(cursor.read<double>());
    case GgufScalar::boolean:
      return visit(cursor.read<std::uint8_t>() != 0);
    default:
      return visit(std::uint64_t{cursor.read<std::uint8_t>()});
  }
}

std::uint64_t kept_numbers(const GgufValue& value) {
  return value.type == GgufScalar::string ? 0 : value.bytes.size() / size_of(value.type);
}

}  // namespace

std::string_view name_of(GgufScalar type) {
  constexpr std::array names{"u8", "i8", "u16", "i16", "u32", "i32", "f32", "bool", "string", "", "u64", "i64", "f64"};
  return names.at(static_cast<std::size_t>(type));
}

std::size_t size_of(GgufScalar type) {
  constexpr std::array sizes{1U, 1U, 2U, 2U, 4U, 4U, 4U, 1U, 0U, 0U, 8U, 8U, 8U};
  return sizes.at(static_cast<std::size_t>(type));
}

std::string GgufValue::type_name() const {
  return is_array ? fmt::format("[{}]", name_of(type)) : std::string(name_of(type));
}

std::optional<std::uint64_t> GgufValue::number(std::uint64_t index) const {
  if (index >= kept_numbers(*this)) return std::nullopt;
  return with_element(*this, index, []<typename Number>(Number element) {
    const bool is_count = std::is_integral_v<Number> && static_cast<double>(element) >= 0;
    return is_count ? std::optional(static_cast<std::uint64_t>(element)) : std::nullopt;
  });
}

std::optional<double> GgufValue::real() const {
  if (is_array || kept_numbers(*this) == 0) return std::nullopt;
  return with_element(*this, 0, [](auto element) { return static_cast<double>(element); });
}

std::string GgufValue::excerpt() const {
  constexpr std::size_t most_bytes = 60;
  constexpr std::uint64_t most_elements = 4;
  if (is(GgufScalar::string))
    return bytes.substr(0, most_bytes) + (count > most_bytes ? fmt::format("... ({} bytes)", count) : "");
  Strings shown = first_strings;
  for (std::uint64_t i = 0; i < std::min(kept_numbers(*this), most_elements); ++i)
    shown.push_back(with_element(*this, i, [](auto element) { return fmt::format("{}", element); }));
  return join(shown, ", ") + (count > shown.size() ? fmt::format(", ... ({} in all)", count) : "");
}

const GgufHeader& gguf_header_of(const WeightFile& file) {
  static const GgufHeader none;
  return file.header ? dynamic_cast<const GgufHeader&>(*file.header) : none;
}

std::vector<HeaderKey> GgufHeader::listed_keys() const {
  std::vector<HeaderKey> all;
  for (const auto& [key, value] : keys) all.push_back({key, value.type_name(), value.count, value.excerpt()});
  return all;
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
  return value != nullptr && value->is(GgufScalar::string) ? std::optional(value->bytes) : std::nullopt;
}

}  // namespace ckpt_doctor
