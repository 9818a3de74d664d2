#include "ranks/zero/group.hpp"

#include <set>
#include <unordered_map>

#include "analysis/loaders/module_names.hpp"
#include "base/executor.hpp"
#include "base/limits.hpp"
#include "base/wording.hpp"
#include "model/file_names.hpp"
#include "ranks/peft_run.hpp"
#include "ranks/zero/partitions.hpp"

namespace ckpt_doctor::zero {
namespace {

class GroupAssembler {
 public:
  GroupAssembler(FolderReader& reader, std::string subfolder, std::uint64_t tensor_rank, Masters masters)
      : reader_(reader), subfolder_(std::move(subfolder)), tensor_rank_(tensor_rank), masters_(masters) {
    distribution().kind = "DeepSpeed ZeRO";
    distribution().is_deepspeed = true;
    distribution().folder = subfolder_;
  }

  RankGroup assemble(const Strings& names) {
    read_files(names);
    if (distribution().refusal.empty()) find_missing_files();
    if (masters_ == Masters::universal && !assembly_.has_failed())
      add_universal_masters(reader_, models_.at(0), assembly_);
    assembly_.attempt([&] { join(); });
    ModelFile first = models_.contains(0) ? models_.at(0) : ModelFile();
    for (auto& [rank, optimizer] : optimizers_) assembly_.pickles.push_back(std::move(optimizer.file));
    for (auto& [rank, model] : models_) assembly_.pickles.push_back(std::move(model.file));
    return {std::move(assembly_), std::move(first)};
  }

 private:
  Distribution& distribution() { return assembly_.distribution; }
  void refuse(const std::string& reason, std::string_view advice) { assembly_.refuse(reason, advice); }

  void read_files(const Strings& names) {
    std::vector<std::function<void()>> jobs;
    const std::string optimizer_glob = "*" + optimizer_file_name("#");
    for (const std::string& name : names) {
      const std::string path = join_path(subfolder_, name);
      // Despite its name, this is the data-parallel rank.
      const std::uint64_t rank = number_after(name, "zero_pp_rank_").value_or(0);
      if (masters_ == Masters::partitions && matches_glob(optimizer_glob, name) && !is_mac_companion(name)) {
        if (optimizers_.contains(rank))
          refuse(fmt::format("rank {} has two optimizer files", rank), "move the files of the other save away");
        if (!optimizers_.contains(rank))
          jobs.emplace_back([this, path, &into = optimizers_[rank]] { into = read_optimizer_file(reader_, path); });
        optimizer_prefix_ = name.substr(0, name.find("zero_pp_rank_"));
      } else if (rank == 0 && !models_.contains(0) && is_one_of(name, {model_file_name(1, 0), model_file_name(3, 0)})) {
        models_[0] = read_model_file(reader_, path, nullptr);
      } else if (rank > 0 && name == model_file_name(3, rank)) {
        jobs.emplace_back(
            [this, path, &into = models_[rank]] { into = read_model_file(reader_, path, &wanted_frozen_); });
      }
    }
    if (models_.contains(0)) note_first_model_file(models_[0]);
    parallel_for(Work::waiting, jobs.size(), [&](std::size_t job) { jobs[job](); });
    for (const auto& [rank, optimizer] : optimizers_) assembly_.require_intact(optimizer.file);
    for (const auto& [rank, model] : models_) assembly_.require_intact(model.file);
    for (const auto& [rank, optimizer] : optimizers_) {
      if (!optimizer.unknown_option.empty())
        refuse(fmt::format("it records {}, which is not known and may change where its values lie",
                           optimizer.unknown_option),
               "use the zero_to_fp32.py of the DeepSpeed that saved it");
    }
  }

  void note_first_model_file(ModelFile& model) {
    for (const auto& group : model.groups) {
      for (const NamedShape& parameter : group) assembly_.trainable.push_back(parameter.name);
    }
    // A PEFT run yields its adapter, so of its frozen base, which may be quantized, only embeddings and biases are
    // located.
    const bool is_peft = std::any_of(assembly_.trainable.begin(), assembly_.trainable.end(), is_adapter_parameter);
    std::vector<Partition> fragments;
    for (std::size_t i = 0; i < model.frozen_fragments.size(); ++i) {
      const std::string& name = model.frozen[i].name;
      if (is_peft && !is_embedding_or_head(name) && !name.ends_with(".bias")) continue;
      wanted_frozen_.push_back(model.frozen[i]);
      fragments.push_back(model.frozen_fragments[i]);
    }
    model.frozen_fragments = std::move(fragments);
    note_dtypes(model);
  }

  // `module` has each tensor's dtype in training, even where stage 3 has emptied it.
  void note_dtypes(const ModelFile& model) {
    std::set<DType> dtypes;
    const std::set<std::string_view> buffers(model.buffers.begin(), model.buffers.end());
    for (const Tensor& tensor : model.module) {
      if (can_cast(tensor.dtype) && !buffers.contains(tensor.name)) dtypes.insert(tensor.dtype);
    }
    if (dtypes.empty()) return;
    distribution().training_dtype = *dtypes.begin();  // the narrowest
    for (const Tensor& tensor : model.module) {
      if (tensor.dtype == DType::f32 && distribution().training_dtype != DType::f32)
        distribution().kept_in_float32.emplace_back(tensor.name);
    }
  }

  [[nodiscard]] std::string model_file_name(std::int64_t stage, std::uint64_t rank) const {
    return fmt::format("{}mp_rank_{:02}_model_states.pt", stage == 3 ? fmt::format("zero_pp_rank_{}_", rank) : "",
                       tensor_rank_);
  }

  [[nodiscard]] std::string optimizer_file_name(std::string_view rank) const {
    return fmt::format("zero_pp_rank_{}_mp_rank_{:02}_optim_states.pt", rank, tensor_rank_);
  }

  void find_missing_files() {
    std::uint64_t count = 1;
    if (optimizers_.empty()) {
      stage_ = models_.size() > 1 || (models_.contains(0) && has(models_[0].file.name, "zero_pp_rank")) ? 3 : 0;
      if (stage_ == 0 && models_.contains(0)) {
        // Before stage 3, `module` is the whole model at its training precision.
        distribution().lacks_masters = masters_ == Masters::partitions && !models_[0].groups.empty();
        return;
      }
      count = models_.empty() ? 1 : models_.rbegin()->first + 1;
    } else {
      const OptimizerFile& first = optimizers_.begin()->second;
      stage_ = first.stage;
      count = first.partition_counts.empty() ? 0 : first.partition_counts[0];
      if (std::set(first.partition_counts.begin(), first.partition_counts.end()).size() > 1)
        return refuse("its groups are spread over different numbers of ranks", "use DeepSpeed's ds_to_universal.py");
      for (const auto& [rank, optimizer] : optimizers_) {
        if (rank < count && optimizer.stage == stage_ && optimizer.partition_counts == first.partition_counts) continue;
        return refuse(fmt::format("{} disagrees with the others about the number of ranks", optimizer.file.name),
                      "check that all its files are from one save");
      }
      distribution().kind += fmt::format("-{}", stage_);
    }
    if (count > limits::rank_count.most) return refuse("it " + limits::rank_count.complaint(), "copy its files again");
    distribution().rank_count = count;
    for (std::uint64_t rank = 0; rank < count; ++rank) {
      Strings& missing = distribution().missing_files;
      if (masters_ == Masters::partitions && !optimizers_.contains(rank))
        missing.push_back(join_path(subfolder_, optimizer_prefix_ + optimizer_file_name(std::to_string(rank))));
      if ((stage_ == 3 || rank == 0) && !models_.contains(rank))
        missing.push_back(join_path(subfolder_, model_file_name(stage_, rank)));
    }
  }

  void join() {
    require_one_step(optimizers_);
    require_one_step(models_);
    ModelFile& model = models_.at(0);
    Ranks ranks;
    for (auto& [rank, optimizer] : optimizers_) ranks.push_back(optimizer.masters);
    if (!ranks.empty()) {
      const auto is_empty = [](const Partition& part) { return part.run.count == 0; };
      if (std::all_of(ranks[0].begin(), ranks[0].end(), is_empty)) return refuse_nvme(assembly_);
      if (model.groups.empty()) malformed("its model file has no param_shapes");
      const Paddings& paddings = optimizers_.at(0).paddings;
      for (const auto& [rank, optimizer] : optimizers_) {
        if (optimizer.paddings != paddings || (stage_ == 3 && !paddings.empty()))
          malformed("{} has param_alignment_paddings that do not fit this save", optimizer.file.name);
      }
      assembly_.tensors = stage_ != 3                   ? join_groups(model.groups, paddings, ranks)
                          : model.expert_layers.empty() ? join_parameters(model.groups, ranks)
                                                        : join_partitioned_experts(optimizers_, models_);
    }
    if (stage_ != 3) distribution().replicas = samples_to_compare(assembly_.tensors, model.module);
    for (std::size_t i = 0; i < wanted_frozen_.size() && stage_ == 3; ++i) {
      Ranks fragments;
      for (std::uint64_t rank = 0; rank < distribution().rank_count; ++rank)
        fragments.push_back({models_.at(rank).frozen_fragments.at(i)});
      assembly_.tensors.push_back(join_parameters({{wanted_frozen_[i]}}, fragments).at(0));
    }
    refuse_quantized_fragments(model);
    add_ties_and_rest(model);
  }

  // With zero_quantized_nontrainable_weights, older versions save a frozen weight's int8 codes without their scales.
  void refuse_quantized_fragments(const ModelFile& model) {
    std::set<std::string_view> codes;
    for (const Tensor& tensor : assembly_.tensors) {
      if (!info(tensor.dtype).is_float) codes.insert(tensor.name);
    }
    for (const Tensor& trained : model.module) {
      if (info(trained.dtype).is_float && codes.contains(trained.name))
        refuse(fmt::format("it holds {} quantized, and without its scales", trained.name),
               "take the frozen weights from the base model");
    }
  }

  // What the optimizer does not hold comes from `module`: buffers, and in stages 1 and 2 the frozen parameters.
  void add_ties_and_rest(ModelFile& model) {
    std::unordered_map<std::string, std::size_t> places;
    for (const Tensor& tensor : assembly_.tensors) {
      if (!places.try_emplace(tensor.name.str(), places.size()).second) malformed("it lists {} twice", tensor.name);
    }
    // Old versions record no ties, but before stage 3 `module` shows them.
    std::map<std::pair<const Storage*, std::uint64_t>, const Tensor*> trained_views;
    const auto start_of = [](const Tensor& tensor) {
      return std::pair(tensor.pieces()[0].storage.get(), tensor.offset_of(tensor.pieces()[0]));
    };
    for (const Tensor& tensor : model.module) {
      if (!tensor.pieces().empty() && places.contains(tensor.name.str())) trained_views[start_of(tensor)] = &tensor;
    }
    const std::set<std::string> buffers(model.buffers.begin(), model.buffers.end());
    for (const Tensor& tensor : model.module) {
      if (places.contains(tensor.name.str()) || model.owners.contains(tensor.name.str())) continue;
      const auto twin = tensor.pieces().empty() ? trained_views.end() : trained_views.find(start_of(tensor));
      if (twin != trained_views.end() && is_same_view(tensor, *twin->second)) {
        model.owners[tensor.name.str()] = twin->second->name;
      } else if (stage_ == 3 && tensor.element_count() <= 1 && !buffers.contains(tensor.name.str())) {
        distribution().absent_tensors.emplace_back(tensor.name);
      } else {
        places[tensor.name.str()] = assembly_.tensors.size();
        assembly_.tensors.push_back(tensor);
      }
    }
    for (const auto& [alias, owner] : model.owners) add_alias(alias, owner, places);
  }

  // DeepSpeed may call either name of a tie its owner, so the one that is stored gives its values to the other.
  void add_alias(const std::string& alias, const std::string& owner,
                 std::unordered_map<std::string, std::size_t>& places) {
    if (places.contains(alias) == places.contains(owner)) {
      if (!places.contains(alias)) distribution().absent_tensors.push_back(alias);
      return;
    }
    const bool has_owner = places.contains(owner);
    Tensor copy = assembly_.tensors[places.at(has_owner ? owner : alias)];
    limits::aliased_pieces.enforce(aliased_pieces_ += copy.pieces().size());
    copy.name = has_owner ? alias : owner;
    std::erase(distribution().absent_tensors, copy.name);
    places[copy.name.str()] = assembly_.tensors.size();
    assembly_.tensors.push_back(std::move(copy));
  }

  FolderReader& reader_;
  std::string subfolder_;
  std::uint64_t tensor_rank_;
  Masters masters_;
  Assembly assembly_;
  std::map<std::uint64_t, OptimizerFile> optimizers_;
  std::map<std::uint64_t, ModelFile> models_;
  std::vector<NamedShape> wanted_frozen_;
  std::string optimizer_prefix_;
  std::int64_t stage_ = 0;
  std::uint64_t aliased_pieces_ = 0;
};

}  // namespace

RankGroup assemble_group(FolderReader& reader, const std::string& subfolder, const Strings& names,
                         std::uint64_t tensor_rank, Masters masters) {
  return GroupAssembler(reader, subfolder, tensor_rank, masters).assemble(names);
}

void refuse_nvme(Assembly& assembly) {
  assembly.refuse("its master weights were offloaded to NVMe",
                  "load it in DeepSpeed with the same offload settings and call engine.save_16bit_model()");
}

}  // namespace ckpt_doctor::zero
