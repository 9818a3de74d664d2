#include "engine/rule.hpp"

#include <array>

#include "analysis/context/comparisons.hpp"
#include "analysis/context/models.hpp"

namespace ckpt_doctor {
namespace {

Check on_weights_of(Library library, SetCheck check) {
  return [=](const Context& context, Findings& findings) {
    const WeightSet* set = primary_set(context.checkpoint, library);
    if (set != nullptr && set->is_intact()) check(context, *set, findings);
  };
}

}  // namespace

Check on_transformers(SetCheck check) { return on_weights_of(Library::transformers, check); }

Check both(Check first, Check second) {
  return [first = std::move(first), second = std::move(second)](const Context& context, Findings& findings) {
    first(context, findings);
    second(context, findings);
  };
}

Check on_models(ModelCheck check) {
  return [check = std::move(check)](const Context& context, Findings& findings) {
    for (const auto& model : models_of(context)) {
      Findings own(findings.rule(), context.settings);
      check(context, *model, own);
      std::ranges::move(own.found, std::back_inserter(findings.found));
      std::ranges::move(own.gaps, std::back_inserter(findings.gaps));
    }
  };
}

Check format_faults(FormatFault kind) {
  return on_models(
      [=](const Context& /*context*/, const Model& model, Findings& findings) { model.find(kind, findings); });
}

Check on_tensors(ModelCheck check) {
  return on_models([check = std::move(check)](const Context& context, const Model& model, Findings& findings) {
    if (model.weights != nullptr) check(context, model, findings);
  });
}

Check on_adapter(SetCheck check) { return on_weights_of(Library::peft, check); }

Check on_primary_sets(SetCheck check) {
  return [=](const Context& context, Findings& findings) {
    for (const WeightSet* set : context.primary_sets()) {
      if (set->is_intact()) check(context, *set, findings);
    }
  };
}

Check on_loaded_sets(SetCheck check) {
  return both(on_primary_sets(check), [=](const Context& context, Findings& findings) {
    for (const WeightSet& set : context.checkpoint.self_contained) {
      if (set.is_intact()) check(context, set, findings);
    }
  });
}

Check on_values(ValueCheck check) {
  return [=](const Context& context, Findings& findings) {
    const auto& surveys = surveys_of(context);
    if (surveys.empty()) findings.unchecked(Aspect::values, "no weight file could be read whole");
    for (const WeightSet* set : context.checkpoint.all_sets()) {
      for (const WeightFile& file : set->files) {
        if (surveys.contains(&file)) {
          check(context, *set, file, surveys.at(&file), findings);
        } else if (!surveys.empty() && set->layout != Layout::distributed) {
          findings.unchecked(Aspect::values, "some weight files could not be read whole");
        }
      }
    }
  };
}

void attribute_to_model(const Context& context, Finding& finding) {
  if (context.checkpoint.self_contained.empty()) return;
  for (const auto& model : models_of(context)) {
    if (model->own_files == nullptr ||
        std::ranges::count(model->own_files->files, finding.file, &WeightFile::name) == 0)
      continue;
    if (!has(finding.message, finding.file)) finding.message = fmt::format("{}: {}", finding.file, finding.message);
    if (finding.help.empty() && !finding.fix && finding.severity != Severity::note) finding.help = model->advice;
    finding.blocks_repair = false;
  }
}

Aspect aspect_of(const Rule& rule) {
  constexpr std::array by_stage{Aspect::files,        Aspect::layout,    Aspect::layout,
                                Aspect::architecture, Aspect::tokenizer, Aspect::values};
  return rule.aspect.value_or(by_stage.at(static_cast<std::size_t>(rule.stage)));
}

Finding finding_of(const DataFault& fault, const std::string& folder, const std::vector<Rule>& rules) {
  const std::string prefix = with_slash(folder);
  Finding finding;
  for (const Rule& rule : rules) {
    if (!rule.reports || rule.reports->kind != fault.kind()) continue;
    finding.rule = rule.name;
    finding.help = rule.reports->help;
  }
  finding.file = fault.path().substr(fault.path().starts_with(prefix) ? prefix.size() : 0);
  finding.message = fmt::format("{} {}", finding.file, fault.what());
  finding.blocks_repair = true;
  return finding;
}

}  // namespace ckpt_doctor
