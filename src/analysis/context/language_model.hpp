#pragma once

#include "analysis/context/audits.hpp"
#include "analysis/context/tokenizers.hpp"
#include "base/wording.hpp"

// What the rules on the files beside the weights need to know of the model.
namespace ckpt_doctor::rules {

// Of the config's model type, in the writer's version or else the other.
std::optional<Traits> type_traits(const Context& context);
bool generates_text(const Context& context);
// Whether the class is one of transformers' own, and the table has it.
bool is_known_generator(const Context& context);
// Such a class reads the generation settings in its own way.
bool has_own_generate(const Context& context);
// Whether the model's code is known not to compute with "pad_token_id" or "eos_token_id" of config.json.
bool model_ignores(const Context& context, std::string_view key);

// The model's largest table of tokens; null when there is none.
const Tensor* embedding_of(const Context& context);

// The file that `generate` takes its settings from: generation_config.json if that parses, else config.json.
std::string generation_source(const Context& context);
// The pointer to the part of a composite config that writes the text; empty for any other.
std::string decoder_pointer(const Json& config);
// The pointer to a setting in one of those two files. A composite model's config may keep it in that part.
std::string setting_pointer(const Context& context, const std::string& file, std::string_view key);
const Json* setting(const Context& context, const std::string& file, std::string_view key);

// Such a token is replaced before the look-up, and needs no row.
bool is_media_placeholder(const AddedToken& token);

// `<|im_end|> (7)`, or the bare id if the tokenizer has no token for it.
std::string token_label(const Tokenizer& tokenizer, std::uint64_t id);

}  // namespace ckpt_doctor::rules
