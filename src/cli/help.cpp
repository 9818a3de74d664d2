#include "cli/help.hpp"

#include <fmt/format.h>

#include <map>

#include "cli/invocation.hpp"

namespace ckpt_doctor {
namespace {

constexpr const char* overview = R"(Checks that a model checkpoint loads the intended weights, and repairs it.

  ckpt-doctor check ./model --deep --run       before an upload
  ckpt-doctor check out/checkpoint-500 --fix   after a trainer's save
  ckpt-doctor check out                        find a run's last good save
  ckpt-doctor explain - < train.log            find the cause of an error

Usage: ckpt-doctor [COMMAND] [PATH...] [FLAGS]
  check     check folders, files or hf://OWNER/NAME; it is the default
  merge     add a LoRA to its base
  undo      take back the last repair
  clean     delete the originals that repairs have kept
  explain   name the cause of an error, or show a rule's page
  inspect   list files and tensors, or show the chat prompt
  diff      compare two models, in any formats

`ckpt-doctor COMMAND --help` lists its flags, and --version shows the version.
The exit status is 0 if no error remains, 1 if one does, and 2 if ckpt-doctor
could not do its job.
)";

struct Topic {
  std::string lead;
  Strings flags{};  // all of the command's, unless these are given
  std::string end{};
};

const std::map<std::string, Topic>& topics() {
  static const std::map<std::string, Topic> all{
      {"check",
       {R"(Usage: ckpt-doctor check [PATH...]   folders, files or hf://OWNER/NAME
  ckpt-doctor check ./model --deep --run       before an upload
  ckpt-doctor check ./model --target vllm      before you serve it)",
        {"fix", "deep", "run", "target", "base", "source", "upload-to", "staged", "python", "run-text", "select",
         "ignore", "strict", "quiet", "verbose", "format", "with-text", "jobs"},
        "`ckpt-doctor check --fix --help` lists the flags of a repair.\n"}},
      {"fix",
       {R"(Usage: ckpt-doctor check [PATH...] --fix
  ckpt-doctor check out/checkpoint-500 --fix                    in place
  ckpt-doctor check out/checkpoint-500 --fix --output publish   as a copy)",
        {"dry-run", "unsafe-fixes", "keep", "output", "base", "dtype", "max-shard-size", "keep-tied", "recursive"},
        "\nThe flags of a check apply too. `ckpt-doctor undo PATH` takes a repair back.\n"}},
      {"merge", {R"(Usage: ckpt-doctor merge ADAPTER --output DIR
  ckpt-doctor merge ./adapter --base ./base --output merged)"}},
      {"undo", {"Usage: ckpt-doctor undo PATH\nRestores the folder as it was before its last repair."}},
      {"clean", {"Usage: ckpt-doctor clean PATH\nDeletes the originals that repairs have kept, after asking."}},
      {"explain", {R"(Usage: ckpt-doctor explain [RULE | TEXT | -]
  ckpt-doctor explain - < train.log        the cause of the error in a log
  ckpt-doctor explain "header too large"   the same for a message
  ckpt-doctor explain stale-index          a rule's page
  ckpt-doctor explain                      all rules)"}},
      {"inspect",
       {"Usage: ckpt-doctor inspect [PATH...]\nLists files, tensors, dtypes, sizes and aliases, without judging "
        "them."}},
      {"diff", {"Usage: ckpt-doctor diff A B\nCompares the names, shapes and values of two models, in any formats."}},
  };
  return all;
}

}  // namespace

std::string help_text(const std::string& topic) {
  if (topic.empty()) return overview;
  const Topic& page = topics().at(topic);
  std::string text = page.lead + "\n\n";
  for (const auto& [spelling, meaning] : describe(topic == "fix" ? "check" : topic, page.flags))
    text += fmt::format("  {:<23}{}\n", spelling, meaning);
  return text + page.end;
}

}  // namespace ckpt_doctor
