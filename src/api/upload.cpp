#include "api/upload.hpp"

#include <map>
#include <set>

#include "api/run.hpp"
#include "base/error.hpp"
#include "base/limits.hpp"
#include "base/path.hpp"
#include "base/wording.hpp"
#include "model/file_names.hpp"
#include "report/commands.hpp"
#include "source/hub_source.hpp"
#include "source/local_disk.hpp"
#include "source/overlay.hpp"

namespace ckpt_doctor {
namespace {

using Names = std::set<std::string>;  // of files, relative to the uploaded folder
using FindingKey = std::tuple<std::string, std::string, std::string, Severity>;

// hf follows links to files, and none to folders.
void list_uploaded(const std::string& root, const std::string& below, Names& names) {
  if (static_cast<std::uint64_t>(std::ranges::count(below, '/')) > limits::folder_depth.most)
    fail("{} {}", root, limits::folder_depth.complaint());
  for (const std::string& entry : list_folder(join_path(root, below))) {
    const std::string name = join_path(below, entry);
    if (entry == ".git" || (entry == "huggingface" && base_name(below) == ".cache")) continue;
    if (link_status_of(join_path(root, name)).type == FileType::folder) {
      list_uploaded(root, name, names);
    } else if (status_of(join_path(root, name)).type == FileType::regular) {
      names.insert(name);
    }
  }
}

// What a file is to its folder. A remote file can only be a leftover where the upload brings one of its kind.
std::optional<std::pair<std::string, std::string>> kind_of_file(const std::string& path) {
  const std::string name(base_name(path));
  std::string kind;
  if (is_gguf_name(name)) {
    const auto split = parse_split_name(name);
    kind = "GGUF " + (split ? split->stem : name.substr(0, name.rfind('.')));
  } else if (parse_weight_name(name) || name.ends_with(".safetensors") || name == config_name(Library::peft)) {
    kind = "weights";
  } else if (const auto part = part_of(name)) {
    // A template may lie in the tokenizer's config, or beside it.
    kind = std::to_string(static_cast<int>(part->part == Part::chat_template ? Part::tokenizer : part->part));
  }
  return kind.empty() ? std::nullopt : std::optional(std::pair(parent_of(path), kind));
}

FindingKey key_of(const CheckpointReport& checkpoint, const ReportedFinding& finding) {
  return {checkpoint.location.path, finding.rule, finding.file, finding.severity};
}

std::set<FindingKey> faults_in(const Report& report, Severity least = Severity::warning) {
  std::set<FindingKey> keys;
  for (const CheckpointReport& checkpoint : report.checkpoints) {
    for (const ReportedFinding& finding : checkpoint.findings) {
      if (finding.severity >= least) keys.insert(key_of(checkpoint, finding));
    }
  }
  return keys;
}

class UploadCheck {
 public:
  UploadCheck(std::string folder, HubAddress address, const Options& options, Bases& bases)
      : folder_(std::move(folder)),
        address_(std::move(address)),
        options_(options),
        bases_(bases),
        hub_(address_, HubSource::Use::uploading) {
    if (hub_.status(address_.text()).type == FileType::regular) fail("{} is a file, and no folder", address_.text());
    list_uploaded(folder_, "", uploaded_);
  }

  Report run() {
    Report report = judge_without({});
    Upload upload{address_.text(), hub_.commit()};
    const Names leftovers = find_leftovers(report);
    upload.leftovers.assign(leftovers.begin(), leftovers.end());
    upload.commands = upload_commands(address_.id, folder_, address_.path, upload.leftovers,
                                      address_.revision.empty() ? "" : " --revision=" + shell_quote(address_.revision));
    report.upload = std::move(upload);
    return report;
  }

 private:
  Report judge_without(const Names& deleted) {
    std::set<std::string> leaving;
    for (const std::string& name : deleted) leaving.insert(join_path(address_.text(), name));
    std::map<std::string, std::string> arriving;
    for (const std::string& name : uploaded_) arriving[join_path(address_.text(), name)] = join_path(folder_, name);
    const Overlay repository(hub_, std::move(leaving), local_disk(), std::move(arriving));
    const std::string remark =
        hub_.commit().empty()
            ? fmt::format("{} does not exist yet, or is private and hidden from you, so only {} was judged.",
                          address_.id, folder_)
            : fmt::format("This is {} laid over commit {}.", folder_, hub_.commit());
    return run_over({{address_.text(), &repository, nullptr, address_, folder_, remark}}, RunKind::check, options_,
                    bases_);
  }

  // By the glob that would delete them.
  [[nodiscard]] std::map<std::string, Names> possible_leftovers() const {
    std::set<std::pair<std::string, std::string>> kinds;
    for (const std::string& name : uploaded_) {
      if (auto kind = kind_of_file(name)) kinds.insert(std::move(*kind));
    }
    std::map<std::string, Names> groups;
    for (const auto& [path, entry] : hub_.listing().files) {
      const auto name = address_.path.empty() ? path : relative_path(address_.path, path);
      const auto kind = name && !uploaded_.contains(*name) ? kind_of_file(*name) : std::nullopt;
      if (kind && kinds.contains(*kind)) groups[folded_files({*name})[0]].insert(*name);
    }
    return groups;
  }

  // The fewest files whose deletion removes every fault that deleting can, and brings no error.
  Names find_leftovers(Report& report) {
    const std::set<FindingKey> present = faults_in(report);
    const std::map<std::string, Names> groups = present.empty() ? std::map<std::string, Names>() : possible_leftovers();
    Names deleted;
    for (const auto& [glob, names] : groups) deleted.insert(names.begin(), names.end());
    if (deleted.empty()) return {};
    Report best = judge_without(deleted);
    for (const auto& [glob, names] : groups) {
      Names fewer = deleted;
      for (const std::string& name : names) fewer.erase(name);
      Report other = judge_without(fewer);
      // The upload may rely on a file that is there, such as a shard that has not changed.
      const bool is_needed = faults_in(other, Severity::error).size() < faults_in(best, Severity::error).size();
      if (!is_needed && !std::ranges::includes(faults_in(best), faults_in(other))) continue;
      deleted = std::move(fewer);
      best = std::move(other);
    }
    // A fault of the new files may be hidden until the leftovers are gone, but lost weights must not follow from that.
    const auto is_damaged = [](const Report& one) {
      return std::ranges::count(one.checkpoints, Verdict::damaged, &CheckpointReport::verdict);
    };
    const std::set<FindingKey> lasting = faults_in(best);
    if (std::ranges::includes(lasting, present) || is_damaged(best) > is_damaged(report)) return {};
    blame_leftovers(report, lasting);
    return deleted;
  }

  // No repair of the local folder would cure these.
  static void blame_leftovers(Report& report, const std::set<FindingKey>& lasting) {
    for (CheckpointReport& checkpoint : report.checkpoints) {
      for (ReportedFinding& finding : checkpoint.findings) {
        if (finding.severity == Severity::note || lasting.contains(key_of(checkpoint, finding))) continue;
        finding.fix.reset();
        finding.choices.clear();
        finding.is_curable = true;
        finding.help = "this comes from files that an upload would leave in the repository; delete them as you upload";
      }
    }
  }

  std::string folder_;
  HubAddress address_;
  const Options& options_;
  Bases& bases_;
  HubSource hub_;
  Names uploaded_;
};

}  // namespace

Report check_upload(const std::string& folder, const Options& options, Bases& bases) {
  const std::string path = place_of(local_disk(), folder).path;
  if (status_of(path).type != FileType::folder) fail("{}: --upload-to goes with a folder", path);
  if (!is_address(options.upload_to)) fail("--upload-to takes an address such as hf://OWNER/NAME");
  return UploadCheck(path, parse_hub_address(options.upload_to), options, bases).run();
}

}  // namespace ckpt_doctor
