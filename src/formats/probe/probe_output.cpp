#include "formats/probe/probe_output.hpp"

#include <array>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.hpp"
#include "base/limits.hpp"
#include "formats/json/json.hpp"

namespace ckpt_doctor {
namespace probe_fields {
namespace {

// Each takes an absent or null field for an empty one. nlohmann throws for one of another type.
std::string text_of(const Json& value) {
  limits::probe_string.enforce(value.get_ref<const std::string&>().size());
  return value;
}

template <typename Read>
auto optional_in(const Json& object, std::string_view pointer, Read read) {
  const Json* value = json::find(object, pointer);
  return value != nullptr ? std::optional(read(*value)) : std::nullopt;
}

template <typename Read>
auto list_in(const Json& object, std::string_view pointer, Read read) {
  const auto read_all = [&](const Json& list) {
    limits::probe_items.enforce(list.size());
    return transformed(list.get_ref<const Json::array_t&>(), read);
  };
  using List = decltype(read_all(object));
  return optional_in(object, pointer, read_all).value_or(List());
}

double figure_of(const Json& value) { return std::clamp(value.get<double>(), 0.0, 1e9); }
std::string text_in(const Json& object, std::string_view pointer) {
  return optional_in(object, pointer, text_of).value_or("");
}
std::uint64_t count_in(const Json& object, std::string_view pointer) {
  return json::find_unsigned(object, pointer).value_or(0);
}
bool flag_in(const Json& object, std::string_view pointer) { return json::find_flag(object, pointer) == true; }

Losses losses_of(const Json& losses) {
  return {figure_of(losses.at("prose")),
          optional_in(losses, "/unseen", figure_of),
          optional_in(losses, "/copy", figure_of),
          optional_in(losses, "/far_copy", figure_of),
          optional_in(losses, "/entropy", figure_of),
          optional_in(losses, "/misranked", figure_of)};
}

Chance chance_of(const Json& token) {
  if (!token.at("id").is_number_unsigned()) malformed("holds a token without an id");
  return {token.at("id"), text_in(token, "/text"), std::min(1.0, figure_of(token.at("chance")))};
}

Stopping stopping_of(const Json& chat) {
  return {list_in(chat, "/stops", chance_of), optional_in(chat, "/turn_end", chance_of),
          optional_in(chat, "/favourite", chance_of)};
}

LoadFailure failure_of(const Json& failure) {
  constexpr std::array parts{"config", "tokenizer", "processor", "template", "model", "adapter", "forward"};
  const auto* part = std::find(parts.begin(), parts.end(), text_in(failure, "/part"));
  if (part == parts.end()) malformed("names an unknown part of a model");
  return {static_cast<LoadFailure::Part>(part - parts.begin()), text_in(failure, "/words"),
          flag_in(failure, "/is_certain")};
}

Trial::Kind kind_named(std::string_view name) {
  if (is_one_of(name, {"causal", "vision-language"})) return Trial::Kind::causal;
  return name == "masked"            ? Trial::Kind::masked
         : name == "encoder-decoder" ? Trial::Kind::encoder_decoder
                                     : Trial::Kind::other;
}

Trial trial_of(const Json& result) {
  if (!result.is_object()) malformed("holds a result that is no object");
  const std::string library = text_in(result, "/library");
  const std::string version = text_in(result, "/version");
  const std::uint64_t major = library == "transformers" ? parse_number(split(version, '.')[0]).value_or(0) : 0;
  Trial trial{.lacks = list_in(result, "/lacks", text_of),
              .library = library + " " + version,
              .major = static_cast<int>(std::min<std::uint64_t>(major, 1000)),
              .failures = list_in(result, "/failures", failure_of),
              .obstacles = list_in(result, "/obstacles", text_of),
              .is_out_of_memory = flag_in(result, "/is_out_of_memory"),
              .kind = kind_named(text_in(result, "/kind")),
              .class_name = text_in(result, "/class_name"),
              .has_own_code = flag_in(result, "/has_own_code"),
              .is_quantized = flag_in(result, "/is_quantized"),
              .has_attention = flag_in(result, "/has_attention"),
              .has_initial_norms = flag_in(result, "/has_initial_norms"),
              .translates = flag_in(result, "/translates"),
              .missing = list_in(result, "/missing", text_of),
              .unexpected = list_in(result, "/unexpected", text_of),
              .parameters = count_in(result, "/parameters"),
              .layers = list_in(result, "/layers",
                                [](const Json& layer) {
                                  return LayerWeights{text_in(layer, "/name"), figure_of(layer.at("unevenness"))};
                                }),
              .test_ids = list_in(result, "/test_ids", [](const Json& id) { return count_in(id, ""); }),
              .letters_per_token = optional_in(result, "/letters_per_token", figure_of).value_or(0),
              .vocabulary = count_in(result, "/vocabulary"),
              .distance = count_in(result, "/distance"),
              .not_finite = text_in(result, "/not_finite"),
              .losses = optional_in(result, "/losses", losses_of),
              .alternatives = list_in(
                  result, "/alternatives",
                  [](const Json& one) {
                    return Alternative{text_in(one, "/key"), text_in(one, "/value"), losses_of(one.at("losses"))};
                  }),
              .stopping = optional_in(result, "/chat", stopping_of)};
  if (trial.losses && trial.vocabulary < 2) malformed("holds losses, and no size of a vocabulary");
  return trial;
}

}  // namespace
}  // namespace probe_fields

void ProbeOutput::add(std::string_view bytes) {
  limits::probe_output.enforce(size_ += bytes.size());
  while (!bytes.empty()) {
    const std::size_t end = bytes.find('\n');
    line_ += bytes.substr(0, end);
    limits::probe_line.enforce(line_.size());
    if (end == std::string_view::npos) return;
    bytes.remove_prefix(end + 1);
    if (std::string line = std::exchange(line_, {}); line.starts_with('{')) take_message(std::move(line));
  }
}

void ProbeOutput::take_message(std::string line) {
  const JsonFile message = json::parsed(std::move(line));
  if (!message.value) return;
  try {
    if (const Json* result = json::find(*message.value, "/result")) result_ = probe_fields::trial_of(*result);
    const std::uint64_t done = probe_fields::count_in(*message.value, "/done");
    const std::uint64_t total = probe_fields::count_in(*message.value, "/total");
    // More passes may follow, so only the probe's end completes the step.
    if (on_progress_ && total > 0)
      on_progress_(probe_fields::text_in(*message.value, "/step"), std::min(done, total - 1), total);
  } catch (const Json::exception& error) {
    malformed("is not as expected: {}", error.what());
  }
}

}  // namespace ckpt_doctor
