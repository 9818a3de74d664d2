#include "analysis/conversion/conversion.hpp"

#include "analysis/architecture/audit.hpp"
#include "analysis/conversion/config.hpp"
#include "analysis/loaders/loaders.hpp"
#include "base/path.hpp"
#include "base/wording.hpp"
#include "formats/json/json.hpp"

namespace ckpt_doctor::conversion {
namespace {

constexpr std::string_view own_converter = "use the converter of the framework that saved it";
constexpr std::string_view any_config =
    "put the config.json of the model that was trained beside the save, or name that model with --base";
constexpr std::string_view right_config =
    "put the config.json of the model that was trained beside the save, in place of any other";

Conversion refusal(std::string reason, std::string_view advice) {
  return {.refusal = std::move(reason), .advice = std::string(advice)};
}

// How tensors differ from what a config needs. Empty if they do not.
std::string misfit_of(const std::vector<Tensor>& tensors, Json config) {
  config.erase("auto_map");
  architecture::StoredTensors stored(pointers_to(tensors));
  // The two versions call some fields differently.
  const bool is_of_5 =
      parse_number(first_segment(json::find_string(config, "/transformers_version").value_or(""))) >= 5;
  const architecture::Audit audit = architecture::audit(
      config, stored, is_of_5 ? architecture::Version::transformers5 : architecture::Version::transformers4);
  if (!audit.undecided.empty()) return "the config cannot be judged: " + audit.undecided;
  if (audit.unexpected_count() > 0) {
    const auto surplus = std::ranges::find(audit.unexpected, false, &architecture::Unexpected::skipped_by_loader);
    return fmt::format("it holds {}, for which {} has no place", tensors[surplus->stored].name, audit.class_name);
  }
  if (!audit.missing.empty())
    return fmt::format("it lacks {}, which {} needs", audit.missing[0].name, audit.class_name);
  if (audit.misshapen.empty()) return "";
  const Tensor& wrong = tensors[audit.misshapen[0].stored];
  return fmt::format("it gives {} the shape {}, and the config {}", wrong.name, shape_text(wrong.shape()),
                     shape_text(audit.misshapen[0].expected));
}

Conversion conversion_of(Mapped mapped, const RunSettings& run) {
  Conversion result{std::move(mapped.tensors), std::move(mapped.left_behind), {}, run.doubts};
  if (!mapped.lost.empty())
    result.guesses.push_back(
        fmt::format("the model can do without {}, which training changed and transformers has no place for",
                    summarize_names(mapped.lost)));
  if (mapped.padding_rows > 0)
    result.steps.push_back(fmt::format("cut {} of padding off the vocabulary", count_of(mapped.padding_rows, "row")));
  if (run.least_vocabulary == 0) result.unproven_padding = mapped.padding_rows;
  if (mapped.padding_rows >= run.most_padding)
    result.guesses.push_back(
        fmt::format("the {} after vocab_size hold no token, though they are more than padding needs",
                    count_of(mapped.padding_rows, "row")));
  return result;
}

// A row of a dialect's `families` is a model type, and then its maps.
Strings maps_in(const Json& row) { return {row.begin() + 1, row.end()}; }

Conversion with_given_config(const Dialect& dialect, const std::vector<Tensor>& tensors, const RunSettings& run,
                             Json config) {
  const std::string type = type_named_in(config);
  const Json& families = dialect_table(dialect.name).at("families");
  const auto family = std::ranges::find_if(families, [&](const Json& row) { return row.at(0) == type; });
  if (family == families.end()) {
    return refusal(
        fmt::format("there is no tested map for {} in this format, only for {}", json::quote(type.substr(0, 80)),
                    listing(transformed(families, [](const Json& row) { return row.at(0).get<std::string>(); }), 8)),
        own_converter);
  }
  if (std::string misfit = misfit_of_family(type, run); !misfit.empty())
    return refusal(std::move(misfit), own_converter);
  Comparison comparison = compare_with_run(config, run);
  if (!comparison.conflict.empty()) return refusal(std::move(comparison.conflict), right_config);

  Conversion result = conversion_of(apply_maps(maps_in(*family), tensors, sizes_in(config)), run);
  std::ranges::move(comparison.guesses, std::back_inserter(result.guesses));
  for (const auto& [pointer, value, found] : comparison.corrections) {
    config[Json::json_pointer(pointer)] = value;
    result.config_edits.emplace_back(edit::SetJson{config_name(), pointer, value.dump()});
    if (found)
      result.guesses.push_back(fmt::format("{} is {}, as in {}, and not {}, as in config.json", base_name(pointer),
                                           value.dump(), dialect.arguments ? dialect.arguments_file : dialect.name,
                                           json::excerpt(*found)));
  }
  if (std::string misfit = misfit_of(result.tensors, config); !misfit.empty())
    return refusal(std::move(misfit), right_config);
  if (dialect.name == "torchtitan")
    result.steps.push_back(
        fmt::format("take config.json's word that there are {}", count_of(sizes_in(config).heads, "head")));
  if (dialect.name == "torchtitan" && type == "llama" && rope_type_in(config) == "default")
    result.guesses.emplace_back("the run did not scale RoPE, though torchtitan's Llama 3 does so by default");
  return result;
}

Conversion with_new_config(const Dialect& dialect, const std::vector<Tensor>& tensors, const RunSettings& run) {
  Json known = run.assumed;
  known.update(run.stated);
  std::string misfit;
  for (const Json& family : dialect_table(dialect.name).at("families")) {
    const std::string type = family.at(0);
    if (!misfit_of_family(type, run).empty()) continue;
    Conversion result = conversion_of(apply_maps(maps_in(family), tensors, sizes_in(known)), run);
    const Json config = new_config(type, run, result.tensors);
    misfit = misfit_of(result.tensors, config);
    if (!misfit.empty()) continue;
    result.config_edits.emplace_back(edit::CreateFile{config_name(), config.dump(2) + "\n"});
    result.guesses.push_back(fmt::format("the model is a {}, which {} does not say",
                                         family_table(type).at("class").get<std::string>(), dialect.arguments_file));
    std::ranges::copy(run.guesses, std::back_inserter(result.guesses));
    return result;
  }
  return refusal("it is of no family that has a tested map" + (misfit.empty() ? "" : ": " + misfit), own_converter);
}

}  // namespace

Strings float32_minority_of(const std::vector<Tensor>& tensors) {
  const auto is_narrow = [](const Tensor& tensor) { return tensor.dtype == DType::bf16 || tensor.dtype == DType::f16; };
  if (std::ranges::none_of(tensors, is_narrow)) return {};
  return names_of(filtered(pointers_to(tensors), [](const Tensor* tensor) { return tensor->dtype == DType::f32; }));
}

Conversion convert(const Dialect& dialect, const std::vector<Tensor>& tensors, const Json* config) {
  const RunSettings run = run_settings_of(dialect);
  if (!run.unhandled.empty())
    return refusal(fmt::format("in {}, {}, and no tested map follows that", dialect.arguments_file, run.unhandled),
                   own_converter);
  if (config == nullptr && !dialect.arguments)
    return refusal("it has no config, and its tensors alone do not say what model it is", any_config);
  try {
    return config != nullptr ? with_given_config(dialect, tensors, run, *config)
                             : with_new_config(dialect, tensors, run);
  } catch (const FormatError& error) {
    return refusal(error.what(), right_config);
  }
}

}  // namespace ckpt_doctor::conversion
