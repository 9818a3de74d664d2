#include "api/examine.hpp"

#include <fmt/format.h>

#include <set>

#include "analysis/architecture/audit.hpp"
#include "analysis/loaders/loaders.hpp"
#include "api/release.hpp"
#include "formats/json/json.hpp"
#include "rules/registry.hpp"

namespace ckpt_doctor {
namespace {

bool has_rules_for(const Loader& loader, const Checkpoint& checkpoint) {
  const auto is_read = [&](Library library) {
    // Any loader may be given a file by name.
    return contains(loader.libraries, library) || library == Library::none ||
           (library == Library::peft && loader.reads_adapters);
  };
  // Where a config promises a model, a target that finds none is an error.
  const auto is_promised = [&](Library library) {
    return checkpoint.describes(library) ||
           ((checkpoint.folder->owner || checkpoint.folder->params) && library == Library::transformers);
  };
  return std::ranges::any_of(checkpoint.sets, is_read, &WeightSet::library) ||
         std::ranges::any_of(loader.libraries, is_promised) || (loader.reads_gguf && checkpoint.has_gguf());
}

bool has_dtype(const Checkpoint& result, DType dtype) {
  // A consolidation leaves these in float32 too.
  const Globs kept{architecture::float32_globs(json::find_string(result.config(), "/architectures/0").value_or(""),
                                               dtype == DType::f16)};
  std::set<DType> dtypes;
  for (const WeightSet& set : result.sets) {
    if (set.distribution && set.layout != Layout::distributed) return true;
    if (primary_set(result, set.library) != &set) continue;
    for (const Tensor* tensor : set.tensors()) {
      if (is_plain_float(tensor->dtype))
        dtypes.insert(tensor->dtype == DType::f32 && kept.match(tensor->name) ? dtype : tensor->dtype);
    }
  }
  return dtypes == std::set{dtype};
}

// Only the table knows the name of a head that is not stored.
bool lacks_unknown_head(const Checkpoint& result) {
  const WeightSet* model = primary_set(result, Library::transformers);
  const auto is_head = [](const Tensor* tensor) {
    return has(tensor->name, "head") || has(tensor->name, "output.weight");
  };
  return model != nullptr && json::find_flag(result.config(), "/tie_word_embeddings") == true &&
         !architecture::is_known_class(json::find_string(result.config(), "/architectures/0").value_or("")) &&
         std::ranges::none_of(model->tensors(), is_head);
}

bool has_weights(const Checkpoint& checkpoint) {
  return !checkpoint.all_sets().empty() || !checkpoint.folder->unread_files.empty() ||
         !checkpoint.folder->shard_series.empty();
}

void note_unobeyed(UnobeyedFlags& flags, const std::string& flag, const Checkpoint& checkpoint, std::string_view why) {
  if (has_weights(checkpoint)) flags[flag] = fmt::format("{} does not apply to {}: {}", flag, checkpoint.path(), why);
}

// --keep, unless an earlier repair has obeyed it.
UnobeyedFlags unobeyed_keep(const Checkpoint& checkpoint, const Settings& settings) {
  const auto holds_it = [&](const auto& files) { return files.holds_file(settings.keep); };
  const auto name = parse_weight_name(base_name(settings.keep));
  const auto rivals = name ? checkpoint.candidates(name->library) : std::vector<const WeightSet*>();
  const bool was_converted = name && name->format == Format::pickle && rivals.size() == 1 && !rivals[0]->is_pickle();
  UnobeyedFlags flags;
  if (!settings.keep.empty() && std::ranges::none_of(checkpoint.sets, holds_it) &&
      std::ranges::none_of(checkpoint.folder->shard_series, holds_it) && !was_converted)
    note_unobeyed(flags, "--keep " + settings.keep, checkpoint, "it names no weight file there");
  return flags;
}

// --dtype and --keep-tied, judged by the model as the repair would leave it.
UnobeyedFlags unobeyed_in_result(const Checkpoint& result, const Settings& settings) {
  UnobeyedFlags flags;
  if (settings.dtype && !settings.is_copied && !has_dtype(result, *settings.dtype))
    note_unobeyed(flags, "--dtype", result,
                  "weights are cast only with --fix --output DIR, or when they are rebuilt from rank files");
  if (settings.keep_tied && lacks_unknown_head(result))
    note_unobeyed(flags, "--keep-tied", result, "its class is not known, and so neither is the name of its tied head");
  return flags;
}

// The file that config.json has transformers load in place of the set that --keep names, or "".
std::string file_overruling_keep(const Checkpoint& checkpoint, const Settings& settings) {
  for (const WeightSet& set : checkpoint.sets) {
    if (set.is_configured && !set.holds_file(settings.keep)) return set.name();
  }
  return "";
}

// Runs the rules, and remarks on what --keep and --ignore do not achieve.
Diagnosis diagnose_with_remarks(Checkpoint checkpoint, const Settings& settings) {
  const bool holds_kept_file =
      std::ranges::any_of(checkpoint.sets, [&](const WeightSet& set) { return set.holds_file(settings.keep); });
  const std::string overruling = holds_kept_file ? file_overruling_keep(checkpoint, settings) : "";
  Diagnosis diagnosis = diagnose(std::move(checkpoint), settings, all_rules());
  CheckpointReport& report = diagnosis.report;
  report.advice.holds_kept_file = holds_kept_file;
  std::set<std::string> ignored;
  for (const ReportedFinding& finding : report.ignored_blockers) ignored.insert(finding.rule);
  if (!ignored.empty())
    report.remarks.push_back(
        fmt::format("Nothing is repaired or compared with the architecture, because of {}, which you left out.",
                    listing({ignored.begin(), ignored.end()})));
  if (!overruling.empty() && !(diagnosis.repaired && contains(diagnosis.repaired->pending.removed, overruling)))
    report.remarks.push_back(fmt::format(
        "In spite of --keep, transformers loads {}, which config.json names in transformers_weights.", overruling));
  return diagnosis;
}

// A folder may hold just a pickle that no loader looks for, which a copy takes as it is.
Diagnosis examine_without_weights(Checkpoint checkpoint, const Settings& settings, Request request) {
  const std::string flag = settings.dtype            ? "--dtype"
                           : settings.max_shard_size ? "--max-shard-size"
                           : settings.base.is_named  ? "--base"
                                                     : "";
  const bool is_in_vain = !flag.empty() && settings.is_copied && request == Request::repair &&
                          checkpoint.folder->components.empty() && !checkpoint.folder->is_component;
  Diagnosis diagnosis = diagnose_with_remarks(std::move(checkpoint), settings);
  if (is_in_vain && !diagnosis.report.is_blocked)
    throw RefusedFlag(
        fmt::format("{} does not apply to {}: no loader finds weights there; if a file holds them, name that file",
                    flag, diagnosis.report.location.path));
  return diagnosis;
}

}  // namespace

UnobeyedFlags unobeyed_comparisons(const Checkpoint& checkpoint, const Options& options) {
  UnobeyedFlags flags;
  for (const Loader& loader : all_loaders()) {
    if (options.targets && contains(*options.targets, loader.id) && !has_rules_for(loader, checkpoint))
      note_unobeyed(flags, "--target " + loader.id, checkpoint,
                    fmt::format("it is not known what {} does with this kind of checkpoint", loader.name));
  }
  const bool has_no_model =
      checkpoint.sets.empty() && checkpoint.folder->shard_series.empty() && checkpoint.self_contained.empty();
  if (!options.base.empty() && has_no_model)
    note_unobeyed(flags, "--base", checkpoint, "weights in its format are not compared with a base");
  return flags;
}

void FlagTally::add(const UnobeyedFlags& of_checkpoint) {
  const std::lock_guard lock(mutex_);
  ++checkpoint_count_;
  for (const auto& [flag, sentence] : of_checkpoint) ++counts_[flag];
}

Strings FlagTally::refusals() const {
  Strings sentences;
  for (const auto& [flag, count] : counts_) {
    if (count == checkpoint_count_) sentences.push_back(flag + " applies to none of these checkpoints");
  }
  return sentences;
}

Diagnosis examine(Checkpoint checkpoint, const Settings& settings, const Options& options, Request request,
                  FlagTally& tally) {
  if (!has_weights(checkpoint)) return examine_without_weights(std::move(checkpoint), settings, request);
  const auto refuse_if = [](bool is_needed, const UnobeyedFlags& flags) {
    if (is_needed && !flags.empty()) throw RefusedFlag(flags.begin()->second);
  };
  const bool is_whole = !checkpoint.folder->is_component;
  UnobeyedFlags flags = unobeyed_comparisons(checkpoint, options);
  const bool is_read = !checkpoint.all_sets().empty() || !checkpoint.folder->shard_series.empty();
  if (!options.source.empty() && (!settings.source || !is_read))
    note_unobeyed(
        flags, "--source", checkpoint,
        is_read ? "only the checkpoint that you name is compared with it" : "weights in its format are not read");
  refuse_if(request != Request::none && is_whole, flags);
  UnobeyedFlags keep = unobeyed_keep(checkpoint, settings);
  UnobeyedFlags in_result = unobeyed_in_result(checkpoint, settings);
  if (settings.is_copied) treat_as_folder(checkpoint, settings);
  const bool is_shaped = settings.is_copied || (settings.max_shard_size && !settings.writes_elsewhere);
  const Checkpoint original = is_shaped ? checkpoint : Checkpoint();
  Diagnosis diagnosis = diagnose_with_remarks(std::move(checkpoint), settings);
  if (diagnosis.repaired) in_result = unobeyed_in_result(diagnosis.repaired->checkpoint, settings);
  refuse_if(true, unfitting_base(original, diagnosis, settings));
  if (is_shaped && !diagnosis.report.is_blocked) {
    Draft draft = diagnosis.repaired ? *diagnosis.repaired : Draft{original};
    in_result.merge(shape_release(draft, settings, diagnosis.report.remarks));
    if (diagnosis.repaired || settings.is_copied) diagnosis.repaired = std::move(draft);
  }
  // While the repair is blocked there is no result, and the report has more to say than a refusal.
  if (!diagnosis.report.is_blocked) {
    refuse_if(request == Request::repair && is_whole, keep);
    refuse_if(request != Request::none, in_result);
    flags.merge(in_result);
  }
  flags.merge(keep);
  for (const auto& [flag, sentence] : flags) diagnosis.report.remarks.push_back(sentence + ".");
  tally.add(flags);
  return diagnosis;
}

}  // namespace ckpt_doctor
