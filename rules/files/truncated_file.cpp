#include "engine/rule.hpp"
#include "rules/files/defects.hpp"

namespace ckpt_doctor::rules::truncated_file {

Rule rule() {
  return {
      .name = "truncated-file",
      .stage = Stage::files,
      .summary = "A file ends before its content does.",
      .explanation =
          "The finding gives the bytes that are missing and the tensors that they held. Those values are not in "
          "the file, so there is no repair.",
      .cause =
          "A save, copy or download was stopped or ran out of disk. In a distributed job, call "
          "`accelerator.wait_for_everyone()` before the job exits or uploads.",
      .advice = "download or copy it again, or go back to an earlier checkpoint",
      .messages = {"failed to read magic", "failed to read tensor data", "failed finding central directory",
                   "MetadataIncompleteBuffer", "incomplete metadata, file not fully covered", "invalid header length",
                   "unexpected EOF, expected", "pickle data was truncated", "unexpected pos * vs",
                   "PyTorchFileReader*Invalid argument", "data is not within the file bounds",
                   "failed to read key-value pairs", "failed to read tensor info"},
      .check = file_defects(Defect::Kind::truncated, "download or copy it again, or go back to an earlier checkpoint"),
      .shows_during_save = true,
  };
}

}  // namespace ckpt_doctor::rules::truncated_file
