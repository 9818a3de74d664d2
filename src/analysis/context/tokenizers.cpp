#include "analysis/context/tokenizers.hpp"

#include <nlohmann/json.hpp>

#include "analysis/context/cache.hpp"
#include "formats/json/json.hpp"

namespace ckpt_doctor {

Version tokenizer_writer(const Context& context) {
  const Json& config = context.checkpoint.tokenizer_config();
  const std::string name = json::find_string(config, "/tokenizer_class").value_or("");
  // Version 4 copies `backend` from a tokenizer that it has loaded, and always lists the added tokens.
  const bool has_marks_of_5 = config.contains("backend") && !config.contains("added_tokens_decoder");
  const bool has_class_of_5 = !tokenizer_class(Release::v4_57, name) && tokenizer_class(Release::v5_27, name);
  if (has_marks_of_5 || has_class_of_5) return Version::transformers5;
  return config.empty() ? writer_version(context) : Version::transformers4;
}

const AutoTokenizer& tokenizer_of(const Context& context, std::optional<Release> release) {
  if (!release) release = tokenizer_writer(context) == Version::transformers5 ? Release::v5_27 : Release::v4_57;
  auto& known = context.cache().tokenizers;
  if (!known.contains(*release)) known.emplace(*release, resolve_tokenizer(context.checkpoint, *release));
  return known.at(*release);
}

}  // namespace ckpt_doctor
