#include "report/change_chart.hpp"

#include <array>
#include <cmath>

#include "formats/json/json.hpp"

namespace ckpt_doctor {
namespace {

using comparison::Compared;
using comparison::Measurement;

double change_in(const Measurement& measurement) { return measurement.relative(measurement.errors.error); }

std::optional<std::uint64_t> layer_of(std::string_view name) {
  for (const std::string_view segment : split(name, '.')) {
    if (const auto number = parse_number(segment)) return number;
  }
  return std::nullopt;
}

// A bar for each layer, or for the largest change among a few neighbours.
std::string bars_of(const std::map<std::uint64_t, Measurement>& layers, std::uint64_t last_layer, double largest) {
  constexpr std::array bars{"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
  constexpr std::uint64_t most_bars = 48;
  const std::uint64_t step = last_layer / most_bars + 1;
  std::vector<double> changes(last_layer / step + 1, -1);
  for (const auto& [layer, measurement] : layers)
    changes[layer / step] =
        std::max(changes[layer / step], std::isfinite(change_in(measurement)) ? change_in(measurement) : largest);
  std::string text;
  for (const double change : changes)
    text += change < 0    ? " "
            : change == 0 ? "·"
                          : bars.at(static_cast<std::size_t>(std::min(8 * change / largest, 7.0)));
  return text;
}

JsonOutput figures_of(const Measurement& measurement) {
  return {{"relative_change", change_in(measurement)},
          {"relative_error_of_encoding", measurement.relative(measurement.noise)}};
}

}  // namespace

ChangeChart::ChangeChart(comparison::Comparison values, std::vector<comparison::OtherSetting> settings,
                         bool has_other_template)
    : values_(std::move(values)), settings_(std::move(settings)), has_other_template_(has_other_template) {
  std::map<std::string, std::size_t> places;
  for (const Compared& weight : values_.weights) {
    if (weight.measurement.count == 0) continue;
    if (places.try_emplace(weight.kind, kinds_.size()).second)
      kinds_.push_back({weight.kind.substr(weight.kind.starts_with("the ") ? 4 : 0)});
    Kind& kind = kinds_[places.at(weight.kind)];
    kind.total += weight.measurement;
    if (const auto layer = layer_of(weight.name)) kind.layers[*layer] += weight.measurement;
  }
}

bool ChangeChart::agrees() const {
  return values_.unchecked.empty() && values_.only_in_source.empty() && !values_.weights.empty() &&
         std::ranges::all_of(values_.weights,
                             [](const Compared& weight) { return weight.cause == comparison::Cause::none; });
}

Strings ChangeChart::lines() const {
  double largest = 0;
  std::uint64_t last_layer = 0;
  std::size_t width = 0;
  for (const Kind& kind : kinds_) {
    width = std::max(width, std::min<std::size_t>(kind.name.size(), 28));
    for (const auto& [layer, measurement] : kind.layers) {
      if (std::isfinite(change_in(measurement))) largest = std::max(largest, change_in(measurement));
      last_layer = std::max(last_layer, layer);
    }
  }
  Strings lines;
  if (std::ranges::any_of(kinds_, [](const Kind& kind) { return kind.total.errors.error != 0; })) {
    lines.push_back(largest == 0
                        ? "Relative change:"
                        : fmt::format("Relative change, and that of layers 0 to {}; a full bar is {:.3g}%:", last_layer,
                                      100 * largest));
    for (const Kind& kind : kinds_) {
      const std::string noise = kind.total.noise > 0 ? fmt::format("  quantization explains {:.2g}%",
                                                                   100 * kind.total.relative(kind.total.noise))
                                                     : "";
      const std::string line =
          fmt::format("  {:{}} {:>8}  {}{}", kind.name, width, fmt::format("{:.3g}%", 100 * change_in(kind.total)),
                      largest == 0 ? "" : bars_of(kind.layers, last_layer, largest), noise);
      lines.push_back(line.substr(0, line.find_last_not_of(' ') + 1));
    }
  }
  for (const comparison::OtherSetting& setting : settings_)
    lines.push_back(
        fmt::format("{}: {} against {}", setting.name, json::excerpt(setting.wanted), json::excerpt(setting.own)));
  if (has_other_template_) lines.emplace_back("The chat templates differ.");
  return lines;
}

Strings ChangeChart::lines_on_the_rest() const {
  Strings lines;
  if (!values_.only_in_source.empty()) lines.push_back(summarize_names(values_.only_in_source) + ": only in the first");
  for (const auto& [why, names] : values_.unchecked)
    lines.push_back(fmt::format("{}: not compared, because {}", summarize_names(names), why));
  const auto differing = static_cast<std::uint64_t>(std::ranges::count_if(
      values_.weights, [](const Compared& weight) { return weight.cause != comparison::Cause::none; }));
  lines.push_back(agrees()
                      ? fmt::format("Equal but for the encodings: {}.", count_of(values_.weights.size(), "weight"))
                      : fmt::format("Different: {} changed, {} equal but for the encodings.",
                                    count_of(differing, "weight"), with_commas(values_.weights.size() - differing)));
  return lines;
}

void ChangeChart::add_to(JsonOutput& report) const {
  report["equal_but_for_encoding"] = agrees();
  report["kinds"] = transformed(kinds_, [](const Kind& kind) {
    JsonOutput row{{"kind", kind.name}};
    row.update(figures_of(kind.total));
    row["layers"] = transformed(kind.layers, [](const auto& layer) {
      JsonOutput own{{"layer", layer.first}};
      own.update(figures_of(layer.second));
      return own;
    });
    return row;
  });
  report["settings"] = transformed(settings_, [](const comparison::OtherSetting& setting) {
    return JsonOutput{{"name", setting.name}, {"a", setting.wanted}, {"b", setting.own}};
  });
  report["templates_differ"] = has_other_template_;
  report["not_compared"] = values_.unchecked;
}

}  // namespace ckpt_doctor
