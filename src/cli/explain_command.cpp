#include <istream>
#include <ostream>

#include "ckpt_doctor/cli/commands.hpp"
#include "ckpt_doctor/cli/known_names.hpp"
#include "ckpt_doctor/io/wording.hpp"
#include "ckpt_doctor/report/log_matching.hpp"
#include "ckpt_doctor/report/rule_pages.hpp"
#include "ckpt_doctor/rules/registry.hpp"

namespace ckpt_doctor {
namespace {

// The error of a job is at the end of its log, so a long one is cut from the front.
std::string read_log(std::istream& in) {
  constexpr std::size_t most_kept = 16 << 20;
  std::string log;
  std::string block(1 << 16, '\0');
  while (in.read(block.data(), static_cast<std::streamsize>(block.size())) || in.gcount() > 0) {
    log.append(block, 0, static_cast<std::size_t>(in.gcount()));
    if (log.size() > 2 * most_kept) log.erase(0, log.size() - most_kept);
  }
  return log;
}

}  // namespace

ExitStatus run_explain(const Invocation& invocation, Surroundings& surroundings) {
  const std::vector<Rule>& rules = all_rules();
  if (invocation.format != "text") {
    if (!invocation.operands.empty())
      fail("--format {} prints every rule, and takes no other argument", invocation.format);
    surroundings.out << (invocation.format == "man" ? rule_reference_as_man(rules) : rule_reference_as_markdown(rules));
    return no_error_remains;
  }
  std::string text = join(invocation.operands, " ");
  if (text.empty()) {
    surroundings.out << rule_list(rules)
                     << "\nckpt-doctor explain RULE shows one. ckpt-doctor explain - reads a pasted error or a log.\n";
    return no_error_remains;
  }
  const auto named = std::find_if(rules.begin(), rules.end(), [&](const Rule& rule) { return rule.name == text; });
  if (named != rules.end()) {
    surroundings.out << rule_page(*named);
    return no_error_remains;
  }
  const bool is_log = text == "-";
  if (is_log && surroundings.is_input_terminal) surroundings.err << "Paste the error, then press Ctrl-D.\n";
  if (is_log) text = read_log(surroundings.in);

  const std::vector<const Rule*> found = rules_behind(text, rules);
  if (found.empty()) {
    if (!is_log && text.find_first_of(" \n") == std::string::npos) require_rules({text});
    surroundings.out
        << "No rule lists a message in that text. To examine the folder itself, run: ckpt-doctor check PATH\n";
    return error_remains;
  }
  Strings names;
  for (const Rule* rule : found) names.emplace_back(rule->name);
  surroundings.out << "That error points to " << listing(names, names.size()) << ".\n";
  for (const Rule* rule : found) {
    Rule shown = *rule;
    shown.messages.clear();
    surroundings.out << "\n" << rule_page(shown);
  }
  surroundings.out << "\nIf weights were written, find out which applies with: ckpt-doctor check PATH\n";
  return no_error_remains;
}

}  // namespace ckpt_doctor
