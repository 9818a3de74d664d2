#include "report/finding_list.hpp"

#include <fmt/format.h>

#include <array>
#include <map>
#include <set>

#include "base/path.hpp"
#include "base/wording.hpp"
#include "engine/rule.hpp"
#include "report/commands.hpp"
#include "rules/registry.hpp"

namespace ckpt_doctor {
namespace {

constexpr std::size_t most_details = 6;
constexpr std::size_t most_of_a_rule = 5;

// A cause with its consequences, and the checkpoints that have it. The first one's is shown.
struct Block {
  const CheckpointReport* checkpoint;
  const ReportedFinding* cause;
  std::vector<const ReportedFinding*> consequences{};
  std::vector<std::size_t> saves{};
  bool varies = false;
};

bool is_consequence_of(const ReportedFinding& finding, const ReportedFinding& cause) {
  if (finding.rule == cause.rule || finding.severity > cause.severity || !cause.cured_with.empty()) return false;
  if (!finding.cured_with.empty()) return finding.cured_with == cause.rule && cause.fix;
  // What else is wrong with a file of lost weights hardly matters.
  return finding.file == cause.file && cause.blocks_repair && !cause.fix && !finding.fix && finding.choices.empty() &&
         finding.help.empty() && finding.tensors.empty() && !finding.file.ends_with(".json");
}

std::vector<Block> blocks_of(const CheckpointReport& checkpoint, bool shows_all, bool lists_fixed) {
  std::vector<Block> blocks;
  std::vector<const ReportedFinding*> cured;
  const auto place = [&](const ReportedFinding& finding) {
    const auto cause =
        std::ranges::find_if(blocks, [&](const Block& block) { return is_consequence_of(finding, *block.cause); });
    if (shows_all || cause == blocks.end())
      blocks.push_back({&checkpoint, &finding});
    else
      cause->consequences.push_back(&finding);
  };
  for (const ReportedFinding& finding : checkpoint.findings) {
    if ((finding.severity == Severity::note && !shows_all) || (finding.is_fixed() && !lists_fixed)) continue;
    if (shows_all || finding.cured_with.empty())
      place(finding);
    else
      cured.push_back(&finding);
  }
  for (const ReportedFinding* finding : cured) place(*finding);
  std::ranges::stable_sort(blocks, {}, &Block::cause);
  return blocks;
}

// The steps of a run have the same fault with other counts.
std::string kind_of(const Block& block, const Save& save) {
  std::string message = block.cause->message;
  std::erase_if(message, [](char letter) { return (letter >= '0' && letter <= '9') || letter == ','; });
  return fmt::format("{} {} {} {} {}", block.cause->rule, name_of(block.cause->severity),
                     block.cause->fix ? static_cast<int>(block.cause->fix->state) : -1,
                     name_in(save.path, block.checkpoint->location.path), message);
}

class FindingPrinter {
 public:
  FindingPrinter(Page& page, const Options& options, const std::vector<Save>& saves, const std::string& next_command)
      : page_(page), options_(options), saves_(saves), next_command_(next_command), folder_(common_folder(saves)) {}

  void print(const std::vector<Block>& blocks) {
    std::map<std::string, std::vector<const Block*>> by_rule;
    for (const Block& block : blocks) by_rule[block.cause->rule].push_back(&block);
    std::map<std::string, std::size_t> counts;
    for (const Block& block : blocks) {
      const std::size_t count = ++counts[block.cause->rule];
      const auto& all = by_rule[block.cause->rule];
      if (count <= most_of_a_rule || all.size() == most_of_a_rule + 1 || page_.shows_all()) {
        print(block);
      } else if (count == most_of_a_rule + 1) {
        page_.paragraph(
            0, {heading_of(*block.cause), {fmt::format(": {} more; -v shows them", all.size() - most_of_a_rule)}});
        page_.end_block();
      }
    }
  }

 private:
  static Page::Span heading_of(const ReportedFinding& finding) {
    constexpr std::array colours{"1;34", "1;33", "1;31"};
    return {fmt::format("{}[{}]", finding.is_fixed() ? "fixed" : name_of(finding.severity), finding.rule),
            finding.is_fixed() ? "1;32" : colours.at(static_cast<std::size_t>(finding.severity))};
  }

  void labelled(const char* label, const std::string& text) { page_.paragraph(2, {{label, "36"}, {" " + text}}); }

  // Empty if the report is about only that folder.
  [[nodiscard]] std::string places_of(const Block& block) const {
    const Save& first = saves_[block.saves[0]];
    const std::string part = name_in(first.path, block.checkpoint->location.path);
    if (saves_.size() == 1) return part == "." ? "" : part;
    Strings ranges;
    for (std::size_t start = 0, end = 1; start < block.saves.size(); start = end++) {
      const auto goes_on = [&] {
        const Save& next = saves_[block.saves[end]];
        return block.saves[end] == block.saves[end - 1] + 1 && next.is_step &&
               next.run == saves_[block.saves[start]].run;
      };
      while (end < block.saves.size() && goes_on()) ++end;
      if (end == start + 2) --end;
      const std::string& path = saves_[block.saves[start]].path;
      ranges.push_back(path == folder_ ? path : name_in(folder_, path));
      if (end > start + 1) ranges.back().append(" to ").append(base_name(saves_[block.saves[end - 1]].path));
    }
    const std::string all = block.saves.size() == saves_.size() && saves_.size() > 2
                                ? fmt::format("all {} checkpoints", saves_.size())
                                : listing(ranges, 6);
    return (part == "." ? all : part + " of " + all) + (block.varies ? "; this is the first one's" : "");
  }

  // One fix may cure several findings, and is told once, unless it says more than before.
  bool is_news(const Block& block) {
    const std::pair fix(block.checkpoint, block.cause->fix.value().summary);
    const auto next = told_fixes_.lower_bound(fix);
    return (next == told_fixes_.end() || next->first != fix.first || !next->second.starts_with(fix.second)) &&
           told_fixes_.insert(fix).second;
  }

  void print_details(const Strings& details) {
    const std::size_t count = page_.shows_all() || details.size() <= most_details ? details.size() : most_details - 1;
    for (std::size_t at = 0; at < count; ++at) page_.line(details[at], 2);
    if (count < details.size()) page_.line(fmt::format("-v shows {} more lines.", details.size() - count), 2);
  }

  void print(const Block& block) {
    const ReportedFinding& finding = *block.cause;
    page_.paragraph(0, {heading_of(finding), {": " + finding.message, "1"}});
    if (const std::string places = places_of(block); !places.empty()) labelled("in:", places);
    if (!finding.is_fixed()) print_details(finding.details);
    std::string help = finding.help;
    for (const ReportedFinding* consequence : block.consequences) {
      if (help.empty() && !consequence->cured_with.empty()) help = consequence->help;
      if (consequence != block.consequences[0] && consequence->rule == block.consequences[0]->rule &&
          block.consequences.size() > most_details)
        continue;
      labelled("also:", fmt::format("{} [{}]", consequence->message, consequence->rule));
    }
    if (finding.fix && finding.severity != Severity::note && (is_news(block) || !page_.shows_all())) {
      labelled(finding.fix->is_safe() || finding.is_fixed() ? "fix:" : "unsafe fix:", finding.fix->summary);
      if (!finding.fix->is_safe()) labelled("assumes:", assumption_of(*finding.fix));
    }
    if (help.empty() && !finding.fix && finding.choices.empty() && finding.severity != Severity::note)
      help = rule_named(finding.rule).advice;
    if (!help.empty()) labelled("help:", help);
    const Commands commands{options_, *block.checkpoint};
    for (const std::string& command : commands.compare(finding)) {
      if (command != next_command_) page_.command(2, {"compare:", "36"}, command);
    }
    for (const std::string& command : commands.choose(finding)) page_.command(2, {"choose:", "36"}, command);
    page_.end_block();
  }

  Page& page_;
  const Options& options_;
  const std::vector<Save>& saves_;
  const std::string& next_command_;
  std::string folder_;
  std::set<std::pair<const CheckpointReport*, std::string>> told_fixes_;
};

}  // namespace

void list_findings(Page& page, const Options& options, const std::vector<Save>& saves, const std::string& next_command,
                   bool lists_fixed) {
  std::vector<Block> blocks;
  std::map<std::pair<std::string, std::size_t>, std::size_t> places;
  for (std::size_t save = 0; save < saves.size(); ++save) {
    std::map<std::string, std::size_t> counts;  // one checkpoint may have several of a kind
    for (const CheckpointReport* part : saves[save].parts) {
      for (const Block& block : blocks_of(*part, page.shows_all(), lists_fixed)) {
        const std::string kind = kind_of(block, saves[save]);
        const auto [known, is_new] = places.try_emplace({kind, counts[kind]++}, blocks.size());
        if (is_new) blocks.push_back(block);
        Block& shared = blocks[known->second];
        shared.saves.push_back(save);
        shared.varies = shared.varies || shared.cause->message != block.cause->message ||
                        shared.cause->details != block.cause->details;
      }
    }
  }
  std::ranges::stable_sort(blocks, std::greater(), [](const Block& block) { return block.cause->severity; });
  FindingPrinter(page, options, saves, next_command).print(blocks);
}

}  // namespace ckpt_doctor
