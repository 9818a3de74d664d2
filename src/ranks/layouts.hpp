#pragma once

#include "ranks/assembly.hpp"

// The reader of each trainer's layout. Subfolders are relative to the checkpoint, and "" is the checkpoint itself.
namespace ckpt_doctor {

Assembly assemble_zero(FolderReader& reader, const std::string& subfolder);

// What a distributed checkpoint holds besides tensors, by key. Each is a torch.save of one Python object.
struct StoredObject {
  std::string file;  // relative to the checkpoint
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
};
using StoredObjects = std::map<std::string, StoredObject>;

bool holds_dcp_files(const Strings& names);

// Nothing is assembled, and no refusal given, for a folder that holds only an optimizer.
Assembly assemble_dcp(FolderReader& reader, const std::string& subfolder, StoredObjects& objects);
// Only the files, with their defects, of one that does not hold the model.
Assembly read_dcp_state(FolderReader& reader, const std::string& subfolder);
void refuse_flat_parameters(Distribution& distribution);

// From the shard-0000R-model-....safetensors files of HuggingFaceStorageWriter.
Assembly assemble_rank_safetensors(const std::vector<WeightFile>& files);

// Notes in the assembly of a distributed checkpoint that torchtitan saved it, if that is so.
void recognise_torchtitan(const StoredObjects& objects, const Checkpoint& checkpoint, Assembly& assembly);

bool holds_verl_files(const Strings& names);
Assembly assemble_verl(FolderReader& reader);

// Whether a folder is one step of Megatron-Core, in any format.
bool holds_megatron_files(FolderReader& reader, const std::string& subfolder);
Assembly assemble_megatron(FolderReader& reader, const std::string& subfolder);

// The files with Meta's names for which params.json is the config.
Strings meta_files_among(const Strings& names);
Assembly assemble_meta(FolderReader& reader, const JsonFile& params);

}  // namespace ckpt_doctor
