#include "engine/rule.hpp"
#include "rules/files/defects.hpp"

namespace ckpt_doctor::rules::trailing_bytes {
namespace {

void check(const Context& context, Findings& findings) {
  report_defects(context, findings, Defect::Kind::trailing_bytes, [](Finding& finding) {
    if (finding.fix) {
      finding.fix->summary = "write the file again, ending at its last tensor";
    } else {
      finding.help = "download or copy it again";
    }
  });
}

}  // namespace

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
      .check = check,
  };
}

}  // namespace ckpt_doctor::rules::trailing_bytes
