#include "fuzz/repair_promises.hpp"

#include "analysis/loaders/loaders.hpp"
#include "base/checksum.hpp"
#include "base/limits.hpp"
#include "base/unicode.hpp"
#include "formats/json/json.hpp"
#include "fuzz/targets.hpp"
#include "scan/scan.hpp"
#include "values/reader.hpp"

namespace ckpt_doctor::fuzz {
namespace {

using testing::Result;
using testing::snapshot;

Strings with(Strings flags, const Strings& more) {
  flags.insert(flags.end(), more.begin(), more.end());
  return flags;
}

// The CRC of each tensor that transformers would load.
std::map<std::string, std::uint32_t> loaded_values(const std::string& folder) {
  const Checkpoint checkpoint = scan_checkpoint(local_disk(), folder);
  const WeightSet* model = primary_set(checkpoint, Library::transformers);
  std::map<std::string, std::uint32_t> crcs;
  if (model == nullptr || !model->is_intact() || model->byte_size() > limits::mebibyte) return crcs;
  for (const Tensor* tensor : model->tensors()) {
    std::string values(tensor->byte_size(), '\0');
    try {
      read_values(*tensor, 0, values);
    } catch (const DataFault&) {
      return {};
    }
    crcs[tensor->name.str()] = crc32_of(values);
  }
  return crcs;
}

// Only reading the values can show that a repair which was promised is not possible.
bool was_stopped_by_values(const Result& repair) {
  return has(repair.out, "checksum-mismatch") || has(repair.out, "cast-overflow") ||
         has(repair.out, "does not inflate");
}

}  // namespace

Result checked(const std::string& folder, Strings flags) {
  flags.insert(flags.begin(), {"check", folder, "--jobs", "1"});
  Result result = testing::run_tool(flags);
  const bool refuses_flag = result.err.starts_with("ckpt-doctor: --");
  require(result.status != could_not_work || has(result.err, "nothing to check") || refuses_flag, "damage is a finding",
          result.err);
  require(is_utf8(result.out), "a report is UTF-8", result.out);
  return result;
}

void require_sound_repair(const std::string& folder, const Strings& flags) {
  const auto before = snapshot(folder);
  const Result plan = checked(folder, with(flags, {"--fix", "--dry-run"}));
  require(snapshot(folder) == before, "a dry run writes nothing");
  const bool must_keep_values = plan.status == no_error_remains && !contains(flags, "--keep");
  const auto values = must_keep_values ? loaded_values(folder) : std::map<std::string, std::uint32_t>();

  const Result repair = checked(folder, with(flags, {"--fix", "--format", "json"}));
  require(repair.status == could_not_work || json::parsed(repair.out).parses(), "a report is valid JSON", repair.out);
  require(!has(repair.out, R"("verdict": "repairable")") || has(repair.out, "only with --recursive"),
          "what is repairable gets repaired", repair.out);
  const auto repaired = snapshot(folder);
  if (repaired == before) {
    return require(
        !has(plan.out, "The repair needs ") || has(plan.out, "needs your choice") || was_stopped_by_values(repair),
        "a plan is carried out", plan.out + repair.out);
  }

  // A name after --keep that meant nothing may now be that of a new file, and one that is gone is refused.
  Strings rerun = with(flags, {"--fix"});
  const auto keep = std::find(rerun.begin(), rerun.end(), "--keep");
  if (keep != rerun.end() && (!before.contains(keep[1]) || !repaired.contains(keep[1]))) rerun.erase(keep, keep + 2);
  const Result again = checked(folder, rerun);
  require(snapshot(folder) == repaired, "one run repairs all", plan.out + again.out);
  require(again.status == repair.status, "a repair knows its result", plan.out + again.out);
  for (const auto& [name, crc] : values.empty() ? values : loaded_values(folder))
    require(!values.contains(name) || values.at(name) == crc, "a model that loaded keeps its values", plan.out + name);

  const Result undo = testing::run_tool({"undo", folder, "--recursive"});
  require(undo.status == no_error_remains && snapshot(folder) == before, "undo restores every byte", undo.err);
}

}  // namespace ckpt_doctor::fuzz
