#pragma once

#include "analysis/context/audits.hpp"
#include "analysis/loaders/tokenizer.hpp"

namespace ckpt_doctor {

// The version of transformers that saved the tokenizer, which need not be the one that saved the model.
Version tokenizer_writer(const Context& context);

// What AutoTokenizer makes of the folder, by default in that version.
const AutoTokenizer& tokenizer_of(const Context& context, std::optional<Release> release = std::nullopt);

}  // namespace ckpt_doctor
