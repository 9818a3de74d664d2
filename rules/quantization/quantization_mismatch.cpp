#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "analysis/context/audits.hpp"
#include "rules/quantization/checks.hpp"

namespace ckpt_doctor::rules::quantization_mismatch {
namespace {

using architecture::CompanionFault;
using architecture::PackedGroup;

struct Faults {
  Strings names;
  Strings labels;
};

void add_faults(const PackedGroup& group, const std::vector<const Tensor*>& tensors, Faults& absent, Faults& unfit) {
  for (const CompanionFault& fault : group.fit.faults) {
    const Tensor* example = group.beside[fault.companion];
    const std::size_t module_size = group.module_of(*tensors[group.members[0]]).size();
    const std::string ending = example == nullptr ? group.scheme->companions[fault.companion].endings[0]
                                                  : example->name.str().substr(module_size);
    std::string label;
    if (fault.kind == CompanionFault::Kind::misshapen) {
      label = fmt::format("is {} and should be {}", shape_text(example->shape()), shape_text(fault.expected));
    } else if (fault.kind == CompanionFault::Kind::mistyped) {
      label = fmt::format("is {} and should be {}", info(example->dtype).name,
                          info(group.scheme->companions[fault.companion].dtypes[0]).name);
    }
    Faults& list = example == nullptr ? absent : unfit;
    for (const std::size_t place : group.members) {
      list.names.push_back(group.module_of(*tensors[place]) + ending);
      list.labels.push_back(label);
    }
  }
}

// A matrix may be stored transposed, and a row of 32-bit words may end in padding.
bool has_size(const Shape& unpacked, const Tensor& values, const architecture::Packed& wanted) {
  if (unpacked.size() != 2 || wanted.last_axis == 0) return product(unpacked) == wanted.elements;
  const std::uint64_t padding = info(values.dtype).bits == 32 ? 31 : 0;
  const auto fits = [&](std::uint64_t rows, std::uint64_t columns) {
    return unpacked[0] == rows && unpacked[1] >= columns && unpacked[1] <= columns + padding;
  };
  const std::uint64_t other_axis = wanted.elements / wanted.last_axis;
  return fits(other_axis, wanted.last_axis) || fits(wanted.last_axis, other_axis);
}

void add_wrong_sizes(const Context& context, const WeightSet& set, Faults& unfit) {
  const std::vector<const Tensor*>& tensors = context.tensors(set).all();
  std::vector<const PackedGroup*> group_at(tensors.size());
  for (const PackedGroup& group : packed_weights(context, set)) {
    if (group.scheme == nullptr || !group.fit.faults.empty()) continue;
    for (const std::size_t place : group.members) group_at[place] = &group;
  }
  for (const architecture::Packed& wanted : audit_of(context, set).packed) {
    const PackedGroup* group = group_at[wanted.stored];
    if (group == nullptr || has_size(group->fit.unpacked, *tensors[wanted.stored], wanted)) continue;
    unfit.names.emplace_back(tensors[wanted.stored]->name);
    unfit.labels.push_back(
        fmt::format("unpacks to {} and should be {}", shape_text(group->fit.unpacked),
                    shape_text({wanted.elements / std::max<std::uint64_t>(wanted.last_axis, 1), wanted.last_axis})));
  }
}

void check_modules(const Context& context, const WeightSet& set, const QuantizationSettings& stated,
                   Findings& findings) {
  Faults absent;
  Faults unfit;
  std::string scheme;
  for (const PackedGroup& group : packed_weights(context, set)) {
    if (scheme.empty() && group.scheme != nullptr) scheme = group.scheme->name;
    if (!group.fit.faults.empty() && absent.names.empty()) scheme = group.scheme->name;
    add_faults(group, context.tensors(set).all(), absent, unfit);
  }
  if (scheme.empty()) return;
  add_wrong_sizes(context, set, unfit);
  if (!absent.names.empty()) {
    Finding& finding =
        findings.add(Severity::error, set.name(), "{} that {} weights need {} not stored",
                     count_of(absent.names.size(), "tensor"), scheme, absent.names.size() == 1 ? "is" : "are");
    finding.list_tensors(std::move(absent.names), "Loaders raise, or silently give wrong values.");
    finding.help = "quantize the original model again, or copy the files anew";
  }
  if (unfit.names.empty()) return;
  const bool has_own_code = architecture::names_remote_model(context.checkpoint.config());
  Finding& finding = findings.add(has_own_code ? Severity::warning : Severity::error, set.home_of(unfit.names),
                                  "{} not fit the {} settings in {}",
                                  count_of(unfit.names.size(), "tensor") + (unfit.names.size() == 1 ? " does" : " do"),
                                  scheme, stated.side_file == nullptr ? config_name() : stated.side_file->name);
  finding.list_tensors(std::move(unfit.names), unfit.labels);
  if (has_own_code) finding.details.emplace_back("The folder's own code may read them in another way.");
}

// Whether groups or overrides give some modules other sizes than the rest.
bool has_several_sizes(const Json& settings) {
  std::map<std::string_view, std::set<Json>> values;
  for (const Json& variant : architecture::variants_of(settings)) {
    for (const char* key : {"bits", "num_bits", "group_size"}) {
      if (variant.contains(key) && variant[key].is_number()) values[key].insert(variant[key]);
    }
  }
  return std::ranges::any_of(values, [](const auto& one) { return one.second.size() > 1; });
}

void record_gap(const Context& context, const WeightSet& set, const std::optional<QuantizationSettings>& stated,
                Findings& findings) {
  std::size_t unknown = 0;
  for (const PackedGroup& group : packed_weights(context, set))
    unknown += group.scheme == nullptr ? group.members.size() : 0;
  const auto has_method = [&](const architecture::Scheme& scheme) { return contains(scheme.methods, stated->method); };
  const auto& schemes = architecture::all_schemes();
  if (stated && std::ranges::none_of(schemes, has_method)) {
    findings.unchecked(Aspect::quantization, stated->method.empty()
                                                 ? "the settings name no method"
                                                 : "there is no table for the method " + stated->method);
  } else if (unknown > 0) {
    findings.unchecked(Aspect::quantization,
                       stated ? fmt::format("{} packed in a way that is not known", count_is(unknown, "weight"))
                              : "no settings say how the weights are packed");
  } else if (stated && has_several_sizes(*stated->settings)) {
    findings.unchecked(Aspect::quantization, "the settings differ between modules, and each may fit any of them");
  }
}

void check(const Context& context, Findings& findings) {
  bool has_judged = false;
  for (const WeightSet* set : context.primary_sets()) {
    if (!set->is_intact() || (set->library != Library::transformers && set->library != Library::diffusers)) continue;
    has_judged = true;
    const auto stated = quantization_settings(context.checkpoint);
    record_gap(context, *set, stated, findings);
    check_declaration(context, *set, stated, findings);
    if (!stated) continue;
    check_modules(context, *set, *stated, findings);
    check_exclusions(context, *set, *stated, findings);
  }
  if (!has_judged) findings.unchecked(Aspect::quantization, "there is no readable model with a config.json");
}

}  // namespace

Rule rule() {
  return {
      .name = "quantization-mismatch",
      .stage = Stage::tensors,
      .aspect = Aspect::quantization,
      .summary = "Quantized weights lack their scales or their settings, or do not fit them.",
      .explanation =
          "Packed values mean nothing without their scales, and a loader learns of both only from "
          "`quantization_config`. Without either it often loads wrong values and says nothing. Each module is "
          "compared with its scheme: GPTQ, AWQ, bitsandbytes, FP8, compressed-tensors, MXFP4, NVFP4, MLX or quanto. "
          "Float8 weights with neither scales nor settings are a warning, since they may be a plain cast. Settings "
          "over weights that are all floats are a `config-mismatch`.",
      .cause =
          "A converter or a merge copied only the tensors named `weight`, or saved the config of the unquantized "
          "model. Old releases of AutoGPTQ and AutoAWQ wrote their settings only to a file of their own.",
      .advice = "copy the weights and the quantization_config of one and the same save",
      .repair =
          "Settings that are only in the quantizer's own file are copied into config.json, if the tensors fit them.",
      .messages = {"were not used when initializing*.qweight", "were not used when initializing*weight_scale",
                   "qweight*| UNEXPECTED", "weight_scale*| UNEXPECTED", "weight_scale*| MISSING", ".scales*| MISSING",
                   "expected m1 and m2 to have the same dtype*signed char", "same dtype*Float8_e4m3fn",
                   "'Parameter' object has no attribute 'CB'", "Missing quantization component"},
      .check = check,
  };
}

}  // namespace ckpt_doctor::rules::quantization_mismatch
