#include <set>

#include "analysis/context/affected_loaders.hpp"
#include "analysis/context/comparisons.hpp"
#include "analysis/loaders/name_tables.hpp"
#include "base/checksum.hpp"
#include "base/path.hpp"
#include "engine/rule.hpp"
#include "formats/torch/torch_file.hpp"
#include "values/crc_check.hpp"

namespace ckpt_doctor::rules::checksum_mismatch {
namespace {

// `sha256` is empty unless the survey of the values has worked it out.
void check_digest(const Context& context, const WeightFile& file, const std::string& sha256, Severity severity,
                  Findings& findings) {
  const auto known = context.checkpoint.folder->digests.find(file.name);
  if (known == context.checkpoint.folder->digests.end() || !file.file) return;
  const KnownDigest& digest = known->second;
  const std::string found = sha256.empty() ? hash_like(digest.hash, *file.file) : sha256;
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
  check_digest(context, file, survey.sha256, severity_of_damage(context, set), findings);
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

// A rank's file holds weights too, which were verified with their set.
void check_training_state(const Context& context, Findings& findings) {
  std::set<std::pair<std::string_view, std::uint64_t>> verified;
  for (const auto& [file, survey] : surveys_of(context)) {
    for (const StoragePtr& storage : storages_with_crc(pointers_to(file->tensors)))
      verified.emplace(storage->file->path(), storage->offset);
  }
  const auto is_unverified = [&](const StoragePtr& entry) {
    return !verified.contains({entry->file->path(), entry->offset});
  };
  for (const WeightFile& file : context.checkpoint.folder->other_pickles) {
    if (file.container != Container::torch_zip || !file.defects.empty() ||
        !name_tables().is_training_state(base_name(file.name)))
      continue;
    bool is_whole = false;
    const auto defect = defect_while(
        [&] { is_whole = failing_crc(filtered(TorchFile(file.file).entries_with_crc(), is_unverified)).empty(); });
    if (is_whole) continue;
    Finding& finding = findings.add(Severity::warning, file.name, "{} {}", file.name,
                                    defect ? defect->message : "no longer has the CRC it was saved with");
    finding.details = {"A resumed run would go on from other values. Loading the model does not need them."};
    finding.help = "copy it again, or resume from an earlier checkpoint";
    finding.resuming = Resuming::fails;
  }
}

void check(const Context& context, Findings& findings) {
  on_values(check_weights)(context, findings);
  check_training_state(context, findings);
  for (const WeightFile& file : context.checkpoint.folder->other_pickles) {
    if (file.defects.empty()) check_digest(context, file, "", Severity::warning, findings);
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
