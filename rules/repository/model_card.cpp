#include <nlohmann/json.hpp>

#include "base/regex.hpp"
#include "engine/rule.hpp"
#include "formats/front_matter.hpp"
#include "formats/json/json.hpp"

namespace ckpt_doctor::rules::model_card {
namespace {

constexpr const char* card_name = "README.md";

struct CardField {
  const char* key;
  const char* pattern;  // for the value, or for each of a list
  const char* wanted;
};

constexpr const char* repository_id = R"(\w[\w.-]*(/\w[\w.-]*)?)";
constexpr std::array<CardField, 6> card_fields{{
    {"base_model", repository_id, "the id of a model on the Hub"},
    {"datasets", repository_id, "the id of a dataset on the Hub"},
    {"license", "[a-z][a-z0-9.+-]*", "one of the Hub's licence ids, such as apache-2.0"},
    {"license_name", "[a-z0-9.-]+", "made of a-z, 0-9, - and ."},
    {"language", "[a-z]{2,3}|code|multilingual", "an ISO 639 code, such as en"},
    {"base_model_relation", "adapter|merge|quantized|finetune", "adapter, merge, quantized or finetune"},
}};

Strings faults_in(const Json& matter) {
  Strings faults;
  for (const auto& [key, pattern, wanted] : card_fields) {
    const Json* value = json::find(matter, fmt::format("/{}", key));
    if (value == nullptr) continue;
    Regex regex(pattern);
    const auto wrong = std::ranges::find_if(*value, [&](const Json& item) {
      return !item.is_string() || regex.matches(item.get_ref<const std::string&>()) == false;
    });
    if (wrong != value->end())
      faults.push_back(fmt::format("{} has {}, and must be {}", key, json::excerpt(*wrong), wanted));
  }
  if (const Json* widget = json::find(matter, "/widget"); widget != nullptr && !widget->is_array())
    faults.emplace_back("widget must be a list");
  const Json* results = json::find(matter, "/model-index/0/results");
  for (const char* key : {"task", "dataset", "metrics"}) {
    if (results != nullptr && !std::ranges::all_of(*results, [&](const Json& result) { return result.contains(key); }))
      faults.push_back(fmt::format("each result in model-index must have {}", key));
  }
  return faults;
}

void check(const Context& context, Findings& findings) {
  const Checkpoint& checkpoint = context.checkpoint;
  const RawFile* card = checkpoint.folder->is_component ? nullptr : checkpoint.raw_file(card_name);
  if (card == nullptr) return;
  FrontMatter matter;
  const auto defect =
      card->defect ? card->defect : defect_while([&] { matter = parse_front_matter(card->bytes.view()); });
  if (defect) return findings.unchecked(Aspect::files, "README.md " + defect->message);
  Strings faults = matter.value ? faults_in(*matter.value) : Strings();
  if (!matter.syntax_error.empty()) faults.push_back("it is not valid YAML: " + matter.syntax_error);
  // The Hub judges only the card at the top of a repository, which that of a run's checkpoint rarely becomes.
  const Severity severity = checkpoint.folder->training.optimizer_names.empty() ? Severity::warning : Severity::note;
  for (const std::string& fault : faults)
    findings.add(severity, card_name, "the Hub rejects the front matter of README.md: {}", fault);
  if (matter.syntax_error.empty() || !contains(context.settings.targets, "llama.cpp") || checkpoint.sets.empty())
    return;
  findings.found.back().severity = Severity::error;
  findings.found.back().details = {"llama.cpp's converter raises on it."};
}

}  // namespace

Rule rule() {
  return {
      .name = "model-card",
      .stage = Stage::text,
      .aspect = Aspect::files,
      .concern = Concern::rejected_card,
      .summary = "The Hugging Face Hub would reject the front matter of README.md.",
      .explanation =
          "The model loads, and the upload fails. The Hub publishes no schema, so this covers the refusals that people "
          "have reported. Ids, licences and languages are judged by their form alone. In a checkpoint with optimizer "
          "state this is a note.",
      .cause =
          "PEFT and Trainer write the local path of the base model or dataset into the card. Put its id on the Hub "
          "there, or delete the line.",
      .advice = "correct that field in README.md, or remove it",
      .messages = {"Invalid metadata in README.md", "is not valid. Use a model id from",
                   "push was rejected during YAML metadata verification"},
      .check = check,
  };
}

}  // namespace ckpt_doctor::rules::model_card
