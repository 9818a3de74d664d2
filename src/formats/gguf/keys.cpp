#include "formats/gguf/keys.hpp"

#include <mutex>

namespace ckpt_doctor::gguf {
namespace {

void read_type(FileCursor& cursor, const std::string& key, GgufValue& value) {
  value.type = static_cast<GgufScalar>(cursor.read<std::uint32_t>());
  value.is_array = value.type == GgufScalar::array;
  if (value.is_array) value.type = static_cast<GgufScalar>(cursor.read<std::uint32_t>());
  if (value.type == GgufScalar::array) malformed("has an array of arrays as {}, which llama.cpp does not read", key);
  if (value.type > GgufScalar::f64)
    malformed("gives {} the type {}, which GGUF does not have", key, static_cast<std::uint32_t>(value.type));
}

// A repository may hold thirty quantizations of one model, which then share its tokens.
std::shared_ptr<const Vocabulary> shared_with_equals(const std::shared_ptr<Vocabulary>& tokens) {
  static std::mutex mutex;
  static std::vector<std::weak_ptr<const Vocabulary>> in_use;
  const std::lock_guard lock(mutex);
  std::erase_if(in_use, [](const auto& known) { return known.expired(); });
  for (const auto& known : in_use) {
    if (auto other = known.lock(); other && other->has_same_tokens(*tokens)) return other;
  }
  tokens->build_index();
  in_use.push_back(tokens);
  return tokens;
}

std::shared_ptr<const Vocabulary> read_tokens(FileCursor& cursor, GgufValue& value) {
  limits::vocabulary_size.enforce(value.count);
  auto tokens = std::make_shared<Vocabulary>();
  for (std::uint64_t id = 0; id < value.count; ++id) {
    const auto size = cursor.read<std::uint64_t>();
    cursor.require(size);
    limits::json_string.enforce(size);
    std::string_view text = cursor.take(size);
    // llama.cpp takes each as a C string, and makes up a text for an empty one.
    text = text.substr(0, text.find('\0'));
    tokens->add(text.empty() ? std::string_view(fmt::format("[EMPTY_{}]", id)) : text, id);
    if (id < 4) value.first_strings.emplace_back(text.substr(0, 40));
  }
  return shared_with_equals(tokens);
}

GgufValue read_value(FileCursor& cursor, const std::string& key, GgufHeader& header) {
  GgufValue value;
  read_type(cursor, key, value);
  if (value.is(GgufScalar::string) || value.is_array) value.count = cursor.read<std::uint64_t>();
  const bool has_strings = value.is_array_of(GgufScalar::string);
  const std::uint64_t size =
      checked_product(value.count, has_strings ? 8 : std::max<std::size_t>(size_of(value.type), 1));
  cursor.require(size);
  if (has_strings && key == "tokenizer.ggml.tokens" && !header.tokens) {
    header.tokens = read_tokens(cursor, value);
  } else if (has_strings) {
    for (std::uint64_t i = 0; i < std::min<std::uint64_t>(value.count, 4); ++i)
      value.first_strings.push_back(read_string(cursor, 40));
    for (std::uint64_t i = value.first_strings.size(); i < value.count; ++i) cursor.skip(cursor.read<std::uint64_t>());
  } else {
    // Only two kinds of long value are looked into, and a template is kept far enough to show that it is too long.
    const bool is_needed = !header.keys.contains(key) &&
                           (key == "tokenizer.ggml.token_type" || key.starts_with("tokenizer.chat_template"));
    const std::uint64_t most = !is_needed       ? 4096
                               : value.is_array ? 4 * limits::vocabulary_size.most
                                                : limits::template_size.most + 1;
    value.bytes = cursor.take(std::min(size, most));
    cursor.skip(size - value.bytes.size());
  }
  return value;
}

}  // namespace

std::string read_string(FileCursor& cursor, std::uint64_t most) {
  const auto size = cursor.read<std::uint64_t>();
  cursor.require(size);
  std::string text(cursor.take(std::min(size, most)));
  cursor.skip(size - text.size());
  return text;
}

Strings read_keys(FileCursor& cursor, std::uint64_t count, GgufHeader& header) {
  Strings repeated;
  for (std::uint64_t i = 0; i < count; ++i) {
    const std::uint64_t start = cursor.position();
    const std::string key = read_string(cursor, limits::name_size.most);
    if (key.empty()) malformed("has a key without a name");
    GgufValue value = read_value(cursor, key.substr(0, 100), header);
    value.entry = {start, cursor.position() - start};
    if (!header.keys.try_emplace(key, std::move(value)).second) repeated.push_back(key);
  }
  return repeated;
}

}  // namespace ckpt_doctor::gguf
