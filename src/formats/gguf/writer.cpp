// Only the header is written anew. Offsets count from the end of its padding, so all that follows stays as it is.

#include <bit>
#include <nlohmann/json.hpp>

#include "formats/gguf/header.hpp"

namespace ckpt_doctor {
namespace {

template <typename Number>
void append_number(std::string& bytes, Number number) {
  const auto raw = std::bit_cast<std::array<char, sizeof number>>(number);
  bytes.append(raw.data(), raw.size());
}

void append_entry(std::string& bytes, const std::string& key, const GgufValue& value) {
  append_number<std::uint64_t>(bytes, key.size());
  bytes += key;
  if (value.is_array) append_number(bytes, GgufScalar::array);
  append_number(bytes, value.type);
  if (value.is_array || value.type == GgufScalar::string) append_number(bytes, value.count);
  bytes += value.bytes;
}

GgufValue gguf_value_of(const Json& given) {
  if (given.is_string()) return {GgufScalar::string, false, given.get_ref<const std::string&>().size(), given};
  if (given.is_number_float()) {
    GgufValue fraction{GgufScalar::f32};
    append_number<float>(fraction.bytes, given);
    return fraction;
  }
  GgufValue value{given.is_array() ? GgufScalar::i32 : GgufScalar::u32, given.is_array(), given.size()};
  for (const Json& element : given)
    append_number<std::uint32_t>(value.bytes, element);  // a number is a range of itself
  return value;
}

}  // namespace

std::shared_ptr<const FileHeader> GgufHeader::with(const std::string& key, std::string_view value) const {
  auto edited = std::make_shared<GgufHeader>(*this);
  const GgufValue* old = find(key);
  GgufValue& stored = edited->keys[key] = gguf_value_of(Json::parse(value));
  stored.entry = {old != nullptr ? old->entry.offset : tensor_table.offset, 0};  // a new key comes last
  return edited;
}

std::string GgufHeader::bytes(const File& original) const {
  constexpr std::size_t before_key_count = 16;  // the signature, the version and the number of tensors
  std::string stored(tensor_table.offset + tensor_table.size, '\0');
  original.read(0, stored);
  std::multimap<std::uint64_t, const decltype(keys)::value_type*> in_order;
  for (const auto& key : keys) in_order.emplace(key.second.entry.offset, &key);

  std::string written = stored.substr(0, before_key_count);
  append_number<std::uint64_t>(written, keys.size());
  for (const auto& [offset, key] : in_order) {
    // A long value was not kept whole, so each that was not edited is taken from the file.
    if (key->second.entry.size == 0) append_entry(written, key->first, key->second);
    written.append(stored, offset, key->second.entry.size);
  }
  written.append(stored, tensor_table.offset);
  written.append(-written.size() % alignment, '\0');
  return written;
}

}  // namespace ckpt_doctor
