#include <nlohmann/json.hpp>

#include "analysis/loaders/pre_tokenizer.hpp"
#include "formats/json/json.hpp"
#include "formats/json/json_edit.hpp"
#include "rules/text/tokenizer_checks.hpp"

// transformers 4.39 comes with tokenizers 0.15, which is older than some of what tokenizer.json holds today.
namespace ckpt_doctor::rules::tokenizer_config {
namespace {

// Nothing if a token holds the space that would part the two.
std::optional<std::string> merges_as_lines(std::string_view pairs) {
  const auto is_part = [](const Json& part) { return part.is_string() && !has(part.get<std::string>(), " "); };
  Json merges = Json::parse(pairs, nullptr, false);
  if (!merges.is_array()) return std::nullopt;
  for (Json& merge : merges) {
    if (!merge.is_array() || merge.size() != 2 || !std::ranges::all_of(merge, is_part)) return std::nullopt;
    merge = merge[0].get<std::string>() + " " + merge[1].get<std::string>();
  }
  return merges.dump();
}

void check_merge_pairs(const JsonFile& file, Findings& findings) {
  const auto model = json::member_text(file.text->view(), "model");
  const auto merges = model && model->starts_with('{') ? json::member_text(*model, "merges") : std::nullopt;
  if (!merges || !merges->starts_with('[') || !trim(merges->substr(1)).starts_with('[')) return;
  Finding& finding = findings.add(Severity::error, tokenizer_name,
                                  "tokenizer.json lists its merges as pairs, which transformers 4.39 cannot read");
  if (auto lines = merges_as_lines(*merges))
    finding.fix = Fix{"write each as one string", {edit::SetJson{tokenizer_name, "/model/merges", std::move(lines)}}};
}

// The older Metaspace needs add_prefix_space, and always cuts at each space.
void check_metaspace(const Json& pipeline, Findings& findings) {
  const auto is_newer = [](const Json* step) {
    return json::find_string(*step, "/type") == "Metaspace" && !step->contains("add_prefix_space");
  };
  const auto decoders = steps_of(json::find(pipeline, "/decoder"));
  if (std::ranges::none_of(steps_of(json::find(pipeline, "/pre_tokenizer")), is_newer) &&
      std::ranges::none_of(decoders, is_newer))
    return;
  findings
      .add(Severity::error, tokenizer_name, "tokenizer.json has a Metaspace step that transformers 4.39 cannot read")
      .help = "use the tokenizer's files as a release before 4.40 saved them";
}

}  // namespace

void check_for_4_39(const Context& context, Findings& findings) {
  const JsonFile* file = context.checkpoint.json_file(tokenizer_name);
  if (!targets_4_39(context) || file == nullptr || !file->parses() || !file->value->is_object() ||
      tokenizer_of(context, Release::v4_39).vocabulary_file != tokenizer_name)
    return;
  const Json& pipeline = context.checkpoint.json(tokenizer_name);
  check_merge_pairs(*file, findings);
  check_metaspace(pipeline, findings);
  if (json::find_flag(pipeline, "/model/ignore_merges") == true)
    findings.add(Severity::error, tokenizer_name,
                 "transformers 4.39 does not obey ignore_merges of tokenizer.json, and cuts some words differently");
}

}  // namespace ckpt_doctor::rules::tokenizer_config
