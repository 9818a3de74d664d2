#include "analysis/comparison/settings.hpp"

#include "analysis/chat/prompts.hpp"
#include "analysis/context/language_model.hpp"
#include "analysis/loaders/chat_templates.hpp"
#include "base/limits.hpp"
#include "base/unicode.hpp"
#include "formats/json/json.hpp"
#include "rules/source/checks.hpp"

namespace ckpt_doctor::rules::source_mismatch {
namespace {

std::string settings_file_of(const Model& model, const std::string& in_folder = config_name()) {
  return model.own_files != nullptr ? model.own_files->name() : in_folder;
}

// The fix is unsafe, since the user may have made the change on purpose, as for a longer context.
void offer(Finding& finding, std::string summary, std::vector<Edit> edits) {
  if (!edits.empty()) finding.fix = Fix{std::move(summary), std::move(edits), "you did not mean to change it"};
}

bool is_size(const std::string& setting) { return contains(comparison::comparison_table().at("sizes"), Json(setting)); }

// An excerpt of a whole object may hide the member that differs.
Json without_common(Json value, const Json& other) {
  if (!value.is_object() || !other.is_object()) return value;
  for (const auto& member : other.items()) {
    if (value.contains(member.key()) && value.at(member.key()) == member.value()) value.erase(member.key());
  }
  return value;
}

void report_setting(const Model& model, const comparison::OtherSetting& setting, Severity severity,
                    std::string_view other, Findings& findings) {
  Finding& finding = findings.add(severity, settings_file_of(model), "{} is {}, and {} in the {}", setting.name,
                                  json::excerpt(without_common(setting.own, setting.wanted)),
                                  json::excerpt(without_common(setting.wanted, setting.own)), other);
  if (severity != Severity::note && !is_size(setting.name))
    offer(finding, fmt::format("take the {}'s {}", other, setting.name), model.restating(setting.name, setting.wanted));
}

// Other kinds of vocabulary are spelled anew by the converter.
bool is_spelled_alike(const Model& model, const Model& other) {
  const auto keeps_spelling = [](const Model& one) {
    return one.converted_as.empty() || one.merges() || one.tokenizer().id_of("<0x0A>");
  };
  return model.converted_as.empty() == other.converted_as.empty() || (keeps_spelling(model) && keeps_spelling(other));
}

// Returns false if a token was found to be absent, or under another id.
bool check_vocabulary(const Model& model, const Model& other, Aspect aspect, Findings& findings) {
  if (!model.has_tokenizer && other.has_tokenizer && aspect == Aspect::source)
    findings.add(Severity::note, settings_file_of(model), "it lacks the source's tokenizer");
  if (!model.has_tokenizer || !other.has_tokenizer) return true;
  if (model.tokenizer().vocabulary == nullptr || other.tokenizer().vocabulary == nullptr ||
      !is_spelled_alike(model, other)) {
    findings.unchecked(aspect, "the two vocabularies are of kinds that cannot be compared");
    return true;
  }
  const std::string_view whose = aspect == Aspect::source ? "source" : "base";
  const std::string file = model.tokenizer().vocabulary_file;
  if (const comparison::OtherTokens others = comparison::compare_tokens(model, other); others.count > 0) {
    // A fine-tune may give a few reserved tokens a text of its own.
    const Severity severity = aspect == Aspect::source ? Severity::error
                              : others.count > 256     ? Severity::warning
                                                       : Severity::note;
    Finding& finding =
        findings.add(severity, file, "{} of the {} absent, or under another id", count_of(others.count, "token"),
                     fmt::format("{} {}", whose, others.count == 1 ? "is" : "are"));
    finding.details = {listing(transformed(others.first, [](const Token& token) {
      return fmt::format("{} ({})", json::quote(token.text.substr(0, 40)), token.id);
    }))};
    finding.help = fmt::format("make it again with the {}'s tokenizer", whose);
    return false;
  }
  const auto own = model.merges();
  const auto wanted = other.merges();
  // Merges that are derived from a SentencePiece model come in another order from each release.
  if (!own || !wanted || !other.tokenizer().vocabulary->id_of("Ġ") || own == wanted ||
      (aspect == Aspect::base && own->parts > wanted->parts))
    return true;
  findings
      .add(aspect == Aspect::source ? Severity::error : Severity::warning, file,
           "its {} are not the {}'s {}, so a text can get other ids", count_of(own->parts / 2, "merge"), whose,
           with_commas(wanted->parts / 2))
      .help = fmt::format("make it again with the {}'s tokenizer", whose);
  return true;
}

void check_special_tokens(const Model& copy, const Model& source, Findings& findings) {
  const auto stops = copy.stops();
  for (const std::string role : {"bos_token", "eos_token"}) {
    const auto own = copy.tokenizer().special_id(role);
    const auto wanted = source.tokenizer().special_id(role);
    if (!own || !wanted || own == wanted) continue;
    // Converters choose among a model's stop tokens.
    const auto source_stops = source.stops();
    if (role == "eos_token" && stops && source_stops && contains(stops->ids, *wanted) &&
        contains(source_stops->ids, *own))
      continue;
    const std::string file = settings_file_of(copy, tokenizer_config_name);
    Finding& finding = findings.add(Severity::error, file, "its {} is {}, and {} in the source", role,
                                    token_label(copy.tokenizer(), *own), token_label(source.tokenizer(), *wanted));
    const std::string text = source.tokenizer().text_of(*wanted).value_or("");
    const SpecialToken* stated = copy.tokenizer().special(role);
    if (copy.own_files != nullptr) {
      offer(finding, "take the source's " + role,
            {edit::SetKey{file, "tokenizer.ggml." + role + "_id", std::to_string(*wanted)}});
    } else if (is_utf8(text) && copy.tokenizer().id_of(text) == wanted) {
      std::vector<Edit> edits{edit::SetJson{file, "/" + role, json::quote(text)}};
      if (stated->file.ends_with("map.json"))
        edits.emplace_back(edit::SetJson{stated->file, "/" + role, json::quote(text)});
      offer(finding, "take the source's " + role, std::move(edits));
    }
  }
}

void check_stops(const Context& context, const Model& copy, const Model& source, Findings& findings) {
  const auto own = copy.stops();
  const auto wanted = source.stops();
  if (!own || !wanted) return;
  std::vector<std::uint64_t> lost = wanted->ids;
  // llama.cpp stops at some tokens for their spelling alone, and those come last.
  lost.resize(lost.size() - wanted->spelled.size());
  // The converter takes the tokenizer's EOS and not the config's, which is often a default that was never used.
  if (copy.own_files != nullptr && wanted->file == config_name()) lost.clear();
  std::erase_if(lost, [&](std::uint64_t id) { return contains(own->ids, id); });
  if (lost.empty()) return;
  const Strings labels = transformed(lost, [&](std::uint64_t id) { return token_label(source.tokenizer(), id); });
  // A GGUF file has room for few.
  Finding& finding = findings.add(copy.own_files != nullptr ? Severity::warning : Severity::error, own->file,
                                  "it does not stop at {}, as the source does", listing(labels));
  std::vector<std::uint64_t> all = own->ids;
  all.insert(all.end(), lost.begin(), lost.end());
  if (copy.own_files == nullptr) {
    offer(finding, "stop at the source's tokens too",
          {edit::SetJson{own->file, setting_pointer(context, own->file, "eos_token_id"), Json(all).dump()}});
  } else if (!own->spare_key.empty() && copy.tokenizer().text_of(lost[0])) {
    offer(finding, fmt::format("set {} to {}", own->spare_key, labels[0]),
          {edit::SetKey{own->file, own->spare_key, std::to_string(lost[0])}});
  }
}

void check_template(const Model& copy, const Model& source, Findings& findings) {
  const auto used_by = [](const Model& model, const std::vector<TemplateCopy>& copies) {
    return default_template(copies, model.own_files != nullptr ? model.own_files->name() : "");
  };
  const std::vector<TemplateCopy> own_copies = copy.templates();
  const std::vector<TemplateCopy> wanted_copies = source.templates();
  const TemplateCopy* own = used_by(copy, own_copies);
  const TemplateCopy* wanted = used_by(source, wanted_copies);
  if (wanted == nullptr || !copy.has_tokenizer) return;
  // Loaders differ in which of a folder's templates they take.
  const auto is_own = [&](const TemplateCopy& one) {
    return own != nullptr && !chat::difference_between(own->text, one.text, chat::tokens_of(source));
  };
  if (is_own(*wanted) || (copy.own_files != nullptr && std::ranges::any_of(wanted_copies, [&](const auto& one) {
                            return one.is_read && one.name == "default" && is_own(one);
                          })))
    return;
  Finding& finding =
      findings.add(Severity::error, own != nullptr ? own->file : settings_file_of(copy, template_name), "{}",
                   own != nullptr ? "its chat template is not the source's" : "it lacks the source's chat template");
  if (own != nullptr)
    finding.details = {chat::difference_between(own->text, wanted->text, chat::tokens_of(source))
                           .value()
                           .sentence("it", "the source")};
  if (is_utf8(wanted->text) && wanted->text.size() <= limits::template_size.most)
    offer(finding, "take the source's template", copy.restating("chat_template", wanted->text));
}

// Fine-tunes for long contexts raise RoPE's base, add a scaling or drop a window.
bool may_be_meant(const comparison::OtherSetting& setting) {
  if (setting.name == "rope_theta") return setting.own > setting.wanted;
  if (setting.name == "rope_scaling") return !setting.own.is_null();
  if (setting.name == "sliding_layers") return setting.own.empty();
  return setting.name == "sliding_window" &&
         (setting.own.is_null() || (!setting.wanted.is_null() && setting.own > setting.wanted));
}

}  // namespace

void check_against_source(const Context& context, const Model& copy, const Model& source, Findings& findings) {
  const comparison::SettingsComparison settings = comparison::compare_settings(copy, source);
  if (!settings.gap.empty()) findings.unchecked(Aspect::source, settings.gap);
  for (const comparison::OtherSetting& setting : settings.differences)
    report_setting(copy, setting, Severity::error, "source", findings);
  if (check_vocabulary(copy, source, Aspect::source, findings)) {
    check_special_tokens(copy, source, findings);
    check_stops(context, copy, source, findings);
  }
  check_template(copy, source, findings);
}

void check_against_base(const Model& model, const Model& base, Findings& findings) {
  const comparison::SettingsComparison settings = comparison::compare_settings(model, base);
  // A pruned or a distilled model is free to differ.
  if (std::ranges::any_of(settings.differences, is_size, &comparison::OtherSetting::name)) return;
  const auto has_raised_base = [](const comparison::OtherSetting& one) {
    return one.name == "rope_theta" && may_be_meant(one);
  };
  for (const comparison::OtherSetting& setting : settings.differences) {
    const bool is_meant = may_be_meant(setting) || (setting.name == "rope_scaling" &&
                                                    std::ranges::any_of(settings.differences, has_raised_base));
    report_setting(model, setting, is_meant ? Severity::note : Severity::warning, "base", findings);
  }
  check_vocabulary(model, base, Aspect::base, findings);
}

}  // namespace ckpt_doctor::rules::source_mismatch
