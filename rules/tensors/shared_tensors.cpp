#include <numeric>
#include <set>
#include <unordered_map>

#include "analysis/weights/rewriting.hpp"
#include "analysis/weights/ties.hpp"
#include "engine/rule.hpp"

namespace ckpt_doctor::rules::shared_tensors {
namespace {

struct Extent {
  const Tensor* tensor;
  std::uint64_t begin;
  std::uint64_t end;
};

// A strided view as equal runs at a fixed distance, in bytes. Nothing for one that is not as simple.
struct Comb {
  std::uint64_t period;
  std::uint64_t width;
};

std::optional<Comb> comb_of(const Tensor& tensor) {
  const Box* box = tensor.pieces()[0].box.get();
  if (box == nullptr) return std::nullopt;
  // Every element lies within `width` of a multiple of the period, for the period that all wide strides share.
  std::vector<std::pair<std::uint64_t, std::uint64_t>> axes;
  for (std::size_t axis = 0; axis < box->extent.size(); ++axis) {
    if (box->extent[axis] > 1 && box->strides[axis] > 0) axes.emplace_back(box->strides[axis], box->extent[axis]);
  }
  std::ranges::sort(axes);
  Comb comb{0, 1};
  for (const auto& [stride, extent] : axes) {
    if (comb.period == 0 && stride <= comb.width) {
      comb.width += (extent - 1) * stride;
    } else {
      comb.period = std::gcd(comb.period, stride);
    }
  }
  const std::uint64_t unit = unit_size(tensor.stored_dtype);
  return comb.period == 0 ? std::nullopt : std::optional(Comb{comb.period * unit, comb.width * unit});
}

// Column slices of one matrix interleave without touching.
bool overlap(const Extent& earlier, const Extent& later) {
  if (later.begin >= earlier.end) return false;
  const auto first = comb_of(*earlier.tensor);
  const auto second = comb_of(*later.tensor);
  if (!first || !second) return true;
  const std::uint64_t period = std::gcd(first->period, second->period);
  const std::uint64_t shift = (later.begin - earlier.begin) % period;
  return shift < first->width || shift + second->width > period;
}

Strings shared_names(const std::vector<const Tensor*>& tensors) {
  std::unordered_map<const Storage*, std::vector<Extent>> by_storage;
  for (const Tensor* tensor : tensors) {
    if (tensor->pieces().empty()) continue;
    const Piece& piece = tensor->pieces()[0];
    const std::uint64_t units = piece.box ? reach(piece.box->extent, piece.box->strides) : piece.count;
    by_storage[piece.storage.get()].push_back(
        {tensor, tensor->offset_of(piece), tensor->offset_of(piece) + units * unit_size(tensor->stored_dtype)});
  }
  constexpr std::size_t most_neighbours = 64;  // keeps a file of many aliases from taking quadratic time
  std::set<std::string> names;
  for (auto& [storage, extents] : by_storage) {
    std::ranges::stable_sort(extents, {}, &Extent::begin);
    for (std::size_t i = 0; i < extents.size(); ++i) {
      for (std::size_t j = i + 1;
           j < std::min(extents.size(), i + most_neighbours) && extents[j].begin < extents[i].end; ++j) {
        if (!overlap(extents[i], extents[j])) continue;
        names.emplace(extents[j].tensor->name);
        if (!names.emplace(extents[i].tensor->name).second && extents[j].end >= extents[i].end) break;
      }
    }
  }
  return {names.begin(), names.end()};
}

void check(const Context& context, const WeightSet& set, Findings& findings) {
  // After another rule's conversion the aliases are still there, and are dealt with here.
  if (set.format != Format::pickle) return;
  const Strings shared = shared_names(context.tensors(set).all());
  if (shared.empty()) return;
  Strings dropped = droppable_aliases(context, set, names_of(context.tensors(set).all()));
  std::erase_if(dropped, [&](const std::string& name) { return !std::ranges::binary_search(shared, name); });
  if (!set.is_pickle() && dropped.empty()) return;

  Finding& finding = findings.add(Severity::warning, set.name(), "{}: {} share memory with another tensor", set.name(),
                                  count_of(shared.size(), "name"));
  finding.tensors = shared;
  finding.details.push_back(shared.size() <= 3 ? listing(shared) : summarize_names(shared));
  finding.details.emplace_back(
      "safetensors cannot save them as they are, so tools that convert or merge this model fail.");
  finding.fix =
      dropped.empty()
          ? rewriting(context, set, "convert to safetensors, writing each name that stays in full",
                      {edit::Convert{set.id}})
          : rewriting(context, set,
                      fmt::format("convert to safetensors without {}, which the loader ties again", listing(dropped)),
                      {edit::Drop{set.id, dropped}});
}

}  // namespace

Rule rule() {
  return {
      .name = "shared-tensors",
      .stage = Stage::tensors,
      .summary = "Several names share the same bytes of one storage.",
      .explanation =
          "safetensors refuses to save such a state dict, which is why these checkpoints end up as pickles or are "
          "never written. Views of one buffer that do not overlap are not shared.",
      .cause =
          "The head is tied to the embedding, a merge repeats a layer, or a wrapper holds the model under a "
          "second name. Save with `save_pretrained` on the unwrapped model, with `tie_word_embeddings` set as the "
          "model really is. For repeated layers in mergekit, pass `--clone-tensors`.",
      .advice = "save with save_pretrained or safetensors.torch.save_model, which handle tied weights",
      .repair =
          "The weights are converted to safetensors. A name is dropped only where the loader is known to tie it "
          "again, and the embedding's name stays; every other name is written in full. `--keep-tied` stores all "
          "names.",
      .messages = {"Some tensors share memory", "The weights trying to be saved contained shared tensors",
                   "Removed shared tensor"},
      .check = on_primary_sets(check),
  };
}

}  // namespace ckpt_doctor::rules::shared_tensors
