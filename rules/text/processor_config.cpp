#include <nlohmann/json.hpp>

#include "analysis/context/language_model.hpp"
#include "analysis/loaders/writers.hpp"
#include "engine/versions.hpp"
#include "formats/json/json.hpp"

namespace ckpt_doctor::rules::processor_config {
namespace {

// transformers takes either spelling for the other.
bool has_class(Release release, std::string name) {
  constexpr std::string_view older = "FeatureExtractor";
  if (is_listed(release, "processors", name)) return true;
  if (const std::size_t at = name.find(older); at != std::string::npos)
    name.replace(at, older.size(), "ImageProcessor");
  for (const std::string_view end : {"Fast", "Pil"}) name.resize(name.size() - (name.ends_with(end) ? end.size() : 0));
  return is_listed(release, "processors", name) || is_listed(release, "processors", name + "Fast");
}

void check_class(const Context& context, const std::string& file, const std::string& pointer, Findings& findings) {
  const Json& settings = context.checkpoint.json(file);
  const auto name = json::find_string(settings, pointer);
  const std::string type = type_named_in(context.checkpoint.config());
  if (!name || settings.contains("auto_map") || !type_traits(context) || !newer_files(context.checkpoint).empty())
    return;
  const auto affected = affected_versions(context, writer_version(context), [&](Release release) {
    return release != Release::v4_39 && model_type(release, type) && !has_class(release, *name);
  });
  if (!affected) return;
  Finding& finding =
      affected->add(findings, file, "{} names the class {}, which {} does not have", file, *name, affected->who);
  const std::string usual = type_traits(context).value().cell("image-processor");
  if (usual.empty() || !pointer.ends_with("image_processor_type") || !has_class(Release::v4_57, usual)) return;
  finding.fix = Fix{"name " + usual, {edit::SetJson{file, pointer, json::quote(usual)}}};
  finding.fix->assume(fmt::format("{} does what {} did", usual, *name));
}

void check(const Context& context, Findings& findings) {
  findings.unchecked(Aspect::processor, "only their classes and their copies are checked");
  check_class(context, preprocessor_config_name, "/image_processor_type", findings);
  if (!context.checkpoint.json(preprocessor_config_name).contains("image_processor_type"))
    check_class(context, preprocessor_config_name, "/feature_extractor_type", findings);
  check_class(context, processor_config_name, "/image_processor/image_processor_type", findings);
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
      .summary = "The processor's settings name a class that does not exist, or differ between two files.",
      .explanation =
          "The processor does not load if transformers has removed or never had its class. Of two copies, "
          "transformers 4 prefers the separate file, and 5 the copy inside processor_config.json. The same picture "
          "then gives the model different pixels, without an error.",
      .cause =
          "One version saved the processor over the other's files, or only one copy was edited. Save into an empty "
          "folder.",
      .advice = "copy the processor's files from the model that was trained",
      .repair = "An unknown image processor is replaced by that of the model type. That is unsafe.",
      .messages = {"Unrecognized image processor in", "Unrecognized feature extractor in"},
      .check = check,
  };
}

}  // namespace ckpt_doctor::rules::processor_config
