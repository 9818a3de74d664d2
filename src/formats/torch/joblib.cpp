#include "formats/torch/joblib.hpp"

#include "base/text.hpp"

namespace ckpt_doctor::joblib {
namespace {

// Places in the state of a pickled numpy.dtype.
constexpr std::size_t item_size_place = 5;
constexpr std::size_t flags_place = 7;

// Only texts and records state a size. That of a number is in its code, such as "f8".
std::optional<std::uint64_t> item_size_of(pickle::Value dtype) {
  const std::int64_t stated = dtype.state().item(item_size_place).integer().value_or(-1);
  if (stated >= 0) return static_cast<std::uint64_t>(stated);
  const std::string_view code = dtype.arguments().item(0).string().value_or("");
  return code.empty() ? std::nullopt : parse_number(code.substr(1));
}

}  // namespace

bool holds_objects(pickle::Value array) {
  return array["dtype"].state().item(flags_place).integer().value_or(0) % 2 != 0;
}

void skip_content(pickle::Value array, Cursor& cursor) {
  const auto shape = pickle::sizes_of(array["shape"]);
  const auto item_size = item_size_of(array["dtype"]);
  if (!shape || !item_size) malformed("describes an array without a shape or a type, at offset {}", cursor.position());
  std::uint64_t size = *item_size;
  for (const std::uint64_t axis : *shape) size = checked_product(size, axis);
  if (!array["numpy_array_alignment_bytes"].is_none()) cursor.take(cursor.read<std::uint8_t>());
  cursor.take(size);
}

}  // namespace ckpt_doctor::joblib
