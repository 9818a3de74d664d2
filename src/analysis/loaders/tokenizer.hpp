#pragma once

#include <array>

#include "analysis/loaders/text_table.hpp"
#include "model/checkpoint.hpp"
#include "model/tokenizer.hpp"

namespace ckpt_doctor {

inline constexpr const char* generic_tokenizer = "PreTrainedTokenizerFast";  // it obeys tokenizer.json in every version
inline constexpr std::array token_roles{"bos_token", "eos_token", "unk_token", "sep_token",
                                        "pad_token", "cls_token", "mask_token"};

// What one release's AutoTokenizer makes of a folder. It points into the checkpoint.
struct AutoTokenizer : Tokenizer {
  std::string named_class;  // as the files have it
  std::string class_name;   // that loads
  std::optional<Traits> traits;
  bool is_class_forced = false;  // by the model type, whatever the files name
  bool has_own_code = false;
  Strings absent_files;  // that the class needs
};

AutoTokenizer resolve_tokenizer(const Checkpoint& checkpoint, Release release);

// A special token's text, whether it is given as a string or as an object.
std::optional<std::string> token_text(const Json& value);

}  // namespace ckpt_doctor
