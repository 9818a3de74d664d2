#include <nlohmann/json.hpp>
#include <unordered_set>

#include "analysis/context/affected_loaders.hpp"
#include "analysis/context/audits.hpp"
#include "analysis/weights/soundness.hpp"
#include "engine/rule.hpp"
#include "model/file_names.hpp"
#include "values/compare.hpp"

namespace ckpt_doctor::rules::index_mismatch {
namespace {

// Returns whether any name is stored twice.
bool check_repeats(const Context& context, const WeightSet& set, const Index& index, Findings& findings) {
  const TensorLookup& lookup = context.tensors(set);
  if (lookup.repeated_names().empty()) return false;
  const std::unordered_set<std::string_view> repeated(lookup.repeated_names().begin(), lookup.repeated_names().end());
  std::map<std::string_view, std::string_view> listed_homes;
  for (const IndexEntry& entry : *index.entries) {
    if (repeated.contains(entry.tensor)) listed_homes[entry.tensor] = index.shards[entry.shard];
  }
  std::map<std::string_view, std::vector<std::pair<const WeightFile*, const Tensor*>>> copies;
  for (const WeightFile& file : set.files) {
    for (const Tensor& tensor : file.tensors) {
      if (!repeated.contains(tensor.name)) continue;
      auto& found = copies[tensor.name];
      found.emplace(listed_homes[tensor.name] == file.name ? found.begin() : found.end(), &file, &tensor);
    }
  }
  std::vector<TensorPair> pairs;
  std::map<std::string, Strings> surplus;
  Strings names;
  for (const auto& [name, found] : copies) {
    names.emplace_back(name);
    for (std::size_t i = 1; i < found.size(); ++i) {
      pairs.emplace_back(found[0].second, found[i].second);
      surplus[found[i].first->name].emplace_back(name);
    }
  }
  const bool differ = contains(bytes_differ(pairs), true);
  Finding& finding = findings.add(differ ? severity_of_damage(context, set) : Severity::warning, set.name(),
                                  "{} stored in two shards, with {} values", count_is(names.size(), "name"),
                                  differ ? "different" : "the same");
  finding.tensors = names;
  finding.details.push_back(summarize_names(names));
  if (differ) {
    finding.help = "the shards are from different saves; copy one save whole";
  } else if (set.format == Format::safetensors || primary_set(context.checkpoint, set.library) == &set) {
    Fix& fix = finding.fix.emplace(Fix{"drop the second copies", {}});
    for (const auto& [file, dropped] : surplus) fix.edits.emplace_back(edit::Drop{set.id, dropped, file});
    fix.edits.emplace_back(edit::RebuildIndex{set.id});
  }
  return true;
}

struct Discrepancy {
  std::string_view trait;
  std::string what;
  Strings tensors;
};

std::vector<Discrepancy> compare_entries(const Context& context, const WeightSet& set, const Index& index) {
  if (set.is_listed_by(index)) return {};
  const TensorLookup& lookup = context.tensors(set);
  using Places = std::pair<std::size_t, std::size_t>;  // in the lookup, from the first to the end
  std::map<std::string_view, Places> places_by_file;
  std::size_t count = 0;
  for (const WeightFile& file : set.files) {
    places_by_file[file.name] = {count, count + file.tensors.size()};
    count += file.tensors.size();
  }
  std::vector<Places> shards;
  for (const std::string& name : index.shards) shards.push_back(places_by_file[name]);

  Discrepancy absent{"index-lists-absent-tensor", "lists tensors that no shard holds:", {}};
  Discrepancy misplaced{"index-names-wrong-shard", "names the wrong shard for", {}};
  Discrepancy omitted{"index-omits-tensor", "omits", {}};
  std::vector<bool> is_listed(lookup.all().size());
  std::size_t next = 0;
  for (const IndexEntry& entry : *index.entries) {
    const auto place = lookup.place_of(entry.tensor, next);
    if (!place) {
      absent.tensors.emplace_back(entry.tensor);
      continue;
    }
    is_listed[*place] = true;
    next = *place + 1;
    const auto [first, end] = shards[entry.shard];
    if (*place < first || *place >= end) misplaced.tensors.emplace_back(entry.tensor);
  }
  for (std::size_t place = 0; place < is_listed.size(); ++place) {
    if (!is_listed[place]) omitted.tensors.emplace_back(lookup.all()[place]->name);
  }
  return {omitted, misplaced, absent};
}

std::vector<Discrepancy> compare(const Context& context, const WeightSet& set, const Index& index) {
  std::vector<Discrepancy> found = compare_entries(context, set, index);
  std::erase_if(found, [](const Discrepancy& one) { return one.tensors.empty(); });
  if (!index.has_metadata) found.push_back({"index-without-metadata", "has no metadata object", {}});
  if (index.has_dtype_metadata && !context.checkpoint.config().contains("dtype") &&
      !context.checkpoint.config().contains("torch_dtype")) {
    found.push_back({"index-with-dtype", "has a dtype in its metadata", {}});
  }
  return found;
}

// Tensors that the loader skips anyway, such as a prediction layer, may be left out of the index on purpose.
bool is_meant(const Context& context, const WeightSet& set, const Discrepancy& discrepancy) {
  if (discrepancy.trait != "index-omits-tensor") return false;
  std::unordered_set<std::string_view> unneeded;
  for (const auto& extra : audit_of(context, set).unexpected)
    unneeded.insert(context.tensors(set).all()[extra.stored]->name);
  return is_complete(audit_of(context, set)) &&
         std::ranges::all_of(discrepancy.tensors, [&](const auto& name) { return unneeded.contains(name); });
}

void check_index(const Context& context, const WeightSet& set, const Index& index, Findings& findings) {
  const std::vector<Discrepancy> discrepancies = compare(context, set, index);
  if (discrepancies.empty()) {
    if (index.total_size && index.total_size != set.byte_size() && !index.json.rewrite && !set.is_converted &&
        context.pending.removed.empty() && placeholders(context, set).empty()) {
      findings.add(Severity::note, set.name(),
                   "{} gives a total_size of {}, and the tensors take {}; no loader checks it", set.name(),
                   *index.total_size, set.byte_size());
    }
    return;
  }
  Finding& finding = findings.add(Severity::warning, set.name(), "{} does not match its shards", set.name());
  for (const Discrepancy& discrepancy : discrepancies) {
    const AffectedLoaders affected = loaders_refusing(context, set, discrepancy.trait);
    if (affected.has_target && !is_meant(context, set, discrepancy)) finding.severity = Severity::error;
    finding.tensors.insert(finding.tensors.end(), discrepancy.tensors.begin(), discrepancy.tensors.end());
    finding.details.push_back(fmt::format("It {}{}{}{}", discrepancy.what, discrepancy.tensors.empty() ? "" : " ",
                                          summarize_names(discrepancy.tensors),
                                          affected.empty() ? "" : "; that breaks " + affected.text()));
  }
  if (lost_from_index(context, index, set).empty()) {
    finding.fix = Fix{"rebuild the index from the shards", {edit::RebuildIndex{set.id}}};
    return;
  }
  finding.severity = severity_of_damage(context, set);
  finding.blocks_repair = finding.severity == Severity::error;
  finding.help = "those tensors are lost, and a rebuilt index would only hide that; copy the save again";
}

void check(const Context& context, Findings& findings) {
  for (const WeightSet& set : context.checkpoint.sets) {
    if (!set.index || !set.index->json.parses()) continue;
    const Index& index = *set.index;
    if (set.files.empty()) {
      findings.add(severity_of_damage(context, set), set.name(), "{} {}", set.name(),
                   index.shape_error.empty() ? "lists no tensors" : index.shape_error);
    } else if (set.files.size() > 1 && set.library == Library::transformers && !set.is_configured &&
               contains(index.shards, "model.safetensors")) {
      findings.add(Severity::warning, set.name(),
                   "{} lists model.safetensors among its shards, and transformers loads that file alone", set.name());
    }
    if (set.is_intact() && !check_repeats(context, set, index, findings)) check_index(context, set, index, findings);
  }
}

}  // namespace

Rule rule() {
  return {
      .name = "index-mismatch",
      .stage = Stage::layout,
      .summary = "An index does not say what its shards hold.",
      .explanation =
          "transformers 4 leaves a tensor that the index omits at its initial value, and one that the index "
          "promises and no shard holds uninitialised. Every version fails on an index without `metadata`. Of a "
          "name in two shards, the later file wins. "
          "The parts of a split GGUF model must agree with their names and with the count in the first.",
      .cause = "Shards were edited or replaced without their index, or the index was written by hand.",
      .advice = "copy the whole save again, with its own index",
      .repair =
          "The index is rebuilt from the shards, and a second copy of a tensor is dropped if it has the same "
          "bytes. There is no repair for a tensor that is lost, or stored twice with different values.",
      .messages = {"KeyError: 'metadata'", "KeyError: 'weight_map'", "Mismatch between weight map and model parts",
                   "File does not contain tensor", "invalid split file idx", "tensors expected but",
                   "invalid model: tensor*is duplicated"},
      .check = both(check, format_faults(FormatFault::parts)),
  };
}

}  // namespace ckpt_doctor::rules::index_mismatch
