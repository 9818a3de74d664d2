#include <nlohmann/json.hpp>

#include "engine/rule.hpp"
#include "formats/json/json.hpp"

namespace ckpt_doctor::rules::processor_config {
namespace {

void check(const Context& context, Findings& findings) {
  findings.unchecked(Aspect::processor, "they are compared only with their copies");
  for (const auto& [key, file] : {std::pair("image_processor", preprocessor_config_name),
                                  {"video_processor", "video_preprocessor_config.json"}}) {
    const Json* nested = json::find(context.checkpoint.json(processor_config_name), fmt::format("/{}", key));
    const Json& separate = context.checkpoint.json(file);
    if (nested == nullptr || !nested->is_object()) continue;
    Strings differing;
    for (const auto& item : nested->items()) {
      // The versions name the same class differently.
      if (separate.contains(item.key()) && separate[item.key()] != item.value() && !item.key().ends_with("_type"))
        differing.push_back(item.key());
    }
    if (differing.empty()) continue;
    Finding& finding =
        findings.add(Severity::warning, file, "{} and processor_config.json disagree on {}", file, listing(differing));
    finding.details = {fmt::format("transformers 4 reads {}, and 5 reads {} in processor_config.json.", file, key)};
    finding.help = "make them equal, or delete the one that is out of date";
  }
}

}  // namespace

Rule rule() {
  return {
      .name = "processor-config",
      .stage = Stage::text,
      .aspect = Aspect::processor,
      .summary = "Two files hold different settings for the image or video processor.",
      .explanation =
          "transformers 4 prefers the separate file, and 5 the copy inside processor_config.json. The same picture "
          "then gives the model different pixels, without an error.",
      .cause =
          "One version saved the processor over the other's files, or only one copy was edited. Save into an empty "
          "folder.",
      .check = check,
  };
}

}  // namespace ckpt_doctor::rules::processor_config
