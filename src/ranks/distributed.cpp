#include "ranks/distributed.hpp"

#include <cerrno>
#include <nlohmann/json.hpp>
#include <set>

#include "analysis/loaders/module_names.hpp"
#include "analysis/loaders/name_tables.hpp"
#include "base/executor.hpp"
#include "ranks/dcp/rank_safetensors.hpp"
#include "ranks/peft_run.hpp"

namespace ckpt_doctor {
namespace {

bool any_matches(const Strings& names, std::string_view pattern) {
  return std::any_of(names.begin(), names.end(), [&](const std::string& name) { return matches_glob(pattern, name); });
}

bool holds_zero_files(const Strings& names) { return any_matches(names, "*mp_rank_#_*_states.pt"); }
bool holds_dcp_files(const Strings& names) { return any_matches(names, "__#_#.distcp"); }

// A run that keeps most weights in 16 bits has a reason for those that it keeps in 32.
void note_float32_minority(Assembly& assembly) {
  const auto is_narrow = [](const Tensor& tensor) { return tensor.dtype == DType::bf16 || tensor.dtype == DType::f16; };
  if (assembly.distribution.training_dtype || std::none_of(assembly.tensors.begin(), assembly.tensors.end(), is_narrow))
    return;
  for (const Tensor& tensor : assembly.tensors) {
    if (tensor.dtype == DType::f32) assembly.distribution.kept_in_float32.emplace_back(tensor.name);
  }
}

class DistributedScan {
 public:
  DistributedScan(FolderReader& reader, Checkpoint& checkpoint) : reader_(reader), checkpoint_(checkpoint) {}

  void run() {
    read_latest();
    scan_zero();
    scan_dcp();
    scan_rank_safetensors();
    if (any_matches(checkpoint_.folder->entries, "pytorch_model_fsdp*_rank#.bin")) {
      Assembly flat;
      flat.distribution.kind = "FSDP1 local state";
      refuse_flat_parameters(flat.distribution);
      add(std::move(flat));
    }
  }

 private:
  void read_latest() {
    if (!contains(checkpoint_.folder->entries, "latest") || reader_.type_of("latest") == FileType::folder) return;
    const WeightFile latest = reader_.open("latest");
    const auto defect =
        latest.file ? defect_while([&] { reader_.folder().training.latest_tag = trim(latest.file->peek(0, 256)); })
                    : latest.defects.at(0);
    // A special file or a loop of links under that name is not DeepSpeed's.
    const FileStatus& status = checkpoint_.folder->listing.at("latest");
    if (defect && status.type != FileType::special && status.error != ELOOP) reader_.note_defect("latest", *defect);
  }

  // A folder without `latest` or a config only happens to contain others, which are then checkpoints of their own.
  [[nodiscard]] Strings find_tags() const {
    Strings tags;
    if (checkpoint_.folder->training.latest_tag.empty() && !checkpoint_.expects_weights()) return tags;
    reader_.list_subfolders();
    for (const std::string& name : checkpoint_.folder->entries) {
      const bool is_latest = name == checkpoint_.folder->training.latest_tag;
      if (name.starts_with('.') || (reader_.type_of(name) != FileType::folder && !is_latest)) continue;
      const bool is_step = is_latest || name.starts_with("global_step");
      const Strings names = is_step ? reader_.list(name) : reader_.try_to_list(name).value_or(Strings());
      if (holds_zero_files(names) && (is_latest || !contains(names, config_name()))) tags.push_back(name);
    }
    return tags;
  }

  void scan_zero() {
    if (holds_zero_files(checkpoint_.folder->entries)) return add(assemble_zero(reader_, ""));
    Strings tags = find_tags();
    const std::string& latest = checkpoint_.folder->training.latest_tag;
    if (tags.empty() && !latest.starts_with("global_step") && latest != "pytorch_model") return;
    const std::string chosen = latest.empty() ? tags.back() : latest;
    Assembly assembly;
    if (contains(tags, chosen)) {
      assembly = assemble_zero(reader_, chosen);
    } else {
      assembly.distribution.kind = "DeepSpeed ZeRO";
      assembly.distribution.is_deepspeed = true;
      assembly.distribution.missing_files = {chosen + "/"};
      assembly.distribution.is_folder_absent = true;
    }
    for (const std::string& tag : tags) claim(tag, tag != chosen);
    std::erase(tags, chosen);
    assembly.distribution.tag = chosen;
    assembly.distribution.is_tag_guessed = latest.empty() && !tags.empty();
    assembly.distribution.other_tags = tags;
    add(std::move(assembly));
  }

  void scan_dcp() {
    const auto is_dcp = [](const Strings& names) { return holds_dcp_files(names) || contains(names, ".metadata"); };
    if (holds_dcp_files(checkpoint_.folder->entries)) add(assemble_dcp(reader_, ""));
    for (const std::string& name : checkpoint_.folder->entries) {
      if (!name_tables().is_training_state(name) || !is_dcp(reader_.list(name))) continue;
      const bool is_model = name == "pytorch_model_fsdp_0";
      if (is_model) add(assemble_dcp(reader_, name));
      claim(name, !is_model);
    }
  }

  void scan_rank_safetensors() {
    const auto is_rank_file = [](const WeightSet& set) {
      return set.library == Library::none && matches_glob("shard-#-*", set.name()) &&
             (has_chunk_origins(set.files.at(0)) || !set.is_intact());
    };
    std::vector<WeightFile> files;
    for (const WeightSet& set : checkpoint_.sets) {
      if (!is_rank_file(set)) continue;
      files.push_back(set.files[0]);
      reader_.folder().training.names.push_back(set.name());
    }
    std::erase_if(checkpoint_.sets, [&](const WeightSet& set) { return is_rank_file(set) && set.is_intact(); });
    if (!files.empty()) add(assemble_rank_safetensors(files));
  }

  // Counts a subfolder as this checkpoint's training state. Pickles in it that nothing else reads are still judged.
  void claim(const std::string& subfolder, bool reads_pickles) {
    reader_.folder().training.names.push_back(subfolder);
    reader_.folder().training.optimizer_names.push_back(subfolder);
    if (!reads_pickles) return;
    Strings names = reader_.list(subfolder);
    std::erase_if(
        names, [](const std::string& name) { return !name_tables().pickle_files.match(name) && name != ".metadata"; });
    for (std::string& name : names) name = join_path(subfolder, name);
    for (WeightFile& file : reader_.read_other_pickles(names))
      reader_.folder().other_pickles.push_back(std::move(file));
  }

  void add(Assembly assembly) {
    for (WeightFile& file : assembly.pickles) reader_.folder().other_pickles.push_back(std::move(file));
    const Distribution& distribution = assembly.distribution;
    const auto has_failed = [&] { return !distribution.refusal.empty() || !distribution.missing_files.empty(); };
    if (assembly.tensors.empty() && !has_failed()) return;

    WeightSet set;
    set.layout = Layout::distributed;
    set.library = checkpoint_.describes(Library::diffusers) ? Library::diffusers : Library::transformers;
    note_float32_minority(assembly);
    if (is_peft_run(assembly, checkpoint_)) {
      set.library = Library::peft;
      keep_adapter(assembly, checkpoint_);
    }
    WeightFile& whole = set.files.emplace_back();
    whole.name = distribution.folder.empty() ? distribution.tag : distribution.folder;
    if (whole.name.empty()) whole.name = ".";
    if (!has_failed()) whole.tensors = TensorTable(std::move(assembly.tensors));
    whole.metadata.emplace();
    if (!distribution.tag.empty()) (*whole.metadata)[std::string(tag_metadata_key)] = distribution.tag;
    set.distribution = distribution;
    checkpoint_.sets.push_back(std::move(set));
  }

  FolderReader& reader_;
  Checkpoint& checkpoint_;
};

}  // namespace

void refuse_flat_parameters(Distribution& distribution) {
  distribution.refusal = "it holds FSDP1 flat parameters, which have lost the original names and shapes";
  distribution.advice =
      "load it into the same FSDP model on the same number of ranks, then save with StateDictType.FULL_STATE_DICT or "
      "SHARDED_STATE_DICT";
}

void scan_distributed(FolderReader& reader, Checkpoint& checkpoint) { DistributedScan(reader, checkpoint).run(); }

}  // namespace ckpt_doctor
