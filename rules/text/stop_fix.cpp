#include "rules/text/stop_fix.hpp"

#include <nlohmann/json.hpp>

#include "analysis/context/language_model.hpp"
#include "formats/json/json.hpp"

namespace ckpt_doctor::rules::stop_token {
namespace {

// Version 4 then makes its settings from config.json again at each call, and sets generation_config.json aside.
bool config_overrules(const Context& context) {
  if (json::find_flag(context.checkpoint.json(generation_config_name), "/_from_model_config") != true) return false;
  const auto is_setting = [](const auto& item) {
    return json::is_truthy(&item.value()) && is_listed(Release::v4_57, "generation-settings", item.key()) &&
           !is_one_of(item.key(), {"bos_token_id", "eos_token_id", "pad_token_id", "decoder_start_token_id",
                                   "use_cache", "cache_implementation", "transformers_version"});
  };
  const auto items = context.checkpoint.config().items();
  return std::any_of(items.begin(), items.end(), is_setting);
}

bool config_takes_several_stops(const Context& context) {
  const std::string pointer = setting_pointer(context, config_name(), "eos_token_id");
  const std::string holder = pointer.substr(0, pointer.rfind('/'));
  const auto type = model_type(Release::v5_27, type_named_in(context.checkpoint.config(), holder));
  const auto refuses = [](const Strings& row) { return contains(row, "eos_token_id") && !has(row.at(0), "list"); };
  return model_ignores(context, "eos_token_id") && !(type && std::ranges::any_of(type->rows("accepts"), refuses));
}

// generate feeds the pad id to each sequence of a batch that has ended.
bool can_pad(const Context& context, const std::string& file) {
  const Json* pad = setting(context, file, "pad_token_id");
  const Tensor* embedding = embedding_of(context);
  return pad == nullptr || (pad->is_number_unsigned() && (embedding == nullptr || *pad < embedding->shape()[0]));
}

}  // namespace

std::optional<Fix> stopping_on(const Context& context, const std::string& file, const Ids& stops) {
  Strings files{file};
  if (file != config_name() && config_overrules(context)) files.push_back(config_name());
  if (has_own_generate(context) || !can_pad(context, file) ||
      (file == config_name() && contains(context.checkpoint.folder->entries, generation_config_name)) ||
      (contains(files, config_name()) && !config_takes_several_stops(context)))
    return std::nullopt;
  Fix fix{fmt::format("set eos_token_id to {} in {}", Json(stops).dump(), listing(files))};
  for (const std::string& name : files) {
    Ids ids = json::numbers_in(setting(context, name, "eos_token_id"));
    std::ranges::copy_if(stops, std::back_inserter(ids), [&](std::uint64_t id) { return !contains(ids, id); });
    fix.edits.emplace_back(edit::SetJson{name, setting_pointer(context, name, "eos_token_id"), Json(ids).dump()});
  }
  return fix;
}

}  // namespace ckpt_doctor::rules::stop_token
