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
#include "scan/scan.hpp"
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

// Whether an uploaded file starts a whole new set of weights or a whole new tokenizer, of which a remote file in the
// same folder would be an older version. Nothing else is ever proposed for deletion.
bool supersedes(std::string_view uploaded, std::string_view remote) {
  if (is_gguf_name(uploaded) || is_gguf_name(remote)) {
    const auto stem_of = [](std::string_view name) {
      const auto split = parse_split_name(name);
      return split ? split->stem + ".gguf" : std::string(name);
    };
    return stem_of(uploaded) == stem_of(remote);
  }
  const auto part = part_of(remote);
  if (part && (part->part == Part::tokenizer || part->part == Part::chat_template))
    return is_one_of(uploaded, {tokenizer_name, "tokenizer.model", "vocab.json", "vocab.txt"});
  const auto fresh = parse_weight_name(uploaded);
  if (!fresh || fresh->shard_count > 0) return false;
  const auto old = parse_weight_name(remote);
  if (old && old->library == fresh->library) return old->variant == fresh->variant;
  // Some loaders would take these in place of a full model, or along with it.
  const bool is_rival = old ? old->library == Library::peft || old->library == Library::mistral
                            : remote == config_name(Library::peft) || (part && part->part == Part::quantization);
  return is_rival && fresh->library == Library::transformers && fresh->variant.empty();
}

bool is_variant_of(std::string_view uploaded, std::string_view remote) {
  const auto fresh = parse_weight_name(uploaded);
  const auto old = parse_weight_name(remote);
  return fresh && old && fresh->library == old->library && fresh->variant.empty() && !old->variant.empty();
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
    if (const Strings variants = remote_files(is_variant_of); !variants.empty() && !report.checkpoints.empty()) {
      report.checkpoints[0].remarks.push_back(
          fmt::format("The upload does not replace {}, so whoever asks for that variant gets the old weights.",
                      listing(folded_files(variants))));
    }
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

  // The remote files that the upload leaves, and that stand in this relation to an uploaded file of their folder.
  [[nodiscard]] Strings remote_files(bool (*relation)(std::string_view uploaded, std::string_view remote)) const {
    std::map<std::string, Strings> by_folder;
    for (const std::string& name : uploaded_) {
      if (suggests_checkpoint(base_name(name)) || part_of(base_name(name)))
        by_folder[parent_of(name)].emplace_back(base_name(name));
    }
    Strings found;
    for (const auto& entry : hub_.listing().files) {
      const std::string name =
          address_.path.empty() ? entry.first : relative_path(address_.path, entry.first).value_or("");
      const auto is_related = [&](const std::string& uploaded) { return relation(uploaded, base_name(name)); };
      if (!name.empty() && !uploaded_.contains(name) && std::ranges::any_of(by_folder[parent_of(name)], is_related))
        found.push_back(name);
    }
    return found;
  }

  // The fewest files whose deletion removes every fault that deleting can.
  Names find_leftovers(Report& report) {
    const std::set<FindingKey> present = faults_in(report);
    std::map<std::string, Names> groups;  // by the glob that would delete them
    Names deleted;
    for (const std::string& name : present.empty() ? Strings() : remote_files(supersedes)) {
      groups[folded_files({name})[0]].insert(name);
      deleted.insert(name);
    }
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
    // Old files are not given up for new ones that have an error.
    for (const CheckpointReport& checkpoint : best.checkpoints) {
      const auto is_in_it = [&](const std::string& name) {
        return parent_of(join_path(address_.text(), name)) == checkpoint.location.folder;
      };
      if (std::ranges::count(checkpoint.findings, Severity::error, &Problem::severity) == 0 ||
          std::ranges::none_of(deleted, is_in_it))
        continue;
      report.checkpoints.at(0).remarks.push_back(
          fmt::format("No deletion is proposed, because {} would have errors without its old files too.",
                      checkpoint.location.path));
      return {};
    }
    const std::set<FindingKey> lasting = faults_in(best);
    if (std::ranges::includes(lasting, present)) return {};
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
