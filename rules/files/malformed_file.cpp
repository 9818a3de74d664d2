#include "engine/rule.hpp"
#include "rules/files/defects.hpp"

namespace ckpt_doctor::rules::malformed_file {

Rule rule() {
  return {
      .name = "malformed-file",
      .stage = Stage::files,
      .summary = "A file is not what its name says, or breaks its format's rules.",
      .explanation =
          "The finding says what the file is instead: empty, zero-filled, a server's error page, another format, "
          "or a safetensors file or torch archive with an invalid structure. "
          "For a GGUF file it lists all that llama.cpp refuses or aborts on: an old version, repeated keys or names, "
          "removed types, and bad offsets, alignments and block sizes.",
      .cause =
          "A download saved an error page or stopped after reserving its space, a file was renamed instead of "
          "converted, or a home-made writer broke the format. Download with `hf download`, and write with the "
          "safetensors library.",
      .advice = "download, copy or save the file again",
      .repair =
          "A header padded with NUL bytes, a pickle under a safetensors name and safetensors under a `.bin` name "
          "are written again as valid safetensors. So is a torch archive whose directory has wrong attributes or disk "
          "numbers. Anything else must be fetched or saved again.",
      .messages = {"header too large",
                   "HeaderTooLarge",
                   "header too small",
                   "HeaderTooSmall",
                   "invalid JSON in header",
                   "InvalidHeader",
                   "invalid load key, '<'",
                   "Unsupported operand 60",
                   "Ran out of input",
                   "Unsupported operand",
                   "Unable to load weights",
                   "invalid magic characters",
                   "GGUFv1 is no longer supported",
                   "only supports up to version",
                   "host and model endianness",
                   "gguf*duplicate key",
                   "duplicate tensor name",
                   "has invalid GGUF type",
                   "alignment*is not a power of 2",
                   "tensor name*is too long",
                   "invalid number of dimensions",
                   "has offset*expected",
                   "not a multiple of block size",
                   "buffer pointer must be aligned"},
      .check = file_defects(Defect::Kind::malformed, "download, copy or save it again"),
      .shows_during_save = true,
      .reports = ThrownFault{DataFault::Kind::broken_compression, "copy or download the file again"},
  };
}

}  // namespace ckpt_doctor::rules::malformed_file
