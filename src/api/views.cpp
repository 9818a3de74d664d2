#include "analysis/chat/prompts.hpp"
#include "analysis/loaders/chat_templates.hpp"
#include "api/originals.hpp"
#include "api/places.hpp"
#include "base/executor.hpp"
#include "base/unicode.hpp"
#include "base/wording.hpp"
#include "ckpt_doctor/ckpt_doctor.hpp"
#include "report/change_chart.hpp"
#include "report/chat_view.hpp"
#include "report/inspection.hpp"
#include "report/set_diff.hpp"
#include "scan/discover.hpp"

namespace ckpt_doctor {
namespace {

std::vector<Checkpoint> checkpoints_at(const Source& source, const std::string& path) {
  std::vector<Checkpoint> found;
  const auto take = [&](Checkpoint checkpoint, Placement /*placement*/) {
    found.push_back(std::move(checkpoint));
    return [] {};
  };
  discover(source, path, {take});
  if (found.empty()) fail("there are no weights in {}", path);
  return found;
}

// B is compared with A as a copy is with its source.
ChangeChart chart_of(const Original& first, const Original& second, bool is_equal) {
  const Settings plain;
  const Context left(*first.checkpoint, plain);
  const Context right(*second.checkpoint, plain);
  comparison::Side source = comparison::side_of(left, weights_of(first));
  comparison::Side copy = comparison::side_of(right, weights_of(second));
  comparison::Comparison values = comparison::compare_values(copy, source, nullptr, !is_equal);
  if (copy.model == nullptr || source.model == nullptr) return {std::move(values), {}, false};
  const auto template_of = [](const Model& model) {
    const std::vector<TemplateCopy> copies = model.templates();
    const TemplateCopy* used = default_template(copies, model.own_files != nullptr ? model.own_files->name() : "");
    return used != nullptr ? used->text : "";
  };
  return {std::move(values), comparison::compare_settings(*copy.model, *source.model).differences,
          chat::difference_between(template_of(*copy.model), template_of(*source.model), chat::tokens_of(*source.model))
              .has_value()};
}

// Whether the stored tensors of two models say little of each other.
bool are_encoded_differently(const WeightSet& left, const WeightSet& right) {
  const auto is_encoded = [](const Tensor* tensor) {
    return tensor->blocks() != nullptr || architecture::is_quantized(tensor->name, tensor->dtype);
  };
  return left.is_self_contained != right.is_self_contained || std::ranges::any_of(left.tensors(), is_encoded) ||
         std::ranges::any_of(right.tensors(), is_encoded);
}

std::string described(const Subject& subject, const Runtime& runtime,
                      std::string (*describe)(const std::vector<Checkpoint>&)) {
  const RuntimeScope scope(runtime);
  const auto places = places_of(subject);
  std::vector<Checkpoint> checkpoints;
  for (const Place& place : places)
    std::ranges::move(checkpoints_at(*place.source, place.path), std::back_inserter(checkpoints));
  return describe(checkpoints);
}

}  // namespace

std::string inspect(const Subject& subject, Notation notation, const Runtime& runtime) {
  return described(subject, runtime, notation == Notation::json ? inspection_as_json : inspection_as_text);
}

std::string inspect_chat(const Subject& subject, Notation notation, const Runtime& runtime) {
  return described(subject, runtime, notation == Notation::json ? chats_as_json : chats_as_text);
}

Diff diff(const Subject& subject, Notation notation, const Runtime& runtime) {
  const RuntimeScope scope(runtime);
  for (const std::string& given : subject.paths) refuse_address(given, "diff", "diff", " OTHER");
  const Strings paths = transformed(places_of(subject), &Place::path);
  if (paths.size() != 2) fail("diff takes 2 paths");
  const Original left = model_at(*subject.source, paths[0], "cannot compare");
  const Original right = model_at(*subject.source, paths[1], "cannot compare");
  try {
    const SetDiff sets(weights_of(left), weights_of(right));
    const ChangeChart chart = chart_of(left, right, sets.is_equal());
    if (notation == Notation::json) {
      JsonOutput report = sets.as_json();
      chart.add_to(report);
      return {sets.is_equal(), dumped(report)};
    }
    const bool is_across = !sets.is_equal() && are_encoded_differently(weights_of(left), weights_of(right));
    Strings lines = is_across ? Strings() : sets.lines(paths[0], paths[1]);
    for (const Strings& more : {chart.lines(), is_across ? chart.lines_on_the_rest() : Strings{sets.verdict()}})
      lines.insert(lines.end(), more.begin(), more.end());
    if (!is_across && sets.is_named_otherwise() && chart.agrees())
      lines.emplace_back("The first's weights are all in the second, under other names or in another layout.");
    return {sets.is_equal(), join(transformed(lines, printable), "\n") + "\n"};
  } catch (const DataFault& fault) {
    fail("{} {}", fault.path(), fault.what());
  }
}

}  // namespace ckpt_doctor
