#include <istream>
#include <ostream>

#include "base/error.hpp"
#include "ckpt_doctor/explain.hpp"
#include "cli/commands.hpp"

namespace ckpt_doctor {
namespace {

// The error of a job is at the end of its log, so a long one is cut from the front.
std::string end_of_log(std::istream& in) {
  constexpr std::size_t most_kept = 1 << 20;
  std::string log;
  std::string block(1 << 16, '\0');
  while (in.read(block.data(), static_cast<std::streamsize>(block.size())) || in.gcount() > 0) {
    log.append(block, 0, static_cast<std::size_t>(in.gcount()));
    if (log.size() > 2 * most_kept) log.erase(0, log.size() - most_kept);
  }
  return log;
}

Explanation explain(std::string text, Environment& environment, const TextStyle& style) {
  if (text.empty()) {
    return {
        rule_names(),
        rule_list() + "\nckpt-doctor explain RULE shows one. ckpt-doctor explain - reads a pasted error or a log.\n"};
  }
  const bool is_log = text == "-";
  if (is_log && environment.is_input_terminal) environment.err << "Paste the error, then press Ctrl-D.\n";
  if (is_log) text = end_of_log(environment.in);
  Explanation explanation = explain_error(text, style);
  // One word that is no loader's message is a rule's name, or a typo of one.
  if (!is_log &&
      (contains(rule_names(), text) || (explanation.rules.empty() && text.find_first_of(" \n") == std::string::npos)))
    return {{text}, rule_page(text, style)};
  return explanation;
}

}  // namespace

ExitStatus run_explain(const Invocation& invocation, Environment& environment) {
  if (is_one_of(invocation.format, {"markdown", "man"})) {
    if (!invocation.operands.empty())
      fail("--format {} prints every rule, and takes no other argument", invocation.format);
    environment.out << (invocation.format == "man" ? rule_reference_as_man() : rule_reference_as_markdown());
    return no_error_remains;
  }
  const auto [rules, text] = explain(join(invocation.operands, " "), environment, style_of(invocation, environment));
  environment.out << (invocation.format == "json" ? explanation_as_json(rules, text) : text);
  return rules.empty() ? error_remains : no_error_remains;
}

}  // namespace ckpt_doctor
