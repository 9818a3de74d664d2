#include "api/cache_blobs.hpp"

#include "analysis/loaders/name_tables.hpp"
#include "base/checksum.hpp"
#include "base/path.hpp"
#include "model/weight_file.hpp"
#include "rules/registry.hpp"
#include "source/hub/cache.hpp"
#include "source/local_disk.hpp"

namespace ckpt_doctor {
namespace {

CheckpointReport* nearest_report(const std::string& path, std::span<CheckpointReport> reports) {
  // Parents come first.
  for (auto report = reports.rbegin(); report != reports.rend(); ++report) {
    if (report->location.path == "." || relative_path(report->location.path, path)) return &*report;
  }
  return nullptr;
}

}  // namespace

void CacheBlobs::before_rules(Checkpoint& checkpoint) {
  awaited_.clear();
  const auto take = [&](const WeightFile& file) {
    const auto digest = file.file ? cache_digest_of(file.file->path()) : std::nullopt;
    if (!digest) return;
    left_to_rules_.insert(path_below(checkpoint.folder->path, file.name));
    if (sound_.contains(digest->hash)) checkpoint.folder.edit().digests.erase(file.name);
    if (file.defects.empty()) awaited_[file.name] = digest->hash;
  };
  for (const WeightSet* set : checkpoint.all_sets()) std::ranges::for_each(set->files, take);
  std::ranges::for_each(checkpoint.folder->other_pickles, take);
}

void CacheBlobs::after_rules(const CheckpointReport& report) {
  if (!contains(report.coverage.checked, Aspect::values)) return;
  for (const ReportedFinding& finding : report.findings) awaited_.erase(finding.file);
  for (const auto& [name, hash] : awaited_) sound_.insert(hash);
}

void CacheBlobs::verify_others(const std::string& path, const Settings& settings, std::span<CheckpointReport> reports) {
  if (link_status_of(path).type == FileType::folder) {
    Strings names;
    defect_while([&] { names = list_folder(path); });  // the scan has reported a failure
    for (const std::string& name : names) {
      if (!contains(name_tables().skipped_folders, name)) verify_others(path_below(path, name), settings, reports);
    }
    return;
  }
  const auto digest = cache_digest_of(path);
  CheckpointReport* report = digest ? nearest_report(path, reports) : nullptr;
  if (report == nullptr || !settings.reports(rule_for(Concern::wrong_digest)) || left_to_rules_.contains(path) ||
      sound_.contains(digest->hash))
    return;
  std::string found;
  const auto defect = defect_while([&] { found = hash_like(digest->hash, *local_disk().open(path)); });
  if (found == digest->hash) {
    sound_.insert(found);
    return;
  }
  const std::string name = relative_path(report->location.folder, path).value_or(path);
  if (defect && std::ranges::count(report->findings, name, &Problem::file) > 0) return;
  ReportedFinding& finding = *report->findings.emplace(report->findings.begin());
  finding.rule = rule_for(Concern::wrong_digest);
  finding.file = name;
  finding.message = defect ? fmt::format("{} {}, so its blob is not verified", name, defect->message)
                           : fmt::format("{} does not have the {} of {}", name, name_of_hash(found), digest->origin);
  if (!defect) finding.details = {"recorded: " + digest->hash, "found:    " + found};
  finding.help = "download it again, with hf download --force-download";
}

}  // namespace ckpt_doctor
