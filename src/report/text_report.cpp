#include <fmt/format.h>

#include <set>

#include "base/wording.hpp"
#include "model/names.hpp"
#include "report/commands.hpp"
#include "report/finding_list.hpp"
#include "report/run_table.hpp"
#include "report/summary.hpp"

namespace ckpt_doctor {
namespace {

Parts parts_of(const std::vector<Save>& saves) {
  Parts parts;
  for (const Save& save : saves) parts.insert(parts.end(), save.parts.begin(), save.parts.end());
  return parts;
}

std::string left_behind_sentence(const Changes& changes) {
  Strings files;
  Strings names;
  for (const LeftBehind& left : changes.left_behind) {
    files.push_back(left.file == "." ? "the rank files" : left.file);
    names.insert(names.end(), left.names.begin(), left.names.end());
  }
  if (names.empty()) return "";
  return fmt::format("{} in {}: {}.", changes.needed_space ? "Would leave behind" : "Left behind",
                     listing(folded_files(files)),
                     fold_names(names).size() == names.size() ? listing(names) : summarize_names(names));
}

Strings change_sentences(const Changes& changes, bool is_copy) {
  const std::string written = listing(folded_files(changes.written), 6);
  const std::string removed = listing(folded_files(changes.removed), 6);
  Strings sentences;
  if (std::string left = left_behind_sentence(changes); !left.empty()) sentences.push_back(std::move(left));
  if (!changes.not_copied.empty())
    sentences.push_back(fmt::format("Not copied, since they are not known to be the model's own files: {}.",
                                    listing(changes.not_copied, 40)));
  if (changes.needed_space) {
    if (!written.empty()) sentences.push_back("Would write " + written + ".");
    if (!removed.empty())
      sentences.push_back(is_copy ? "Would leave out " + removed + "."
                                  : "Would move " + removed + " to the backup folder.");
    sentences.push_back(
        fmt::format("The repair needs {} of free space. Nothing was changed.", human_size(*changes.needed_space)));
  } else if (!changes.destination.empty()) {
    sentences.push_back(fmt::format("Wrote {} {}, and left the source as it was.",
                                    written.empty() ? "a copy to" : written + " into", changes.destination));
  } else {
    if (!written.empty()) sentences.push_back("Wrote " + written + ".");
    if (!removed.empty()) sentences.push_back("Moved " + removed + " to the backup folder.");
  }

  return sentences;
}

class TextReport {
 public:
  TextReport(const Report& report, const TextStyle& style)
      : report_(report), is_quiet_(style.verbosity == Verbosity::quiet), page_(style), saves_(saves_in(report)) {}

  std::string render() && {
    if (saves_.empty()) return "";
    if (page_.shows_all()) {
      for (const Save& save : saves_) {
        for (const CheckpointReport* part : save.parts) add_in_full(*part);
      }
      if (saves_.size() > 1) add_table();
    } else {
      add_in_short();
    }
    if (report_.upload && !is_quiet_) add_upload(*report_.upload);
    return std::move(page_).text();
  }

 private:
  void add_in_full(const CheckpointReport& checkpoint) {
    const std::vector<Save> alone{{.path = checkpoint.location.path, .parts = {&checkpoint}}};
    const NextStep next = Commands{report_.options, checkpoint}.next_step();
    const bool needs_heading = report_.checkpoints.size() > 1 && !checkpoint.findings.empty();
    if (needs_heading) page_.paragraph(0, {{checkpoint.location.path, "1;4"}});
    list_findings(page_, report_.options, alone, next.command, true);
    add_doings(checkpoint, "");
    add_verdict(checkpoint.location.path, verdict_sentence({&checkpoint}), checkpoint.own_verdict());
    for (const std::string& sentence : {checked_sentence(checkpoint.coverage), unchecked_sentence(alone, Reasons::all),
                                        skipped_sentence({&checkpoint}), version_sentence({&checkpoint}, false)}) {
      if (!sentence.empty()) page_.line(sentence, 2);
    }
    add_usable_sibling(checkpoint);
    if (!next.command.empty()) page_.command(0, {next.lead}, next.command);
    page_.end_block();
  }

  void add_in_short() {
    const NextStep next = is_quiet_ ? NextStep() : next_step();
    list_findings(page_, report_.options, saves_, next.command, !is_quiet_);
    if (is_quiet_) return;
    const Parts parts = parts_of(saves_);
    const std::string folder = common_folder(saves_);
    if (std::ranges::count_if(parts, [](const CheckpointReport* part) {
          return !part->changes.written.empty() || !part->changes.removed.empty();
        }) > 3) {
      add_many_doings(parts, folder);
    } else {
      for (const CheckpointReport* part : parts)
        add_doings(*part, part->location.path == folder ? "" : name_in(folder, part->location.path) + ": ");
    }
    if (saves_.size() > 1) {
      add_table();
    } else {
      const std::string nested = parts.size() > 1 ? " and " + count_of(parts.size() - 1, "subfolder") : "";
      add_verdict(saves_[0].path + (parts[0]->location.path == saves_[0].path ? nested : ""), verdict_sentence(parts),
                  gravest_of(parts).own_verdict());
      add_limits();
      add_usable_sibling(gravest_of(parts));
    }
    if (!next.command.empty()) page_.command(0, {next.lead}, next.command);
  }

  // A step of verl has an actor and a critic, and one command repairs both.
  [[nodiscard]] NextStep step_for(const Save& save, const CheckpointReport& part) const {
    const auto is_repairable = [](const CheckpointReport* one) { return one->own_verdict() == Verdict::repairable; };
    const bool is_in_place =
        part.advice.output.empty() && part.advice.local_folder.empty() && part.location.path == part.location.folder;
    if (!is_repairable(&part) || !is_in_place || !save.parts[0]->components.empty() ||
        std::ranges::count_if(save.parts, is_repairable) < 2)
      return Commands{report_.options, part}.next_step();
    return {"Run:", Commands{report_.options, {.location = {save.path, save.path}}}.fix() + " --recursive"};
  }

  // Of the newest among the gravest.
  [[nodiscard]] NextStep next_step() const {
    if (report_.upload && !report_.upload->leftovers.empty()) return {};  // its commands follow
    NextStep next;
    std::pair<Verdict, bool> gravest;
    for (const Save& save : saves_) {
      const CheckpointReport& worst = gravest_of(save.parts);
      const Verdict verdict = worst.own_verdict() == Verdict::repaired ? Verdict::healthy : worst.own_verdict();
      // A pipeline is repaired as a whole.
      const bool is_pipeline =
          verdict == Verdict::repairable && !save.parts[0]->components.empty() && save.parts[0]->verdict() == verdict;
      Parts candidates{is_pipeline ? save.parts[0] : &worst};
      candidates.insert(candidates.end(), save.parts.begin(), save.parts.end());
      for (const CheckpointReport* part : candidates) {
        NextStep step = step_for(save, *part);
        if (step.command.empty()) continue;
        if (const std::pair gravity(verdict, save.is_step); next.command.empty() || gravity >= gravest) {
          gravest = gravity;
          next = std::move(step);
        }
        break;
      }
    }
    const auto is_repairable = [](const Save& save) {
      return gravest_of(save.parts).own_verdict() == Verdict::repairable;
    };
    if (gravest.first == Verdict::repairable && std::ranges::count_if(saves_, is_repairable) > 1)
      next.lead = "To repair the last of them, run:";
    return next;
  }

  void add_table() {
    page_.end_block();
    add_run_table(page_, saves_);
    page_.end_block();
    const Parts parts = parts_of(saves_);
    std::string totals = totals_sentence(saves_);
    add_verdict(common_folder(saves_), totals.insert(totals.size() - 1, scope_clause(parts)),
                gravest_of(parts).own_verdict());
    if (!page_.shows_all()) add_limits();
    for (const std::string& sentence : run_sentences(saves_)) page_.line(sentence);
  }

  void add_verdict(const std::string& path, const std::string& sentence, Verdict verdict) {
    const char* colour = verdict == Verdict::healthy || verdict == Verdict::repaired ? "32" : "33";
    page_.paragraph(0, {{path.empty() ? "" : path + ":", "1"}, {(path.empty() ? "" : " ") + sentence, colour}});
  }

  [[nodiscard]] std::string skipped_sentence(const Parts& parts) const {
    Strings sentences;
    if (!report_.options.select.value_or(Strings()).empty()) sentences.emplace_back("all rules but those of --select.");
    if (const Strings ignored = report_.options.ignore.value_or(Strings()); !ignored.empty())
      sentences.push_back(listing(ignored) + ".");
    for (const CheckpointReport* part : parts) {
      for (const std::string& sentence : part->skipped) {
        if (!contains(sentences, sentence)) sentences.push_back(sentence);
      }
    }
    return sentences.empty() ? "" : "Skipped: " + join(sentences, " ");
  }

  // The trouble with another version of transformers, or else the first note if there is room.
  [[nodiscard]] std::string notes_sentence(const Parts& parts) const {
    Strings notes;
    std::set<std::string_view> known;
    for (const CheckpointReport* part : parts) {
      for (const ReportedFinding& finding : part->findings) {
        if (finding.severity == Severity::note && known.insert(finding.message).second)
          notes.push_back(fmt::format("note[{}]: {}", finding.rule, finding.message));
      }
    }
    std::string version =
        gravest_of(parts).own_verdict() == Verdict::damaged ? "" : version_sentence(parts, saves_.size() > 1);
    if (notes.empty()) return version;
    const std::string count = fmt::format("-v shows {}.", count_of(notes.size(), "note"));
    const std::string first =
        fmt::format("{}.{}", notes[0], notes.size() > 1 ? fmt::format(" -v shows {} more.", notes.size() - 1) : "");
    return !version.empty() ? version + " " + count : page_.fits(2, first) && tally_of(parts).empty() ? first : count;
  }

  // At most two lines on what the verdict does not cover; one if there were remarks.
  void add_limits() {
    const Parts parts = parts_of(saves_);
    std::string unchecked = unchecked_sentence(saves_, Reasons::short_for_flags);
    if (!page_.fits(2, unchecked)) unchecked = unchecked_sentence(saves_, Reasons::none);
    Strings lines{std::string(trim(unchecked + " " + skipped_sentence(parts))), notes_sentence(parts)};
    std::erase(lines, "");
    if (!told_remarks_.empty() && tally_of(parts).empty() && lines.size() > 1) lines = {join(lines, " ")};
    for (const std::string& line : lines) page_.line(line, 2);
  }

  void add_doings(const CheckpointReport& checkpoint, const std::string& lead) {
    for (const std::string& remark : checkpoint.remarks) {
      if (told_remarks_.insert(remark).second || page_.shows_all()) page_.line(lead + remark);
    }
    for (const std::string& sentence : change_sentences(checkpoint.changes, !report_.options.output.empty()))
      page_.line(lead + sentence);
    if (!checkpoint.changes.originals.empty()) {
      page_.line("The originals are in " + checkpoint.changes.originals + ".");
      page_.command(2, {"Restore them:"}, "ckpt-doctor undo " + shell_path(checkpoint.location.folder));
      page_.command(2, {"Delete them:"}, "ckpt-doctor clean " + shell_path(checkpoint.location.folder));
    }
    if (const std::string command = Commands{report_.options, checkpoint}.check_upload();
        !command.empty() && (saves_.size() == 1 || page_.shows_all())) {
      page_.line("If the old files are on the Hub, an upload leaves them there. To see which must go:");
      page_.command(2, {}, command);
    }
  }

  void add_many_doings(const Parts& parts, const std::string& folder) {
    std::vector<std::pair<std::string, Strings>> doings;
    for (const CheckpointReport* part : parts) {
      Strings sentences = part->remarks;
      std::ranges::move(change_sentences(part->changes, !report_.options.output.empty()),
                        std::back_inserter(sentences));
      const std::string text = join(sentences, " ");
      auto known = std::ranges::find(doings, text, [](const auto& doing) { return doing.first; });
      if (known == doings.end()) known = doings.emplace(known, text, Strings());
      known->second.push_back(name_in(folder, part->location.path));
    }
    for (const auto& [text, names] : doings) {
      if (!text.empty()) page_.line(fmt::format("{}: {}", listing(names, 3), text));
    }
    if (std::ranges::any_of(parts, [](const CheckpointReport* part) { return !part->changes.originals.empty(); }))
      page_.line(
          "Each keeps its originals. `ckpt-doctor undo PATH` restores them, and `ckpt-doctor clean PATH` deletes "
          "them.");
  }

  void add_usable_sibling(const CheckpointReport& checkpoint) {
    if (!checkpoint.advice.usable_sibling.empty())
      page_.line("The newest good checkpoint is " + checkpoint.advice.usable_sibling + ".");
  }

  void add_upload(const Upload& upload) {
    if (upload.leftovers.empty()) return;
    page_.line(fmt::format(
        "A plain upload would leave {} in {}, to hide or contradict your files. To delete {} as you upload:",
        listing(folded_files(upload.leftovers), 12), upload.repository, upload.leftovers.size() > 1 ? "them" : "it"));
    for (const std::string& command : upload.commands)
      page_.command(2, {}, command + (&command == &upload.commands.back() ? "" : " &&"));
  }

  const Report& report_;
  bool is_quiet_;
  Page page_;
  std::vector<Save> saves_;
  std::set<std::string> told_remarks_;
};

}  // namespace

std::string text_report(const Report& report, const TextStyle& style) { return TextReport(report, style).render(); }

}  // namespace ckpt_doctor
