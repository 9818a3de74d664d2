#include "ranks/layouts.hpp"
#include "ranks/megatron/arguments.hpp"
#include "ranks/megatron/rank_folders.hpp"

namespace ckpt_doctor {
namespace {

bool holds_rank_folders(const Strings& names) {
  return std::ranges::any_of(
      names, [](const std::string& name) { return matches_glob("mp_rank_#*", name) && !has(name, "."); });
}

Assembly assemble_torch_dist(FolderReader& reader, const std::string& subfolder) {
  const Strings names = reader.list(subfolder);
  Assembly assembly;
  assembly.distribution.folder = subfolder;
  if (!contains(names, ".metadata") && !any_matches(names, "*.distcp") && any_matches(names, "*.weight")) {
    assembly.refuse("it is in Megatron's zarr format", "load it in Megatron, and save it as torch_dist");
    return assembly;
  }
  StoredObjects objects;
  assembly = assemble_dcp(reader, subfolder, objects);
  // torch_dist has no nested dictionaries, and saves its arguments under another key.
  if (objects.contains("args") || objects.contains("iteration"))
    assembly.refuse("it is in Megatron's torch_dcp or fsdp_dtensor format",
                    "load it in Megatron, and save it as torch_dist");
  std::erase_if(assembly.tensors, [](const Tensor& tensor) { return has(tensor.name, "_extra_state"); });
  if (!assembly.tensors.empty()) megatron::find_arguments(reader, objects, assembly);
  return assembly;
}

}  // namespace

bool holds_megatron_files(const Strings& names) {
  // Megatron writes metadata.json last, so an unfinished save has only common.pt.
  const bool is_distributed = contains(names, ".metadata") || any_matches(names, "__#_#.distcp");
  const int marks = int{contains(names, "metadata.json")} + int{contains(names, "common.pt")};
  return holds_rank_folders(names) || marks + int{is_distributed} >= 2;
}

Assembly assemble_megatron(FolderReader& reader, const std::string& subfolder) {
  Assembly assembly = holds_rank_folders(reader.list(subfolder)) ? megatron::assemble_rank_folders(reader, subfolder)
                                                                 : assemble_torch_dist(reader, subfolder);
  assembly.distribution.kind = "Megatron-Core";
  assembly.distribution.dialect.name = "megatron";
  if (!subfolder.empty()) add_unread_pickles(reader, subfolder, assembly);
  return assembly;
}

}  // namespace ckpt_doctor
