#include "analysis/architecture/audit.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>
#include <tuple>
#include <utility>

#include "analysis/architecture/comparison.hpp"
#include "analysis/architecture/renames.hpp"
#include "analysis/architecture/table.hpp"
#include "base/text.hpp"
#include "formats/json/json.hpp"

namespace ckpt_doctor::architecture {
namespace {

Audit undecided_audit(std::string_view class_name, std::string reason) {
  Audit result;
  result.class_name = class_name;
  result.undecided = std::move(reason);
  return result;
}

std::string_view text_field(const nlohmann::json& config, const char* key) {
  const auto field = config.find(key);
  return field != config.end() && field->is_string() ? std::string_view(field->get_ref<const std::string&>()) : "";
}

bool is_switched_on(const nlohmann::json& config, const char* key) {
  const auto field = config.find(key);
  return field != config.end() && !field->empty() && *field != false;
}

std::size_t fault_count(const Audit& result) {
  if (!result.undecided.empty()) return std::numeric_limits<std::size_t>::max();
  const auto lost = std::ranges::count(result.missing, Absence::damage, &Missing::absence);
  return static_cast<std::size_t>(lost) + result.misshapen.size() + result.unexpected_count() +
         (result.bare_body ? 1 : 0);
}

using MajorAndMinor = std::optional<std::pair<std::uint64_t, std::uint64_t>>;

MajorAndMinor version_in(std::string_view text) {
  const auto parts = split(text, '.');
  const auto major = parse_number(parts[0]);
  return major && parts.size() > 1 ? MajorAndMinor({*major, parse_number(parts[1]).value_or(0)}) : std::nullopt;
}

// The release that wrote the config; nothing when it does not say.
MajorAndMinor writer_of(const nlohmann::json& config, const char* key) { return version_in(text_field(config, key)); }

// Why a difference from the table might be no fault. A checkpoint that fits the table exactly needs no such doubt.
std::string reason_for_doubt(const nlohmann::json& config, Release release, std::string_view class_name) {
  if (release == Release::diffusers) {
    const auto writer = writer_of(config, "_diffusers_version");
    const auto known = version_in(find_record(release, "library", "diffusers").value().at(0)[0]);
    return writer > known ? "a newer diffusers wrote it, whose class may need other tensors" : "";
  }
  if (names_remote_model(config)) return "auto_map names remote code, which may need other tensors";
  if (!is_version_5(release)) {
    if (is_switched_on(config, "pruned_heads")) return "the table does not cover pruned_heads";
    if (is_switched_on(config, "tie_encoder_decoder") && is_switched_on(config, "is_encoder_decoder")) {
      return "the table does not cover tie_encoder_decoder";
    }
  }
  const std::string_view model_type = text_field(config, "model_type");
  const Row own = find_record(release, "class", class_name).value().at(0);
  const std::optional<Record> type = find_record(release, "type", model_type);
  if (model_type.empty() || model_type == own[3] || (type && type->at(0)[0] == own[1])) return "";
  return fmt::format("model_type is not that of {}", class_name);
}

// Renaming costs a regular expression for each name, so it is tried only on names that were left over.
Audit compare_as_loaded(const nlohmann::json& config, StoredTensors& stored, Release release,
                        std::string_view class_name) {
  Audit result = compare(config, stored, release, class_name);
  if (release < Release::v5_17 || result.missing.empty()) return result;
  std::vector<bool> is_left_over(stored.size());
  for (const Unexpected& extra : result.unexpected) is_left_over[extra.stored] = true;
  // A name outside the layers, such as hc_head_scale, may have passed for a quantizer's.
  auto renamed = with_load_renames(stored, release, class_name, [&](std::size_t place) {
    return is_left_over[place] || stored.name(place).find_first_of("0123456789") == std::string_view::npos;
  });
  if (!renamed) return result;
  result = {};  // it may list every tensor
  return compare(config, *renamed, release, class_name);
}

Audit audit_class(const nlohmann::json& config, StoredTensors& stored, Release release, std::string_view class_name) {
  try {
    Audit result = compare_as_loaded(config, stored, release, class_name);
    std::string doubt = fault_count(result) == 0 ? "" : reason_for_doubt(config, release, class_name);
    if (!doubt.empty()) return undecided_audit(class_name, std::move(doubt));
    result.class_name = class_name;
    return result;
  } catch (const Oversized& error) {
    Audit result = undecided_audit(class_name, error.what());
    result.is_oversized = reason_for_doubt(config, release, class_name).empty();
    return result;
  } catch (const Undecidable& error) {
    return undecided_audit(class_name, error.what());
  }
}

Audit better_of(Audit first, Audit second) {
  const auto rank = [](const Audit& one) {
    return std::tuple(fault_count(one), -static_cast<std::int64_t>(one.matched), one.missing.size());
  };
  return rank(second) < rank(first) ? std::move(second) : std::move(first);
}

Audit audit_release(const nlohmann::json& config, StoredTensors& stored, Release release) {
  const auto named = config.find("architectures");
  if (named != config.end() && !named->empty()) {
    if (!named->is_array() || !named->front().is_string()) {
      return undecided_audit("", "architectures is not a list of class names");
    }
    return audit_class(config, stored, release, named->front().get_ref<const std::string&>());
  }
  std::optional<Audit> best;
  for (const std::string_view class_name : classes_in(release, text_field(config, "model_type"))) {
    Audit result = audit_class(config, stored, release, class_name);
    best = best ? better_of(std::move(*best), std::move(result)) : std::move(result);
  }
  return best ? std::move(*best) : undecided_audit("", "the config names neither a class nor a known model type");
}

}  // namespace

Audit audit_diffusers(const nlohmann::json& config, StoredTensors& stored) {
  std::string_view class_name = text_field(config, "_class_name");
  for (const Row& row : find_record(Release::diffusers, "class", class_name).value_or(Record())) {
    if (row[0] == "becomes" && text_field(config, std::string(row[1]).c_str()) == row[2]) class_name = row[3];
  }
  return audit_class(config, stored, Release::diffusers, class_name);
}

Audit audit_nearest(const nlohmann::json& config, StoredTensors& stored) {
  // Version 5 has dropped both switches, and would miss what they leave out.
  if (is_switched_on(config, "pruned_heads") || is_switched_on(config, "tie_encoder_decoder"))
    return undecided_audit("", "the table does not cover its switches");
  nlohmann::json plain = config;
  plain.erase("auto_map");
  // The auto classes go by the model type.
  const std::vector<std::string> classes = classes_of(text_field(config, "model_type"));
  if (!contains(classes, json::find_string(config, "/architectures/0").value_or(""))) plain.erase("architectures");
  Audit best = undecided_audit("", "no built-in class is like it");
  for (const Version version : {Version::transformers5, Version::transformers4}) {
    if (fault_count(best) != 0) best = better_of(std::move(best), audit(plain, stored, version));
  }
  return best;
}

Audit audit(const nlohmann::json& config, StoredTensors& stored, Version version) {
  if (!config.is_object()) return undecided_audit("", "the config is not a JSON object");
  const bool is_5 = version == Version::transformers5;
  Audit result = audit_release(config, stored, is_5 ? Release::v5_27 : Release::v4_57);
  const auto writer = writer_of(config, "transformers_version");
  const bool is_older = writer && (is_5 ? writer->first == 5 && writer->second < 27
                                        : writer->first < 4 || (writer->first == 4 && writer->second < 57));
  if (fault_count(result) == 0 || !is_older) return result;
  // Classes change within a version, and a checkpoint is right if it suits the release that wrote it.
  Audit older = audit_release(config, stored, is_5 ? Release::v5_17 : Release::v4_39);
  return fault_count(older) < fault_count(result) ? older : result;
}

bool names_remote_model(const nlohmann::json& config) {
  const auto map = config.find("auto_map");
  if (map == config.end() || !map->is_object()) return false;
  for (auto entry = map->begin(); entry != map->end(); ++entry) {
    if (entry.key().starts_with("AutoModel") || entry.key() == "AutoConfig") return true;
  }
  return false;
}

}  // namespace ckpt_doctor::architecture
