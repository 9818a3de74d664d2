#include "formats/identify.hpp"

#include <array>

#include "base/cursor.hpp"
#include "base/unicode.hpp"
#include "base/wording.hpp"
#include "formats/safetensors/safetensors.hpp"
#include "formats/torch/zip.hpp"

namespace ckpt_doctor {
namespace {

struct Signature {
  std::size_t offset;
  std::string_view bytes;
  std::string_view what;
};

constexpr std::array<Signature, 8> foreign_signatures{{
    {0, "GGUF", "a GGUF file"},
    {0, "\x89HDF", "an HDF5 file"},
    {0, "\x93NUMPY", "a NumPy array"},
    {0, "\x1f\x8b\x08", "a gzip stream"},
    {0, "\x28\xb5\x2f\xfd", "a Zstandard stream"},
    {0, "7z\xbc\xaf", "a 7-Zip archive"},
    {0, "/annex/objects/", "a git-annex pointer"},
    {257, "ustar", "a tar archive"},
}};

bool is_plain_text(std::string_view start) {
  return std::all_of(start.begin(), start.end(), [](char letter) {
    return static_cast<unsigned char>(letter) >= ' ' || letter == '\n' || letter == '\r' || letter == '\t';
  });
}

std::string excerpt(std::string_view text) {
  return std::string(trim(text.substr(0, std::min<std::size_t>(text.find('\n'), 80))));
}

Defect stands_in(std::string_view what) { return {Defect::Kind::malformed, fmt::format("is {}", what)}; }

}  // namespace

Content identify(std::string_view start) {
  // First, because a header's length can begin like a pickle.
  if (safetensors::looks_like(start)) return Content::safetensors;
  if (start.starts_with(zip::entry_signature)) return Content::zip;
  const bool has_protocol = start.size() >= 2 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5;
  return has_protocol || start.starts_with("L119547037146038801333356") ? Content::pickle : Content::other;
}

std::optional<std::string> identify_other_tool(std::string_view start) {
  for (const std::string_view magic : {"lmgg", "fmgg", "tjgg", "algg"}) {
    if (start.starts_with(magic)) return "GGML";
  }
  // CTranslate2 has no signature. It begins with a small version number and the counted name of its model's class.
  constexpr std::size_t name_offset = 6;
  if (start.size() < 64) return std::nullopt;
  Cursor cursor(start, "header");
  const auto version = cursor.read<std::uint32_t>();
  const auto size = cursor.read<std::uint16_t>();
  const bool has_name = size >= 4 && size <= 48 && start[name_offset + size - 1] == '\0' &&
                        is_plain_text(start.substr(name_offset, size - 1U));
  return version >= 2 && version <= 32 && has_name ? std::optional<std::string>("CTranslate2") : std::nullopt;
}

std::optional<LfsPointer> parse_lfs_pointer(std::string_view text) {
  if (!text.starts_with("version https://git-lfs") && !text.starts_with("version https://hawser")) return std::nullopt;
  constexpr std::string_view digest_label = "oid sha256:";
  constexpr std::string_view size_label = "size ";
  LfsPointer pointer;
  for (const std::string_view line : split(text, '\n')) {
    if (line.starts_with(digest_label)) pointer.sha256 = trim(line.substr(digest_label.size()));
    if (line.starts_with(size_label)) pointer.size = parse_number(trim(line.substr(size_label.size()))).value_or(0);
  }
  return pointer;
}

std::optional<Defect> identify_stub(std::string_view start, std::uint64_t file_size, bool wants_json) {
  if (file_size == 0) return stands_in("empty (0 bytes)");
  if (const auto pointer = parse_lfs_pointer(start)) {
    return Defect{Defect::Kind::lfs_pointer,
                  fmt::format("is a Git LFS pointer to {} that were not downloaded", human_size(pointer->size))};
  }
  if (start.find_first_not_of('\0') == std::string_view::npos) {
    return stands_in("zero-filled where its header should be, as an unfinished download or a crash leaves it");
  }
  for (const Signature& signature : foreign_signatures) {
    if (start.substr(std::min(signature.offset, start.size())).starts_with(signature.bytes)) {
      return stands_in(fmt::format("{} under the wrong name", signature.what));
    }
  }
  if (!is_plain_text(start)) return std::nullopt;
  const std::string_view text = trim(start.substr(start.starts_with(utf8_mark) ? utf8_mark.size() : 0));
  if (text.starts_with('<')) return stands_in("an HTML or XML page that a server sent in place of the file");
  if (wants_json || file_size < 8) return std::nullopt;
  if (text.starts_with('{'))
    return stands_in("a JSON message that a server sent in place of the file: " + excerpt(text));
  return stands_in("text, not weights: " + excerpt(text));
}

}  // namespace ckpt_doctor
