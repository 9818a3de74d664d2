#include "rules/text/pad_fixes.hpp"

#include "analysis/context/language_model.hpp"
#include "formats/json/json.hpp"

namespace ckpt_doctor::rules {
namespace {

Fix pad_fix(const Context& context, const std::string& file, std::string summary, std::string value) {
  return {std::move(summary), {edit::SetJson{file, setting_pointer(context, file, "pad_token_id"), std::move(value)}}};
}

// Others count positions from the pad id, zero its row, or pool by it.
bool only_pads_batches(const Context& context, const std::string& file) {
  return is_known_generator(context) && !has_own_generate(context) &&
         (file != config_name() || model_ignores(context, "pad_token_id"));
}

}  // namespace

std::optional<Fix> using_tokenizers_pad(const Context& context, const std::string& file, std::uint64_t rows) {
  const AutoTokenizer& tokenizer = tokenizer_of(context);
  const auto pad = tokenizer.special_id("pad_token");
  if (!pad || *pad >= rows) {
    if (file == config_name() && !model_ignores(context, "pad_token_id")) return std::nullopt;
    if (has_own_generate(context)) return std::nullopt;
    Fix fix = pad_fix(context, file, "set it to null", "null");
    fix.assume("the model needs no pad token");
    return fix;
  }
  Fix fix = pad_fix(context, file, "set it to the tokenizer's " + token_label(tokenizer, *pad), std::to_string(*pad));
  // Without an attention mask, generate hides every pad token of the prompt.
  if (!only_pads_batches(context, file) ||
      (pad == tokenizer.special_id("bos_token") && pad != tokenizer.special_id("eos_token")))
    fix.assume("the model was trained with that pad token");
  return fix;
}

// For a model that loads. generate infers an attention mask from any pad id but a stop token, so only that one leaves
// every result as it was.
std::optional<Fix> padding_with_stop(const Context& context, const std::string& file, std::uint64_t rows) {
  const auto stops = json::numbers_in(setting(context, file, "eos_token_id"));
  if (!stops.empty() && stops[0] < rows && only_pads_batches(context, file)) {
    return pad_fix(context, file, "set it to the stop token " + token_label(tokenizer_of(context), stops[0]),
                   std::to_string(stops[0]));
  }
  auto fix = using_tokenizers_pad(context, file, rows);
  if (fix && fix->is_safe()) fix->assume("that token is only ever padding in a prompt");
  return fix;
}

std::uint64_t rows_of(const Tensor* embedding) {
  return embedding != nullptr && embedding->shape()[0] > 0 ? embedding->shape()[0] : UINT64_MAX;
}

}  // namespace ckpt_doctor::rules
