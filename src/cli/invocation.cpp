#include "cli/invocation.hpp"

#include <boost/program_options.hpp>
#include <map>

#include "base/error.hpp"
#include "base/known_names.hpp"
#include "base/wording.hpp"
#include "cli/commands.hpp"

namespace ckpt_doctor {
namespace {

namespace po = boost::program_options;

struct CommandShape {
  Command run;
  std::size_t least_operands;
  std::size_t most_operands;
  Strings flags;  // empty for all but --yes and --chat
  Strings formats;
};

const std::map<std::string, CommandShape>& command_shapes() {
  constexpr std::size_t any = SIZE_MAX;
  static const std::map<std::string, CommandShape> shapes{
      {"check", {run_check, 0, any, {}, {"text", "json", "sarif", "github"}}},
      {"merge",
       {run_merge,
        1,
        1,
        {"base", "output", "dtype", "max-shard-size", "target", "ignore", "quiet", "verbose", "jobs", "format",
         "with-text"},
        {"text", "json"}}},
      {"undo", {run_undo, 1, 1, {"recursive"}, {"text"}}},
      {"clean", {run_clean, 1, 1, {"recursive", "yes", "jobs"}, {"text"}}},
      {"explain", {run_explain, 0, any, {"format"}, {"text", "json", "markdown", "man"}}},
      {"inspect", {run_inspect, 0, any, {"chat", "format", "jobs"}, {"text", "json"}}},
      {"diff", {run_diff, 2, 2, {"format", "jobs"}, {"text", "json"}}},
  };
  return shapes;
}

Strings items_in(const Strings& lists) {
  Strings items;
  for (const std::string& list : lists) {
    for (const std::string_view item : split(list, ',')) {
      if (!trim(item).empty()) items.emplace_back(trim(item));
    }
  }
  return items;
}

// Each flag with the field that po::notify stores it in.
po::options_description describe_flags(Invocation& into) {
  Options& options = into.options;
  const auto on = [](bool& field) { return po::bool_switch(&field); };
  const auto one = [](std::string& field, const char* name) { return po::value(&field)->value_name(name); };
  const auto list = [](std::optional<Strings>& field) {
    return po::value<Strings>()->value_name("LIST")->notifier([&field](const Strings& all) { field = items_in(all); });
  };
  po::options_description flags;
  auto add = flags.add_options();
  add("fix", on(into.fix), "apply the safe repairs, and keep the originals");
  add("unsafe-fixes", on(options.unsafe_fixes), "also apply those that rest on a stated guess");
  add("keep", one(options.keep, "FILE"), "of two sets of weights, keep the one with this file");
  add("keep-tied", on(options.keep_tied), "store tied weights under each of their names");
  add("recursive", on(options.recursive), "include nested checkpoints");
  add("dry-run", on(options.dry_run), "show the plan and the space it needs; write nothing");
  add("output", one(options.output, "DIR"), "write the result there, and change nothing else");
  add("dtype", one(options.dtype, "TYPE"), "cast the output to float32, bfloat16 or float16");
  add("max-shard-size", one(options.max_shard_size, "SIZE"), "the largest weight file to write, such as 5GB");
  add("base", one(options.base, "DIR"), "the model that it was trained from");
  add("source", one(options.source, "PATH"), "the model that it was merged or converted from");
  add("upload-to", one(options.upload_to, "ADDRESS"), "judge hf://OWNER/NAME as an upload would leave it");
  add("deep", on(options.deep), "also read every value");
  add("run", on(options.run), "also run the model; needs torch and transformers");
  add("python", po::value(&options.pythons)->value_name("PROGRAM"), "the Python for --run; may be repeated");
  add("run-text", one(options.run_text, "FILE"), "the text for --run, in place of English");
  add("target", list(options.targets), "loaders that must work: vllm, llama.cpp and others");
  add("select", list(options.select), "report only these rules");
  add("ignore", list(options.ignore), "do not report these rules");
  add("strict", on(into.strict), "exit with 1 for a warning too");
  add("staged", on(into.subject.staged), "judge what git is about to commit");
  add("quiet,q", on(into.quiet), "print only errors and warnings");
  add("verbose,v", on(into.verbose), "print everything, notes included");
  add("jobs", po::value<std::string>()->value_name("N"), "the number of threads");
  add("format", one(into.format, "FORMAT"), "");  // the command has its own list
  add("with-text", on(into.with_text), "add the text report to the JSON one");
  add("chat", on(into.chat), "show the chat prompt and the stop tokens instead");
  add("yes", on(into.yes), "do not ask");
  add("help,h", on(into.wants_help), "show this help");
  add("version,V", on(into.wants_version), "show the version");
  return flags;
}

bool is_flag(const po::options_description& flags, const std::string& word) {
  return word.size() > 2 && word.starts_with("--") && word[2] != '=' &&
         flags.find_nothrow(word.substr(2, word.find('=') - 2), false) != nullptr;
}

po::variables_map read_flags(const po::options_description& flags, const Strings& arguments, Strings& operands) {
  po::variables_map given;
  try {
    // An abbreviation that works today could become ambiguous in a later release.
    const auto style = po::command_line_style::unix_style ^ po::command_line_style::allow_guessing;
    const po::parsed_options parsed = po::command_line_parser(arguments).options(flags).style(style).run();
    po::store(parsed, given);
    po::notify(given);
    std::erase_if(given, [](const auto& flag) { return flag.second.defaulted(); });
    operands = po::collect_unrecognized(parsed.options, po::include_positional);
  } catch (const po::unknown_option& error) {
    const Strings known = transformed(flags.options(), [](const auto& flag) { return "--" + flag->long_name(); });
    require_known("option", error.get_option_name().substr(0, error.get_option_name().find('=')), known);
    fail("{}", error.what());
  } catch (const po::error& error) {
    fail("{}", error.what());
  }
  return given;
}

void take_command(Invocation& invocation) {
  if (invocation.operands.empty()) return;
  const std::string word = invocation.operands[0];
  Strings commands{"help"};
  for (const auto& [name, shape] : command_shapes()) commands.push_back(name);
  if (contains(commands, word)) {
    invocation.wants_help = invocation.wants_help || word == "help";
    invocation.operands.erase(invocation.operands.begin());
    if (word == "help") return take_command(invocation);
    invocation.command = invocation.help_topic = word;
  } else if (!local_disk().link_status(word).exists() && !has(word, "/")) {
    if (word == "fix" || word == "repair") fail("there is no command '{}'; did you mean 'check --fix'?", word);
    if (nearest(word, commands)) require_known("command or path", word, commands);
  }
}

void check_combination(const Invocation& invocation, const po::variables_map& given) {
  const CommandShape& shape = command_shapes().at(invocation.command);
  for (const auto& [flag, value] : given) {
    if (shape.flags.empty() ? is_one_of(flag, {"yes", "chat"}) : !contains(shape.flags, flag))
      fail("--{} does not go with {}", flag, invocation.command);
  }
  if (invocation.operands.size() < shape.least_operands || invocation.operands.size() > shape.most_operands) {
    fail("{} takes {}", invocation.command, count_of(shape.least_operands, "path"));
  }
  require_known("format", invocation.format, shape.formats);
  const auto refuse_empty = [&](const char* flag, const char* what) {
    if (given.count(flag) > 0 && given[flag].as<std::string>().empty()) fail("--{} takes {}", flag, what);
  };
  refuse_empty("base", "a folder");
  refuse_empty("source", "a path");
  refuse_empty("upload-to", "an address");
  refuse_empty("keep", "a file");
  refuse_empty("dtype", "a type");
  refuse_empty("max-shard-size", "a size");
  refuse_empty("run-text", "a file");
  if (invocation.quiet && invocation.verbose) fail("--quiet does not go with --verbose");
  if (invocation.with_text && invocation.format != "json") fail("--with-text goes with --format json");
  if (invocation.command != "check") return;
  for (const char* flag : {"unsafe-fixes", "recursive", "dry-run", "output", "max-shard-size"}) {
    if (given.count(flag) > 0 && !invocation.fix) fail("--{} goes with --fix", flag);
  }
  refuse_empty("output", "a folder");
}

}  // namespace

unsigned parse_jobs(std::string_view source, const std::string& text) {
  const auto count = parse_number(text);
  if (!count || *count == 0) fail("{} must be a whole number from 1, not '{}'", source, text);
  return static_cast<unsigned>(std::min<std::uint64_t>(*count, 1024));
}

Invocation parse_invocation(const Strings& arguments) {
  Invocation invocation;
  const po::options_description flags = describe_flags(invocation);
  // A pasted error may begin with dashes, or hold anything else that looks like a flag.
  if (arguments.size() >= 2 && arguments[0] == "explain" && !is_one_of(arguments.back(), {"--help", "-h"}) &&
      !(arguments.size() > 2 && is_flag(flags, arguments[2])) &&
      (!arguments[1].starts_with('-') || arguments[1].find_first_of(" \n") != std::string::npos)) {
    invocation.command = "explain";
    invocation.operands.assign(arguments.begin() + 1, arguments.end());
    return invocation;
  }
  const po::variables_map given = read_flags(flags, arguments, invocation.operands);
  take_command(invocation);
  if (!invocation.operands.empty()) invocation.subject.paths = invocation.operands;
  if (invocation.fix && invocation.command == "check") invocation.help_topic = "fix";
  if (invocation.wants_help || invocation.wants_version) return invocation;
  if (given.count("jobs") > 0) invocation.jobs = parse_jobs("--jobs", given["jobs"].as<std::string>());
  check_combination(invocation, given);
  return invocation;
}

Command command_named(const std::string& name) { return command_shapes().at(name).run; }

std::vector<std::pair<std::string, std::string>> describe(const std::string& command, const Strings& flags) {
  Invocation unused;
  const po::options_description all = describe_flags(unused);
  const CommandShape& shape = command_shapes().at(command);
  return transformed(flags.empty() ? shape.flags : flags, [&](const std::string& name) {
    const po::option_description& flag = all.find(name, false);
    const std::string brief = flag.canonical_display_name(po::command_line_style::allow_dash_for_short);
    const std::string value = flag.semantic()->max_tokens() > 0 ? " " + flag.format_parameter() : "";
    return std::pair(fmt::format("{}--{}{}", brief == name ? "" : brief + ", ", name, value),
                     name == "format" ? join(shape.formats, ", ") : flag.description());
  });
}

}  // namespace ckpt_doctor
