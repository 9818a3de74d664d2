#include <array>
#include <set>
#include <unordered_map>

#include "analysis/loaders/module_names.hpp"
#include "base/executor.hpp"
#include "base/limits.hpp"
#include "base/wording.hpp"
#include "ranks/distributed.hpp"
#include "ranks/peft_run.hpp"
#include "ranks/zero/partitions.hpp"

namespace ckpt_doctor {
namespace {

struct UnmergeableLayout {
  std::string_view kind;
  std::string_view file_pattern;
  std::string_view advice;
};

constexpr std::array<UnmergeableLayout, 5> unmergeable_layouts{{
    {"expert", "*expert_#_*",
     "load it in DeepSpeed with the same expert parallelism and save the gathered model, or use DeepSpeed's "
     "ds_to_universal.py"},
    {"expert", "expp_rank_*", ""},
    {"pipeline", "layer_#-*model_states.pt",
     "use DeepSpeed's ds_to_universal.py, or the converter of the framework that built the pipeline"},
    {"tensor", "", "use DeepSpeed's ds_to_universal.py, or the converter of the framework that split the model"},
    {"NVMe", "offloaded_tensors",
     "load it in DeepSpeed with the same offload settings and call engine.save_16bit_model()"},
}};

// The number after "zero_pp_rank_", which despite its name is the data-parallel rank.
std::optional<std::uint64_t> number_after(std::string_view name, std::string_view label) {
  const std::size_t start = name.find(label);
  if (start == std::string_view::npos) return std::nullopt;
  name.remove_prefix(start + label.size());
  return parse_number(name.substr(0, name.find('_')));
}

template <typename Files>
void require_one_step(const Files& by_rank) {
  for (const auto& [rank, one] : by_rank) {
    const auto& first = by_rank.begin()->second;
    if (one.step && first.step && one.step != first.step)
      malformed("{} is from step {}, and {} from step {}", one.file.name, *one.step, first.file.name, *first.step);
  }
}

class ZeroAssembler {
 public:
  ZeroAssembler(FolderReader& reader, std::string subfolder) : reader_(reader), subfolder_(std::move(subfolder)) {
    distribution().kind = "DeepSpeed ZeRO";
    distribution().is_deepspeed = true;
    distribution().folder = subfolder_;
  }

  Assembly assemble() {
    read_files();
    if (distribution().refusal.empty()) find_missing_files();
    if (distribution().refusal.empty() && distribution().missing_files.empty()) {
      if (const auto defect = defect_while([&] { join(); }))
        refuse(defect->message, "check that all its files are from one save");
    }
    for (auto& [rank, optimizer] : optimizers_) assembly_.pickles.push_back(std::move(optimizer.file));
    for (auto& [rank, model] : models_) assembly_.pickles.push_back(std::move(model.file));
    return std::move(assembly_);
  }

 private:
  Distribution& distribution() { return assembly_.distribution; }

  void refuse(const std::string& reason, std::string_view advice) {
    if (!distribution().refusal.empty()) return;
    distribution().refusal = reason;
    distribution().advice = advice;
  }

  void refuse_layout(std::string_view kind) {
    for (const UnmergeableLayout& layout : unmergeable_layouts) {
      if (layout.kind != kind) continue;
      return refuse(kind == "NVMe" ? "its master weights were offloaded to NVMe"
                                   : fmt::format("it was saved with {} parallelism", kind),
                    layout.advice);
    }
  }

  void read_files() {
    const Strings names = reader_.list(subfolder_);
    for (const UnmergeableLayout& layout : unmergeable_layouts) {
      if (std::any_of(names.begin(), names.end(),
                      [&](const auto& name) { return matches_glob(layout.file_pattern, name); }))
        refuse_layout(layout.kind);
    }
    std::vector<std::function<void()>> jobs;
    Strings others;
    for (const std::string& name : names) {
      const std::string path = join_path(subfolder_, name);
      const std::uint64_t rank = number_after(name, "zero_pp_rank_").value_or(0);
      if (number_after(name, "mp_rank_").value_or(0) > 0) refuse_layout("tensor");
      if (matches_glob("*zero_pp_rank_#_mp_rank_00_optim_states.pt", name) && !name.starts_with("._")) {
        if (optimizers_.contains(rank))
          refuse(fmt::format("rank {} has two optimizer files", rank), "move the files of the other save away");
        if (!optimizers_.contains(rank))
          jobs.emplace_back(
              [this, path, &into = optimizers_[rank]] { into = zero::read_optimizer_file(reader_, path); });
        optimizer_prefix_ = name.substr(0, name.find("zero_pp_rank_"));
      } else if (rank == 0 && !models_.contains(0) && is_one_of(name, {model_file_name(1, 0), model_file_name(3, 0)})) {
        models_[0] = zero::read_model_file(reader_, path, nullptr);
      } else if (rank > 0 && name == model_file_name(3, rank)) {
        jobs.emplace_back(
            [this, path, &into = models_[rank]] { into = zero::read_model_file(reader_, path, &wanted_frozen_); });
      } else if (!subfolder_.empty() && name.ends_with(".pt") && !name.starts_with("._")) {
        others.push_back(path);
      }
    }
    if (models_.contains(0)) note_first_model_file(models_[0]);
    parallel_for(Work::waiting, jobs.size(), [&](std::size_t job) { jobs[job](); });
    assembly_.pickles = reader_.read_other_pickles(others);
    for (const auto& [rank, optimizer] : optimizers_) require_intact(optimizer.file);
    for (const auto& [rank, model] : models_) require_intact(model.file);
    for (const auto& [rank, optimizer] : optimizers_) {
      if (!optimizer.unknown_option.empty())
        refuse(fmt::format("it records {}, which is not known and may change where its values lie",
                           optimizer.unknown_option),
               "use the zero_to_fp32.py of the DeepSpeed that saved it");
    }
  }

  void note_first_model_file(zero::ModelFile& model) {
    if (!model.parallelism.empty()) refuse_layout(model.parallelism);
    for (const auto& group : model.groups) {
      for (const zero::NamedShape& parameter : group) assembly_.trainable.push_back(parameter.name);
    }
    // A PEFT run yields its adapter, so of its frozen base, which may be quantized, only embeddings and biases are
    // located.
    const bool is_peft = std::any_of(assembly_.trainable.begin(), assembly_.trainable.end(), is_adapter_parameter);
    std::vector<zero::Partition> fragments;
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
  void note_dtypes(const zero::ModelFile& model) {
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

  void require_intact(const WeightFile& file) {
    if (file.defects.empty() || !distribution().refusal.empty()) return;
    refuse(fmt::format("{} {}", file.name, file.defects[0].message),
           "copy that file again from the node that wrote it");
    distribution().broken_file = file.name;
  }

  static std::string model_file_name(std::int64_t stage, std::uint64_t rank) {
    return fmt::format("{}mp_rank_00_model_states.pt", stage == 3 ? fmt::format("zero_pp_rank_{}_", rank) : "");
  }

  void find_missing_files() {
    std::uint64_t count = 1;
    if (optimizers_.empty()) {
      stage_ = models_.size() > 1 || (models_.contains(0) && has(models_[0].file.name, "zero_pp_rank")) ? 3 : 0;
      if (stage_ == 0 && models_.contains(0)) {
        // Before stage 3, `module` is the whole model at its training precision.
        distribution().lacks_masters = !models_[0].groups.empty();
        return;
      }
      count = models_.empty() ? 1 : models_.rbegin()->first + 1;
    } else {
      const zero::OptimizerFile& first = optimizers_.begin()->second;
      stage_ = first.stage;
      count = first.partition_counts.empty() ? 0 : first.partition_counts[0];
      if (std::set(first.partition_counts.begin(), first.partition_counts.end()).size() > 1)
        return refuse_layout("expert");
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
      if (!optimizers_.contains(rank))
        missing.push_back(join_path(
            subfolder_, fmt::format("{}zero_pp_rank_{}_mp_rank_00_optim_states.pt", optimizer_prefix_, rank)));
      if ((stage_ == 3 || rank == 0) && !models_.contains(rank))
        missing.push_back(join_path(subfolder_, model_file_name(stage_, rank)));
    }
  }

  void join() {
    require_one_step(optimizers_);
    require_one_step(models_);
    zero::ModelFile& model = models_.at(0);
    zero::Ranks ranks;
    for (auto& [rank, optimizer] : optimizers_) ranks.push_back(std::move(optimizer.masters));
    if (!ranks.empty()) {
      const auto is_empty = [](const zero::Partition& part) { return part.run.count == 0; };
      if (std::all_of(ranks[0].begin(), ranks[0].end(), is_empty)) return refuse_layout("NVMe");
      if (model.groups.empty()) malformed("its model file has no param_shapes");
      const zero::Paddings& paddings = optimizers_.at(0).paddings;
      for (const auto& [rank, optimizer] : optimizers_) {
        if (optimizer.paddings != paddings || (stage_ == 3 && !paddings.empty()))
          malformed("{} has param_alignment_paddings that do not fit this save", optimizer.file.name);
      }
      assembly_.tensors =
          stage_ == 3 ? zero::join_parameters(model.groups, ranks) : zero::join_groups(model.groups, paddings, ranks);
      if (stage_ != 3) distribution().replicas = zero::samples_to_compare(assembly_.tensors, model.module);
    }
    for (std::size_t i = 0; i < wanted_frozen_.size() && stage_ == 3; ++i) {
      zero::Ranks fragments;
      for (std::uint64_t rank = 0; rank < ranks.size(); ++rank)
        fragments.push_back({models_.at(rank).frozen_fragments.at(i)});
      assembly_.tensors.push_back(zero::join_parameters({{wanted_frozen_[i]}}, fragments).at(0));
    }
    refuse_quantized_fragments(model);
    add_ties_and_rest(model);
  }

  // With zero_quantized_nontrainable_weights, older versions save a frozen weight's int8 codes without their scales.
  void refuse_quantized_fragments(const zero::ModelFile& model) {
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
  void add_ties_and_rest(zero::ModelFile& model) {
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
  Assembly assembly_;
  std::map<std::uint64_t, zero::OptimizerFile> optimizers_;
  std::map<std::uint64_t, zero::ModelFile> models_;
  std::vector<zero::NamedShape> wanted_frozen_;
  std::string optimizer_prefix_;
  std::int64_t stage_ = 0;
  std::uint64_t aliased_pieces_ = 0;
};

}  // namespace

Assembly assemble_zero(FolderReader& reader, const std::string& subfolder) {
  return ZeroAssembler(reader, subfolder).assemble();
}

}  // namespace ckpt_doctor
