#include "engine/rule.hpp"
#include "rules/files/defects.hpp"

namespace ckpt_doctor::rules::trailing_bytes {

Rule rule() {
  return {
      .name = "trailing-bytes",
      .stage = Stage::files,
      .summary = "Bytes follow the last tensor of a safetensors file.",
      .explanation = "The safetensors library refuses a file that its header does not cover to the last byte.",
      .cause = "A shorter file was written over a longer one, or a transfer added bytes.",
      .repair =
          "The file is written again without them. That is refused when the bytes came in earlier, because a "
          "download started over or line feeds were translated: the values are then out of place.",
      .messages = {"MetadataIncompleteBuffer", "incomplete metadata, file not fully covered"},
      .check = file_defects(Defect::Kind::trailing_bytes, "download or copy it again"),
  };
}

}  // namespace ckpt_doctor::rules::trailing_bytes
