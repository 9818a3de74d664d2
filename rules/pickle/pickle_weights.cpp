#include "analysis/context/affected_loaders.hpp"
#include "analysis/weights/rewriting.hpp"
#include "analysis/weights/soundness.hpp"
#include "engine/rule.hpp"

namespace ckpt_doctor::rules::pickle_weights {
namespace {

// mergekit's lazy reader fails on scalars and booleans, and returns wrong values for a view with gaps.
bool trips_lazy_reader(const Tensor& tensor) {
  const Box* box = tensor.pieces().empty() ? nullptr : tensor.pieces()[0].box.get();
  return tensor.shape().empty() || tensor.dtype == DType::boolean ||
         (box != nullptr && reach(box->extent, box->strides) > product(box->extent));
}

void note_refusal(const Context& context, const WeightSet& set, std::string_view trait, std::string_view what,
                  Finding& finding) {
  const AffectedLoaders affected = loaders_refusing(context, set, trait);
  if (affected.empty()) return;
  finding.details.push_back(fmt::format("{} cannot be read by {}.", what, affected.text()));
  finding.severity = std::max(finding.severity, affected.severity());
}

void check(const Context& context, const WeightSet& set, Findings& findings) {
  if (!set.is_pickle()) return;
  Finding& finding = findings.add(Severity::warning, set.name(), "the weights in {} are {}", describe(set),
                                  set.files.size() > 1 ? "pickles" : "a pickle");
  if (set.files[0].container == Container::torch_legacy)
    note_refusal(context, set, "legacy-pickle", "Its format, from before torch 1.6,", finding);
  const auto& tensors = context.tensors(set).all();
  if (std::ranges::any_of(tensors, [](const Tensor* tensor) { return trips_lazy_reader(*tensor); })) {
    note_refusal(context, set, "pickled-gaps-or-scalars", "Its scalars, booleans or sliced views", finding);
  }
  if (const std::string refusal = refused_dtype(context, set); !refusal.empty())
    finding.details.push_back(fmt::format("It is not converted, because {}.", refusal));
  finding.fix = conversion(context, set);
  if (finding.fix && set.library != Library::none)
    finding.help = fmt::format(
        "after the repair, code that opens {} by name must change; from_pretrained needs no change", set.files[0].name);
}

}  // namespace

Rule rule() {
  return {
      .name = "pickle-weights",
      .stage = Stage::tensors,
      .summary = "The weights that load are a pickle.",
      .explanation =
          "A pickle can run code, loads slowly, and is refused by transformers under torch before 2.6. A `.bin` "
          "beside usable safetensors is a deliberate alternative, and is not reported.",
      .cause =
          "It was saved with `safe_serialization=False` or `torch.save`, often to get past an error about shared "
          "tensors. Save with `save_pretrained` and its defaults.",
      .repair =
          "The weights are converted to safetensors, shards and index included, after their CRCs are verified. Code "
          "that opens the `.bin` by name must change, so the fix is unsafe unless a config names a library that finds "
          "safetensors. A pickle with a dtype that transformers 4 refuses in safetensors, such as complex64, stays.",
      .messages = {"we now require users to upgrade torch to at least v2.6", "CVE-2025-32434"},
      .check = on_primary_sets(check),
  };
}

}  // namespace ckpt_doctor::rules::pickle_weights
