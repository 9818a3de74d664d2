#include <set>

#include "base/limits.hpp"
#include "ranks/layouts.hpp"
#include "ranks/zero/group.hpp"

namespace ckpt_doctor {
namespace {

void refuse_parallelism(std::string_view kind, std::string_view advice, Assembly& assembly) {
  assembly.distribution.refusal.clear();
  assembly.distribution.missing_files.clear();
  assembly.refuse(fmt::format("it was saved with {} parallelism", kind), advice);
}

// Returns false for the layouts whose names and cuts only the user's own code knows.
bool is_known_layout(const Strings& names, const zero::ModelFile& model, Assembly& assembly) {
  const bool has_experts = any_matches(names, "*expert_#_*") || any_matches(names, "expp_rank_*");
  const bool is_split = model.tensor_ranks > 1 || std::ranges::any_of(names, [](const std::string& name) {
                          return number_after(name, "mp_rank_").value_or(0) > 0;
                        });
  if (model.is_pipeline || (!has_experts && any_matches(names, "layer_#-*model_states.pt"))) {
    assembly.distribution.kind = "DeepSpeed pipeline";
    assembly.distribution.rank_count = 0;
    refuse_parallelism("pipeline",
                       "use the converter of the code that built the pipeline, which alone knows what each layer is",
                       assembly);
    return false;
  }
  if (assembly.has_failed() && !model.file.pickle) return true;  // the file that would tell is lost
  if (model.expert_layers.empty() ? has_experts : is_split) {
    refuse_parallelism(is_split ? "both tensor and expert" : "expert",
                       "load it in DeepSpeed with the same parallelism, and save the gathered model", assembly);
  } else if (is_split && !model.is_autotp) {
    refuse_parallelism("tensor", "use the converter of the framework that split the model", assembly);
  } else if (contains(names, "offloaded_tensors")) {
    assembly.distribution.refusal.clear();
    assembly.distribution.missing_files.clear();
    zero::refuse_nvme(assembly);
  } else {
    return true;
  }
  return false;
}

void add_other_tensor_ranks(FolderReader& reader, const Strings& names, std::vector<zero::RankGroup>& groups) {
  const std::uint64_t count = groups[0].model.tensor_ranks;
  const std::string subfolder = groups[0].assembly.distribution.folder;
  // A rank without any file is found missing all the same, so the work is bounded by the listing.
  if (count > 64 * names.size())
    return groups[0].assembly.refuse("it " + limits::rank_count.complaint(), "copy its files again");
  for (std::uint64_t rank = 1; rank < count; ++rank) {
    Assembly& other =
        groups.emplace_back(zero::assemble_group(reader, subfolder, names, rank, zero::Masters::partitions)).assembly;
    Assembly& whole = groups[0].assembly;
    if (!other.distribution.refusal.empty() && whole.distribution.refusal.empty()) {
      whole.refuse(other.distribution.refusal, other.distribution.advice);
      whole.distribution.broken_file = other.distribution.broken_file;
    }
    // A rank that has lost all its optimizer files would pass for a save that never had any.
    if (other.distribution.lacks_masters && !whole.distribution.lacks_masters)
      whole.distribution.missing_files.push_back(
          join_path(subfolder, fmt::format("*mp_rank_{:02}_optim_states.pt", rank)));
    if (whole.distribution.lacks_masters && !other.distribution.lacks_masters && rank == 1)
      whole.distribution.missing_files.push_back(join_path(subfolder, "*mp_rank_00_optim_states.pt"));
    std::ranges::move(other.distribution.missing_files, std::back_inserter(whole.distribution.missing_files));
    std::ranges::move(other.distribution.replicas, std::back_inserter(whole.distribution.replicas));
    std::ranges::move(other.pickles, std::back_inserter(whole.pickles));
  }
  Distribution& distribution = groups[0].assembly.distribution;
  distribution.rank_count = std::max<std::uint64_t>(distribution.rank_count, 1) * count;
  groups[0].assembly.attempt([&] { zero::join_autotp(groups); });
}

// ds_to_universal.py joins only what was trained.
void require_whole_tensors(zero::RankGroup& group) {
  const zero::TensorMap& map = group.model.tensor_map;
  if (map.empty()) group.assembly.distribution.dialect.name = "autotp";  // so that the config has to confirm them
  for (const Tensor& tensor : group.assembly.tensors) {
    if (const auto entry = map.find(std::string_view(tensor.name));
        entry != map.end() && entry->second.shape != tensor.shape())
      group.assembly.refuse(fmt::format("it holds only one tensor-parallel rank's part of {}", tensor.name),
                            "repair the save that it was converted from");
  }
}

// AutoEP keeps a second name for each router.
void drop_router_aliases(const zero::ModelFile& model, Assembly& assembly) {
  std::set<std::string, std::less<>> aliases;
  for (const zero::ExpertLayer& layer : model.expert_layers) aliases.insert(layer.module + ".gate.gate.weight");
  std::erase_if(assembly.tensors,
                [&](const Tensor& tensor) { return aliases.contains(std::string_view(tensor.name)); });
  std::erase_if(assembly.distribution.absent_tensors, [&](const std::string& name) { return aliases.contains(name); });
}

}  // namespace

Assembly assemble_zero(FolderReader& reader, const std::string& subfolder) {
  const Strings names = reader.list(subfolder);
  const zero::Masters masters = contains(names, "zero") && !any_matches(names, "*_optim_states.pt")
                                    ? zero::Masters::universal
                                : any_matches(names, "*expert_#_*") ? zero::Masters::module
                                                                    : zero::Masters::partitions;
  std::vector<zero::RankGroup> groups{zero::assemble_group(reader, subfolder, names, 0, masters)};
  if (is_known_layout(names, groups[0].model, groups[0].assembly)) {
    const bool is_universal = masters == zero::Masters::universal;
    const bool is_split = groups[0].model.tensor_ranks > 1;
    if (is_split && !is_universal) add_other_tensor_ranks(reader, names, groups);
    zero::RankGroup& group = groups[0];
    Distribution& distribution = group.assembly.distribution;
    if (is_universal) distribution.kind = "DeepSpeed universal";
    if (is_split && !is_universal) distribution.kind += " with AutoTP";
    if (is_split && is_universal) require_whole_tensors(group);
    if (!group.model.expert_layers.empty()) {
      distribution.kind += " with AutoEP";
      distribution.dialect.name = "autoep";
      if (masters != zero::Masters::universal && !has(group.model.file.name, "zero_pp_rank"))
        zero::add_expert_files(reader, group);
      drop_router_aliases(group.model, group.assembly);
    }
  }
  Assembly assembly = std::move(groups[0].assembly);
  if (!subfolder.empty()) add_unread_pickles(reader, subfolder, assembly);
  return assembly;
}

}  // namespace ckpt_doctor
