#include "formats/torch/pickle_value.hpp"

#include <bit>
#include <boost/endian/conversion.hpp>

#include "base/limits.hpp"

namespace ckpt_doctor::pickle {

Value Value::of_number(Kind kind, std::int64_t number) {
  Value value;
  value.kind_ = kind;
  value.payload_.number = number;
  return value;
}

Value Value::of_text(Kind kind, std::string_view text) {
  Value value = of_number(kind, 0);
  value.size_ = static_cast<std::uint32_t>(text.size());
  value.payload_.text = text.data();
  return value;
}

Value Value::of_items(Kind kind, std::span<Value> items) {
  Value value = of_number(kind, 0);
  value.size_ = static_cast<std::uint32_t>(items.size());
  value.payload_.items = items.data();
  return value;
}

Value Value::of_object(Kind kind, Object& object) {
  Value value = of_number(kind, 0);
  value.payload_.object = &object;
  return value;
}

Value Value::of_folded(std::uint32_t table, std::size_t row) {
  Value value = of_number(Kind::folded, static_cast<std::int64_t>(row));
  value.size_ = table;
  return value;
}

std::optional<std::size_t> Value::row_in(std::uint32_t table) const {
  if (kind_ != Kind::folded || size_ != table) return std::nullopt;
  return static_cast<std::size_t>(payload_.number);
}

std::optional<std::int64_t> Value::integer() const {
  return kind_ == Kind::integer || kind_ == Kind::boolean ? std::optional(payload_.number) : std::nullopt;
}

std::optional<double> Value::real() const {
  if (kind_ != Kind::real) return std::nullopt;
  return std::bit_cast<double>(boost::endian::endian_reverse(payload_.number));  // it is pickled big-endian
}

std::optional<std::string_view> Value::string() const {
  return kind_ == Kind::string ? std::optional(raw_text()) : std::nullopt;
}

std::string_view Value::raw_text() const {
  const bool is_text = kind_ == Kind::string || kind_ == Kind::bytes || kind_ == Kind::big_integer;
  return is_text ? std::string_view(payload_.text, size_) : "";
}

std::string_view Value::global_name() const {
  return kind_ == Kind::global ? std::string_view(payload_.text, size_) : "";
}

std::span<const Value> Value::items() const {
  if (kind_ == Kind::tuple || kind_ == Kind::persistent_id) return {payload_.items, size_};
  if (kind_ == Kind::list || kind_ == Kind::set) return object()->items;
  if (class_name() != "builtins.set") return {};
  const Value content = arguments().item(0);
  return content.kind() == Kind::instance ? std::span<const Value>() : content.items();
}

Value Value::item(std::size_t place) const { return place < items().size() ? items()[place] : Value(); }

Instance* Value::instance() const { return kind_ == Kind::instance ? static_cast<Instance*>(object()) : nullptr; }
std::string_view Value::class_name() const { return kind_ == Kind::instance ? instance()->callable.global_name() : ""; }
Value Value::arguments() const { return kind_ == Kind::instance ? instance()->arguments : Value(); }
Value Value::state() const { return kind_ == Kind::instance ? instance()->state : Value(); }

bool Value::is_mapping() const {
  return kind_ == Kind::dict || class_name() == "collections.OrderedDict" ||
         (kind_ == Kind::instance && object()->holds_pairs);
}

std::vector<std::pair<Value, Value>> Value::pairs() const {
  std::vector<std::pair<Value, Value>> found;
  if (!is_mapping()) return found;
  const std::vector<Value>& flat = object()->items;
  limits::tensor_count.enforce(flat.size() / 2);
  found.reserve(flat.size() / 2);
  for (std::size_t i = 0; i + 1 < flat.size(); i += 2) found.emplace_back(flat[i], flat[i + 1]);
  return found;
}

Value Value::operator[](std::string_view key) const {
  const Value holder = is_mapping() ? *this : state();
  if (!holder.is_mapping()) return {};
  const std::vector<Value>& flat = holder.object()->items;
  for (std::size_t end = flat.size() / 2 * 2; end > 0; end -= 2) {
    if (flat[end - 2].string() == key) return flat[end - 1];
  }
  return {};
}

std::optional<Shape> sizes_of(Value sequence) {
  if (sequence.kind() != Value::Kind::tuple && sequence.kind() != Value::Kind::list) return std::nullopt;
  limits::tensor_rank.enforce(sequence.items().size());
  Shape sizes;
  for (const Value& item : sequence.items()) {
    const std::int64_t size = item.integer().value_or(-1);
    if (size < 0) return std::nullopt;
    sizes.push_back(static_cast<std::uint64_t>(size));
  }
  return sizes;
}

}  // namespace ckpt_doctor::pickle
