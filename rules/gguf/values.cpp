#include "analysis/loaders/name_tables.hpp"
#include "base/executor.hpp"
#include "rules/gguf/checks.hpp"
#include "rules/gguf/model.hpp"
#include "values/block_scales.hpp"
#include "values/blocks.hpp"
#include "values/sample.hpp"
#include "values/spread.hpp"

namespace ckpt_doctor::rules::gguf {
namespace {

struct Scanned {
  const Tensor* tensor;
  const GgufType* type;
};

std::vector<Scanned> tensors_to_scan(const WeightFile& file, const Findings& findings) {
  std::vector<Scanned> scanned;
  if (!file.gguf || !file.is_intact() || file.gguf->text("general.type") == "imatrix") return scanned;
  for (std::size_t i = 0; i < file.tensors.size(); ++i) {
    const Tensor& tensor = file.tensors[i];
    if (!tensor.pieces().empty() && !name_tables().may_hold_infinity.match(tensor.name) &&
        !findings.ignores(tensor.name))
      scanned.push_back({&tensor, file.gguf->tensors[i].type});
  }
  return scanned;
}

void report_counts(const WeightFile& file, const std::vector<Scanned>& scanned, const std::vector<Slice>& slices,
                   std::string_view extent, Findings& findings) {
  std::vector<std::uint64_t> counts(slices.size());
  for_each_slice(slices, "reading " + file.name, [&](std::size_t place) {
    const auto& [tensor, type] = scanned[slices[place].item];
    counts[place] = count_non_finite(*tensor, *type, slices[place].begin, slices[place].end);
  });
  Strings names;
  std::uint64_t total = 0;
  for (std::size_t place = 0; place < slices.size(); ++place) {
    const std::string_view name = scanned[slices[place].item].tensor->name;
    total += counts[place];
    if (counts[place] > 0 && (names.empty() || names.back() != name)) names.emplace_back(name);
  }
  if (names.empty()) return;
  Finding& finding =
      findings.add(Severity::error, file.name, "{} holds NaN or infinity in {} of the values and block scales{}, in {}",
                   file.name, with_commas(total), extent, count_of(names.size(), "tensor"));
  finding.details = {summarize_names(names), "llama.cpp loads it without a word, unless it is given --check-tensors."};
  finding.tensors = std::move(names);
  finding.help = "download it again, or check the source model with --deep and convert it to bf16";
}

void scan_all(const Context& /*context*/, const WeightSet& set, Findings& findings) {
  for (const WeightFile& file : set.files) {
    if (!file.is_intact()) findings.unchecked(Aspect::values, "some weight files could not be read whole");
    const std::vector<Scanned> scanned = tensors_to_scan(file, findings);
    std::vector<std::uint64_t> sizes;
    for (const Scanned& one : scanned) sizes.push_back(one.tensor->byte_size());
    report_counts(file, scanned, cut_into_slices(sizes), "", findings);
  }
}

void scan_samples(const Context& /*context*/, const WeightSet& set, Findings& findings) {
  constexpr std::size_t usual_tensors = 48;  // unless the layers and kinds need more
  constexpr std::size_t most_tensors = 256;
  for (const WeightFile& file : set.files) {
    const std::vector<Scanned> scanned = tensors_to_scan(file, findings);
    std::vector<const Tensor*> tensors;
    for (const Scanned& one : scanned) tensors.push_back(one.tensor);
    std::vector<Slice> slices;
    for (const SampleChoice& choice : spread_over_model(tensors, most_tensors, [](const Tensor&) { return false; })) {
      if (choice.need != Need::essential && slices.size() >= usual_tensors) break;
      const auto item = static_cast<std::size_t>(std::ranges::find(tensors, choice.tensor) - tensors.begin());
      slices.push_back({item, 0, std::min(sampled_bytes, choice.tensor->byte_size())});
    }
    std::ranges::sort(slices, {}, &Slice::item);
    std::vector<ByteRange> ranges;
    for (const Slice& slice : slices) {
      const Piece& piece = tensors[slice.item]->pieces()[0];
      ranges.push_back({piece.storage->offset + tensors[slice.item]->offset_of(piece), slice.end});
    }
    if (!ranges.empty()) file.file->prefetch(ranges);
    report_counts(file, scanned, slices, " that were sampled", findings);
  }
}

}  // namespace

Check non_finite_values() { return on_sets(scan_all); }
Check non_finite_samples() { return on_sets(scan_samples); }

}  // namespace ckpt_doctor::rules::gguf
