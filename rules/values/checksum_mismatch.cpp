#include <set>

#include "analysis/context/affected_loaders.hpp"
#include "analysis/context/cache.hpp"
#include "analysis/context/comparisons.hpp"
#include "base/checksum.hpp"
#include "base/path.hpp"
#include "engine/rule.hpp"
#include "formats/torch/torch_file.hpp"
#include "rules/distributed/consolidation.hpp"
#include "values/crc_check.hpp"

namespace ckpt_doctor::rules::checksum_mismatch {
namespace {

void check_digest(const Context& context, const WeightFile& file, Severity severity, Findings& findings) {
  const auto known = context.checkpoint.folder->digests.find(file.name);
  if (known == context.checkpoint.folder->digests.end() || !file.file) return;
  const KnownDigest& digest = known->second;
  std::string& found = context.cache().values.hashes[file.file];
  if (found.empty()) found = hash_like(digest.hash, *file.file);
  if (found == digest.hash) return;
  Finding& finding = findings.add(digest.may_be_outdated ? Severity::warning : severity, file.name,
                                  "{} does not have the {} of {}", file.name, name_of_hash(found), digest.origin);
  finding.details = {"recorded: " + digest.hash, "found:    " + found};
  finding.help = digest.may_be_outdated
                     ? "that is expected if you saved or repaired it since git add; otherwise fetch it again"
                     : "download it again";
}

void check_weights(const Context& context, const WeightSet& set, const WeightFile& file, const FileSurvey& survey,
                   Findings& findings) {
  check_digest(context, file, severity_of_damage(context, set), findings);
  const std::vector<StoragePtr>& failing = survey.failing_crc;
  if (failing.empty()) return;
  Finding& finding =
      findings.add(severity_of_damage(context, set), file.name, "{} no longer has the CRC it was saved with",
                   failing[0]->file == file.file ? file.name : failing[0]->file->path());
  for (const Tensor& tensor : file.tensors) {
    if (std::ranges::any_of(tensor.pieces(), [&](const Piece& piece) { return contains(failing, piece.storage); }))
      finding.tensors.emplace_back(tensor.name);
  }
  if (!finding.tensors.empty())
    finding.details.push_back("Some value has changed in " + summarize_names(finding.tensors));
  finding.help = "copy or download it again; converting it would erase the evidence";
}

// Throws FormatError where torch could not read the file.
std::vector<StoragePtr> entries_of(const WeightFile& file) {
  std::vector<StoragePtr> entries;
  std::vector<ByteRange> archives = file.pickle.value().archives;
  if (file.container == Container::torch_zip) archives = {{0, file.file->size()}};
  const auto ahead = std::make_shared<zip::ReadAhead>();
  for (const auto& [offset, size] : archives) {
    const zip::Range range{file.file, offset, size, ahead};
    if (range.peek(0, 4) != zip::entry_signature) continue;  // compressed, or a part of a safetensors file
    const TorchFile torch(range);
    if (const auto defect = torch.defect() ? torch.defect() : torch.directory_defect())
      malformed("{}", defect->message);
    torch.require_storages();
    std::ranges::move(torch.entries_with_crc(), std::back_inserter(entries));
  }
  return entries;
}

void check_training_state(const Context& context, Findings& findings) {
  const Folder& folder = *context.checkpoint.folder;
  if (folder.training.names.empty()) return;
  // A rank's file holds weights too. Those are verified with their set, unless the folder has others.
  std::set<std::pair<const File*, std::uint64_t>> verified;
  for (const auto& [file, survey] : surveys_of(context)) {
    for (const StoragePtr& storage : storages_with_crc(pointers_to(file->tensors)))
      verified.emplace(storage->file.get(), storage->offset);
  }
  std::map<const File*, std::vector<StoragePtr>> spare_weights;
  if (const WeightSet* ranks = distributed_set(context.checkpoint)) {
    for (const StoragePtr& storage : storages_with_crc(ranks->tensors()))
      spare_weights[storage->file.get()].push_back(storage);
  }
  for (const WeightFile& file : folder.other_pickles) {
    // Nothing reads training_args.bin when a run resumes.
    if (!file.pickle || !file.defects.empty() || !contains(folder.training.names, top_of(file.name)) ||
        file.name == "training_args.bin")
      continue;
    const auto defect = defect_while([&] {
      std::vector<StoragePtr> entries = entries_of(file);
      if (entries.empty()) entries = spare_weights[file.file.get()];
      std::erase_if(entries, [&](const StoragePtr& one) { return verified.contains({one->file.get(), one->offset}); });
      if (!failing_crc(entries, context.cache().values).empty()) malformed("no longer has the CRC it was saved with");
    });
    if (!defect) continue;
    Finding& finding = findings.add(Severity::warning, file.name, "{} {}", file.name, defect->message);
    finding.details = {"A resumed run would raise, or silently go on from other values."};
    finding.help = "copy it again, or resume from an earlier checkpoint";
    finding.resuming = Resuming::fails;
  }
}

void check(const Context& context, Findings& findings) {
  on_values(check_weights)(context, findings);
  check_training_state(context, findings);
  for (const WeightFile& file : context.checkpoint.folder->other_pickles) {
    if (file.defects.empty()) check_digest(context, file, Severity::warning, findings);
  }
}

}  // namespace

Rule rule() {
  return {
      .name = "checksum-mismatch",
      .stage = Stage::values,
      .concern = Concern::wrong_digest,
      .summary = "A file no longer has the checksum that was recorded for it.",
      .explanation =
          "torch does not verify an archive's CRCs, so a flipped bit loads unnoticed. In a Hugging Face cache, each "
          "file's hash is compared with its blob's name. In a work tree, the SHA-256 of weights is compared with the "
          "Git LFS pointer; a file written since git last saw it is only a warning. This runs under `--deep`, and the "
          "CRCs are also verified before any conversion. Damage to the optimizer's file or other training state is a "
          "warning.",
      .cause = "A failing disk, faulty memory, or a damaged transfer. Copy or download the file again.",
      .advice = "download or copy the file again",
      .messages = {"Bad CRC-32", "Consistency check failed"},
      .check = check,
      .reports = ThrownFault{DataFault::Kind::wrong_checksum, "copy or download the file again"},
  };
}

}  // namespace ckpt_doctor::rules::checksum_mismatch
