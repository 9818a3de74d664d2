#include "formats/tokenizer/vocabularies.hpp"

#include "base/cursor.hpp"
#include "base/text.hpp"

namespace ckpt_doctor {
namespace {

std::uint64_t read_varint(Cursor& cursor) {
  std::uint64_t number = 0;
  for (unsigned shift = 0; shift < 64; shift += 7) {
    const auto byte = cursor.read<std::uint8_t>();
    number |= static_cast<std::uint64_t>(byte & 0x7FU) << shift;
    if (byte < 0x80) return number;
  }
  malformed("holds a number of more than 64 bits");
}

// Reads one field of a protocol buffer. Returns its bytes if it is field 1, which holds the pieces of a model and the
// text of a piece.
std::optional<std::string_view> read_field(Cursor& cursor) {
  enum WireType { varint = 0, fixed64 = 1, counted = 2, fixed32 = 5 };
  const std::uint64_t tag = read_varint(cursor);
  const std::uint64_t type = tag & 7U;
  if (type == counted) {
    const std::string_view bytes = cursor.take(read_varint(cursor));
    return tag >> 3U == 1 ? std::optional(bytes) : std::nullopt;
  }
  if (tag < 8 || (type != varint && type != fixed64 && type != fixed32))
    malformed("is not a valid SentencePiece model");
  if (type == varint) read_varint(cursor);
  if (type != varint) cursor.take(type == fixed64 ? 8 : 4);
  return std::nullopt;
}

}  // namespace

Vocabulary parse_word_list(std::string_view text) {
  Vocabulary vocabulary;
  while (!text.empty()) vocabulary.add(take_line(text), vocabulary.size());
  vocabulary.build_index();
  return vocabulary;
}

std::optional<Vocabulary> parse_sentencepiece(std::string_view bytes) {
  // The tag of the first piece, its size, and the tag of its text.
  if (bytes.size() < 3 || bytes[0] != '\n' || bytes[2] != '\n') return std::nullopt;
  Vocabulary vocabulary;
  for (Cursor model(bytes, "SentencePiece model"); model.remaining() > 0;) {
    const auto piece = read_field(model);
    if (!piece) continue;
    std::string_view text;
    for (Cursor fields(*piece, "pieces"); fields.remaining() > 0;) text = read_field(fields).value_or(text);
    vocabulary.add(text, vocabulary.size());
  }
  vocabulary.build_index();
  return vocabulary;
}

}  // namespace ckpt_doctor
