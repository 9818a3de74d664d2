#include "ranks/distributed.hpp"

#include <cerrno>
#include <nlohmann/json.hpp>
#include <set>

#include "analysis/conversion/conversion.hpp"
#include "analysis/conversion/native.hpp"
#include "analysis/loaders/module_names.hpp"
#include "analysis/loaders/name_tables.hpp"
#include "base/executor.hpp"
#include "formats/json/json.hpp"
#include "ranks/dcp/rank_safetensors.hpp"
#include "ranks/layouts.hpp"
#include "ranks/peft_run.hpp"

namespace ckpt_doctor {
namespace {

constexpr const char* megatron_tracker = "latest_checkpointed_iteration.txt";

bool holds_zero_files(const Strings& names) { return any_matches(names, "*mp_rank_#_*_states.pt"); }

class DistributedScan {
 public:
  DistributedScan(FolderReader& reader, Checkpoint& checkpoint) : reader_(reader), checkpoint_(checkpoint) {}

  void run() {
    scan_zero();
    if (!scan_megatron()) scan_dcp();
    if (awaits_weights()) scan_torchtitans_steps();
    if (holds_verl_files(checkpoint_.folder->entries)) add(assemble_verl(reader_));
    // Beside verl's actor and critic lies the state of its data loader.
    if (contains(checkpoint_.folder->entries, "data.pt") &&
        holds_verl_files(reader_.try_to_list("actor").value_or(Strings())))
      claim("data.pt");
    scan_meta();
    scan_rank_safetensors();
    if (any_matches(checkpoint_.folder->entries, "pytorch_model_fsdp*_rank#.bin")) {
      Assembly flat;
      flat.distribution.kind = "FSDP1 local state";
      refuse_flat_parameters(flat.distribution);
      add(std::move(flat));
    }
  }

 private:
  // The step that a tracker file names; "" if there is none.
  std::string read_tracker(const std::string& name) {
    if (!contains(checkpoint_.folder->entries, name) || reader_.type_of(name) == FileType::folder) return "";
    const WeightFile tracker = reader_.open(name);
    std::string step;
    const auto defect =
        tracker.file ? defect_while([&] { step = trim(tracker.file->peek(0, 256)); }) : tracker.defects.at(0);
    // A special file or a loop of links under that name is no trainer's.
    const FileStatus& status = checkpoint_.folder->listing.at(name);
    if (defect && status.type != FileType::special && status.error != ELOOP) reader_.note_defect(name, *defect);
    return step;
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
    std::string tracker = "latest";
    std::string& latest = reader_.folder().training.latest_tag = read_tracker(tracker);
    // ds_to_universal.py leaves the save that it converts, which users then delete.
    if (const std::string universal = read_tracker("latest_universal");
        !universal.empty() && !contains(checkpoint_.folder->entries, latest)) {
      tracker = "latest_universal";
      latest = universal;
    }
    if (holds_zero_files(checkpoint_.folder->entries)) {
      if (contains(checkpoint_.folder->entries, "zero")) claim("zero");
      return add(assemble_zero(reader_, ""));
    }
    const Strings tags = find_tags();
    if (tags.empty() && !latest.starts_with("global_step") && latest != "pytorch_model") return;
    Distribution absent{.kind = "DeepSpeed ZeRO"};
    absent.is_deepspeed = true;
    add_latest_of(tags, tracker, absent, assemble_zero);
  }

  [[nodiscard]] bool awaits_weights() const {
    return checkpoint_.sets.empty() && checkpoint_.describes(Library::transformers);
  }

  // torchtitan has no tracker, and its user adds the config.
  void scan_torchtitans_steps() {
    const Strings steps = filtered(checkpoint_.folder->entries, [&](const std::string& name) {
      return matches_glob("step-#", name) && holds_dcp_files(reader_.list(name));
    });
    if (steps.empty()) return;
    add_latest_of(steps, "", {}, [&](FolderReader& reader, const std::string& step) {
      StoredObjects objects;
      Assembly assembly = assemble_dcp(reader, step, objects);
      recognise_torchtitan(objects, checkpoint_, assembly);
      add_unread_pickles(reader, step, assembly);
      return assembly;
    });
  }

  // Returns whether the folder is Megatron's.
  bool scan_megatron() {
    const Strings& entries = checkpoint_.folder->entries;
    if (holds_megatron_files(reader_, "")) {
      for (const std::string& name : entries) {
        const bool is_state = is_one_of(name, {"common.pt", "metadata.json", "train_state.pt", "run_config.yaml"});
        if (is_state || name.starts_with("mp_rank_")) claim(name);
      }
      add(assemble_megatron(reader_, ""));
      return true;
    }
    const auto is_step = [&](const std::string& name) {
      if (!suggests_rank_folder(name)) return false;
      return holds_megatron_files(reader_, name) ||
             (name != "weights" && holds_dcp_files(reader_.try_to_list(name).value_or(Strings())));
    };
    // As NeMo and verl lay it out.
    for (const std::string name : {"weights", "dist_ckpt"}) {
      if (!contains(entries, name) || !is_step(name)) continue;
      claim(name);
      add(assemble_megatron(reader_, name));
      return true;
    }
    // verl has the same tracker, for folders of other names. Without it or a config, each step is a checkpoint of its
    // own.
    const std::string named = read_tracker(megatron_tracker);
    const bool has_steps = any_matches(entries, "iter_#") || contains(entries, "release");
    if (!has_steps || (named.empty() && !(awaits_weights() && std::ranges::any_of(entries, is_step)))) return false;
    const auto number = parse_number(named);
    reader_.folder().training.latest_tag = number ? fmt::format("iter_{:07}", *number) : named;
    // ms-swift saves nothing else there, if it is asked only for safetensors.
    if (const std::string& step = checkpoint_.folder->training.latest_tag;
        !step.empty() && contains(entries, step) && reader_.list(step) == Strings{"common.pt"}) {
      claim(step);
      Assembly arguments;
      add_unread_pickles(reader_, step, arguments);
      add(std::move(arguments));
      return true;
    }
    add_latest_of(filtered(entries, is_step), megatron_tracker, {.kind = "Megatron-Core"}, assemble_megatron);
    return true;
  }

  // Of a run's steps, one is the model. `absent` describes it if the tracker names none of them.
  void add_latest_of(Strings tags, const std::string& tracker, const Distribution& absent,
                     const std::function<Assembly(FolderReader&, const std::string&)>& assemble) {
    const std::string& latest = checkpoint_.folder->training.latest_tag;
    const std::string chosen = latest.empty() ? tags.back() : latest;
    Assembly assembly{absent};
    if (contains(tags, chosen)) {
      assembly = assemble(reader_, chosen);
    } else {
      assembly.distribution.missing_files = {chosen + "/"};
      assembly.distribution.is_folder_absent = true;
    }
    for (const std::string& tag : tags) {
      claim(tag);
      if (tag != chosen) add_unread_pickles(reader_, tag, assembly);
    }
    std::erase(tags, chosen);
    assembly.distribution.tag = chosen;
    assembly.distribution.tracker = tracker;
    assembly.distribution.is_tag_guessed = latest.empty() && !tags.empty();
    assembly.distribution.other_tags = tags;
    add(std::move(assembly));
  }

  void scan_dcp() {
    const auto is_dcp = [](const Strings& names) { return holds_dcp_files(names) || contains(names, ".metadata"); };
    const auto assemble = [&](const std::string& subfolder) {
      StoredObjects objects;
      Assembly assembly = assemble_dcp(reader_, subfolder, objects);
      recognise_torchtitan(objects, checkpoint_, assembly);
      if (subfolder.empty() && contains(checkpoint_.folder->entries, "meta.pt")) {
        assembly.distribution.kind = "Lightning";
        claim("meta.pt");
      }
      return assembly;
    };
    if (holds_dcp_files(checkpoint_.folder->entries)) add(assemble(""));
    for (const std::string& name : checkpoint_.folder->entries) {
      if (!name_tables().is_training_state(name)) continue;
      const Strings names = reader_.list(name);
      // A save that was killed may have made only the folder.
      const bool is_unwritten =
          matches_glob("optimizer_#", name) && names.empty() && reader_.type_of(name) == FileType::folder;
      if (!is_dcp(names) && !is_unwritten) continue;
      // A save without collectives has a metadata file for each rank, and those are not read.
      Assembly assembly = name == "pytorch_model_fsdp_0"    ? assemble(name)
                          : contains(names, "__0.metadata") ? Assembly()
                                                            : read_dcp_state(reader_, name);
      add_unread_pickles(reader_, name, assembly);
      add(std::move(assembly));
      claim(name);
    }
  }

  // Training scripts give their own settings the name params.json too.
  void scan_meta() {
    const Strings& entries = checkpoint_.folder->entries;
    const std::string& name = config_name(Library::mistral);
    if (!contains(entries, name) || (!any_matches(entries, "consolidated*") && meta_files_among(entries).empty()))
      return;
    const JsonFile& params = *reader_.folder().params.emplace(reader_.open_json(name));
    if (conversion::describes_native_model(params) && !meta_files_among(entries).empty())
      add(assemble_meta(reader_, params));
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

  // Counts a file or a subfolder as this checkpoint's training state.
  void claim(const std::string& name) {
    reader_.folder().training.names.push_back(name);
    reader_.folder().training.optimizer_names.push_back(name);
  }

  void add(Assembly assembly) {
    for (WeightFile& file : assembly.pickles) reader_.folder().other_pickles.push_back(std::move(file));
    const Distribution& distribution = assembly.distribution;
    if (assembly.tensors.empty() && !assembly.has_failed()) return;

    WeightSet set;
    set.layout = Layout::distributed;
    set.library = checkpoint_.describes(Library::diffusers) ? Library::diffusers : Library::transformers;
    if (!distribution.training_dtype)
      assembly.distribution.kept_in_float32 = conversion::float32_minority_of(assembly.tensors);
    if (distribution.dialect.name.empty() && is_peft_run(assembly, checkpoint_)) {
      set.library = Library::peft;
      keep_adapter(assembly, checkpoint_);
    }
    WeightFile& whole = set.files.emplace_back();
    whole.name = distribution.folder.empty() ? distribution.tag : distribution.folder;
    if (whole.name.empty()) whole.name = ".";
    if (!assembly.has_failed()) whole.tensors = TensorTable(std::move(assembly.tensors));
    whole.metadata.emplace();
    if (!distribution.tag.empty()) (*whole.metadata)[std::string(tag_metadata_key)] = distribution.tag;
    set.distribution = std::move(assembly.distribution);
    checkpoint_.sets.push_back(std::move(set));
  }

  FolderReader& reader_;
  Checkpoint& checkpoint_;
};

}  // namespace

bool suggests_rank_folder(std::string_view name) {
  return matches_glob("iter_#", name) || matches_glob("mp_rank_#*", name) ||
         is_one_of(name, {"release", "weights", "dist_ckpt"});
}

void scan_distributed(FolderReader& reader, Checkpoint& checkpoint) { DistributedScan(reader, checkpoint).run(); }

}  // namespace ckpt_doctor
