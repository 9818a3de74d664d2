#include "api/release.hpp"

#include "analysis/weights/casting.hpp"
#include "analysis/weights/completion.hpp"
#include "analysis/weights/config_beside.hpp"
#include "analysis/weights/rewriting.hpp"
#include "engine/edits.hpp"
#include "engine/sharding.hpp"
#include "rules/registry.hpp"
#include "scan/scan.hpp"
#include "source/local_disk.hpp"

namespace ckpt_doctor {
namespace {

bool belongs_to_model(const std::string& name) {
  const auto file = part_of(name);
  return file && file->part != Part::pipeline && file->part != Part::card && name != config_name(Library::peft);
}

class Release {
 public:
  Release(Draft& draft, const Settings& settings, Strings& remarks)
      : draft_(draft), checkpoint_(draft.checkpoint), settings_(settings), remarks_(remarks) {}

  UnobeyedFlags shape() && {
    const bool is_lone = !checkpoint_.folder->lone_file.empty() && checkpoint_.sets.size() == 1 && settings_.is_copied;
    const bool has_flags = settings_.dtype || settings_.max_shard_size;
    if (!has_flags && !(is_lone && checkpoint_.sets[0].library != Library::none && !checkpoint_.sets[0].distribution))
      return {};
    if (const std::string why = obstacle(); !why.empty()) {
      if (settings_.dtype && settings_.is_copied) refuse("--dtype", why);
      if (settings_.max_shard_size) refuse("--max-shard-size", why);
      if (!has_flags) refuse("--base", why);
      return std::move(refusals_);
    }
    if (is_lone && !checkpoint_.sets[0].distribution) name_lone_file();
    const std::vector<int> ids = transformed(Context(draft_, settings_).primary_sets(), &WeightSet::id);
    for (const int id : ids) {
      const bool is_cast = settings_.dtype && settings_.is_copied && cast(id);
      const bool is_dealt = settings_.max_shard_size && reshard(id);
      if (settings_.is_copied && (is_cast || is_dealt)) leave_out_alternatives(id);
    }
    if (has_flags && settings_.is_copied) name_untouched(ids);
    return std::move(refusals_);
  }

 private:
  [[nodiscard]] const WeightSet& set_with(int id) const {
    return *std::ranges::find(checkpoint_.sets, id, &WeightSet::id);
  }

  void refuse(const std::string& flag, std::string_view why) {
    refusals_.emplace(flag, fmt::format("{} does not apply to {}: {}", flag, checkpoint_.path(), why));
  }

  // The copy is a folder, in which the weights have the name that their library looks for.
  void name_lone_file() {
    const WeightSet& set = checkpoint_.sets[0];
    if (set.library != Library::none) {
      std::ranges::copy_if(checkpoint_.folder->entries, std::back_inserter(draft_.pending.taken_along),
                           [&](const std::string& name) {
                             return !is_file_of(Part::code, name) &&
                                    (checkpoint_.json_files.contains(name) || checkpoint_.raw_file(name) != nullptr);
                           });
    }
    const Library library = set.library != Library::none ? set.library : checkpoint_.folder->lone_library;
    apply_edit(draft_, edit::Adopt{set.id, library});
  }

  [[nodiscard]] std::string obstacle() const {
    const Context context(draft_, settings_);
    const std::vector<const WeightSet*> sets = context.primary_sets();
    if (sets.empty())
      return checkpoint_.sets.empty()
                 ? "only safetensors and torch files are written again"
                 : "no loader finds its weights by their names; name the file in place of the folder";
    for (const WeightSet* set : sets) {
      if (!settings_.is_copied && !set->distribution) return "weights are written again only with --output DIR";
      const auto conversion = rules::conversion(context, *set);
      if (!conversion) return set->name() + " cannot be written again as safetensors";
      if (!conversion->is_safe() && !settings_.unsafe_fixes)
        return fmt::format("writing it again assumes that {}, and so needs --unsafe-fixes", conversion->guess);
      if (set->is_pickle() && checkpoint_.folder->owner)
        return checkpoint_.folder->owner->name + " would not read safetensors";
    }
    return "";
  }

  bool cast(int id) {
    const DType dtype = settings_.dtype.value();
    const WeightSet& set = set_with(id);
    rules::Cast cast = rules::cast_of(Context(draft_, settings_), set, dtype);
    if (cast.fitting == 0)
      refuse("--dtype", "it holds nothing that could be cast, only integers and quantized weights");
    Strings exceptions;
    if (!cast.in_float32.empty())
      exceptions.push_back(" Kept in float32 for its class: " + summarize_names(cast.in_float32) + ".");
    if (!cast.quantized.empty()) exceptions.push_back(" Left as quantized: " + summarize_names(cast.quantized) + ".");
    remarks_.push_back(fmt::format("The copy has {} in {}.{}", count_of(cast.fitting, "tensor"), info(dtype).torch_name,
                                   join(exceptions, "")));
    if (set.library == Library::transformers && checkpoint_.describes(Library::transformers)) {
      for (const Edit& edit : rules::declaring_dtype(checkpoint_.config(), dtype, true)) apply_edit(draft_, edit);
    }
    if (cast.changed.empty()) return false;
    apply_edit(draft_, edit::Replace{id, std::move(cast.changed)});
    // A file called model.fp16.safetensors must not hold another dtype.
    if (!set.is_configured && (matches_glob("fp#", set.variant) || matches_glob("bf#", set.variant)))
      apply_edit(draft_, edit::Adopt{id, set.library, true});
    return true;
  }

  // The only loaders that read shards are transformers and diffusers.
  [[nodiscard]] std::string reader_of_one_file(const WeightSet& set) const {
    if (checkpoint_.folder->owner && !set.distribution) return checkpoint_.folder->owner->name;
    if (set.library == Library::peft || set.library == Library::mistral || set.library == Library::none)
      return set.library == Library::mistral ? info(set.library).name : info(Library::peft).name;
    return checkpoint_.has_config(set.library) && !checkpoint_.describes(set.library) ? "its library" : "";
  }

  bool reshard(int id) {
    const std::uint64_t largest = settings_.max_shard_size.value();
    const WeightSet& set = set_with(id);
    const auto shards = deal_into_shards(set.tensors(), set.files.at(0).metadata.value_or(Metadata()), largest);
    if (const std::string reader = reader_of_one_file(set); !reader.empty()) {
      if (shards.size() > 1)
        refuse("--max-shard-size",
               fmt::format("{} reads no shards, and the weights have {}", reader, human_size(set.byte_size())));
      return false;
    }
    Strings oversized;
    for (const std::vector<Tensor>& shard : shards) {
      std::uint64_t size = 0;
      for (const Tensor& tensor : shard) size += tensor.byte_size();
      if (size > largest) oversized.emplace_back(shard[0].name);
    }
    if (!oversized.empty())
      remarks_.push_back(fmt::format("{} larger than {}, and a tensor is never split: {}.",
                                     count_is(oversized.size(), "tensor"), human_size(largest),
                                     summarize_names(oversized)));
    apply_edit(draft_, edit::Reshard{id, largest});
    return true;
  }

  // They would be the same model in the old dtype or sharding, beside a config that says otherwise.
  void leave_out_alternatives(int id) {
    const Library library = set_with(id).library;
    Strings names;
    std::vector<Edit> edits;
    for (const WeightSet& set : checkpoint_.sets) {
      if (set.id == id || set.library != library || set.distribution) continue;
      names.push_back(set.name());
      edits.emplace_back(edit::RemoveSet{set.id});
    }
    for (const Edit& edit : edits) apply_edit(draft_, edit);
    if (!names.empty()) remarks_.push_back("Other forms of the weights are not copied: " + listing(names) + ".");
  }

  void name_untouched(const std::vector<int>& shaped) {
    Strings names;
    for (const WeightSet* set : checkpoint_.all_sets()) {
      if (!contains(shaped, set->id) && !set->distribution) names.push_back(set->name());
    }
    if (!names.empty()) remarks_.push_back("Neither cast nor sharded: " + listing(names) + ".");
  }

  Draft& draft_;
  const Checkpoint& checkpoint_;
  const Settings& settings_;
  Strings& remarks_;
  UnobeyedFlags refusals_;
};

// Why the base's config or tokenizer does not fit, as the rules or the architecture see it.
std::string misfit_of_base(const Checkpoint& original, const Diagnosis& diagnosis, const Settings& settings) {
  const auto was_taken = [&](const auto& is_its) {
    return std::ranges::any_of(diagnosis.borrowed, [&](const auto& file) {
      return file.second->path == settings.base.checkpoint->folder->path && is_its(file.first);
    });
  };
  const bool has_its_config = was_taken([](const std::string& name) { return name == config_name(); });
  const bool has_its_tokenizer = was_taken([](const std::string& name) { return is_file_of(Part::tokenizer, name); });
  for (const ReportedFinding& finding : diagnosis.report.findings) {
    const Rule& rule = rule_named(finding.rule);
    if (finding.severity != Severity::error || finding.is_curable || rule.stage > Stage::model) continue;
    const Aspect aspect = aspect_of(rule);
    if (aspect == Aspect::tokenizer ? has_its_tokenizer
                                    : has_its_config && aspect != Aspect::base && finding.blocks_repair)
      return fmt::format("with its {}, {}", aspect == Aspect::tokenizer ? "tokenizer" : "config", finding.message);
  }
  if (diagnosis.report.is_blocked) return "";
  const Draft unrepaired{original};
  const Context context(diagnosis.repaired ? *diagnosis.repaired : unrepaired, settings);
  if (const auto rest = rules::completion_of(context); rest && (!rest->obstacle.empty() || !rest->fix.is_safe()))
    return !rest->obstacle.empty()
               ? rest->obstacle
               : fmt::format("its tokenizer is right only if {}; --unsafe-fixes takes it", rest->fix.guess);
  if (!settings.base.obstacle.empty() && diagnosis.borrowed.empty() && settings.base.checkpoint->self_contained.empty())
    return "it has no weights to compare with, and no file that the save lacks";
  return has_its_config ? rules::misfit_of_borrowed_config(context) : "";
}

}  // namespace

void treat_as_folder(Checkpoint& lone, const Settings& settings) {
  const bool may_borrow =
      settings.base.is_named && settings.base.checkpoint && settings.base.checkpoint->describes(Library::transformers);
  if (lone.folder->lone_file.empty() || lone.sets.size() != 1 || lone.sets[0].library != Library::none ||
      lone.sets[0].distribution || !(may_borrow || settings.dtype || settings.max_shard_size))
    return;
  const bool has_config = contains(lone.folder->entries, config_name()) || lone.folder->config_beside;
  if (has_config ? !rules::names_for_config_beside(Context(lone, settings), lone.sets[0]) : !may_borrow) return;
  const Checkpoint around = scan_checkpoint(local_disk(), lone.folder->path);
  Folder& folder = lone.folder.edit();
  for (const auto& [name, file] : around.json_files) {
    if (belongs_to_model(name)) lone.json_files.emplace(name, file);
  }
  for (const auto& [name, file] : around.folder->raw_files) {
    if (belongs_to_model(name)) folder.raw_files.emplace(name, file);
  }
  lone.sets[0].library = folder.lone_library;
}

UnobeyedFlags shape_release(Draft& draft, const Settings& settings, Strings& remarks) {
  return Release(draft, settings, remarks).shape();
}

UnobeyedFlags unfitting_base(const Checkpoint& original, const Diagnosis& diagnosis, const Settings& settings) {
  if (!settings.is_copied || !settings.base.is_named || !settings.base.checkpoint) return {};
  const std::string misfit = misfit_of_base(original, diagnosis, settings);
  if (misfit.empty()) return {};
  return {{"--base",
           fmt::format("--base {} cannot complete {}: {}", settings.base.checkpoint->path(), original.path(), misfit)}};
}

}  // namespace ckpt_doctor
