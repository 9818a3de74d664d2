#include <nlohmann/json.hpp>

#include "ranks/layouts.hpp"
#include "ranks/megatron/arguments.hpp"
#include "ranks/megatron/rank_folders.hpp"

namespace ckpt_doctor {
namespace {

using megatron::is_rank_folder;

bool names_backend(FolderReader& reader, const std::string& subfolder) {
  if (!contains(reader.try_to_list(subfolder).value_or(Strings()), "metadata.json")) return false;
  const auto metadata =
      FolderReader(reader.source(), reader.folder().path).open_json(join_path(subfolder, "metadata.json"))->value;
  return metadata && metadata->contains("sharded_backend");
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

bool holds_megatron_files(FolderReader& reader, const std::string& subfolder) {
  const Strings names = reader.try_to_list(subfolder).value_or(Strings());
  // Other trainers have such folders, for files of other names.
  const auto is_its_rank = [&](const std::string& name) {
    if (!is_rank_folder(name)) return false;
    const Strings files = reader.list(join_path(subfolder, name));
    return files.empty() || any_matches(files, "model*_rng.pt");
  };
  if (std::ranges::any_of(names, is_rank_folder)) return std::ranges::any_of(names, is_its_rank);
  const bool is_distributed = contains(names, ".metadata") || holds_dcp_files(names);
  // Megatron writes metadata.json last, so an unfinished save has only common.pt.
  return (is_distributed && contains(names, "common.pt")) || names_backend(reader, subfolder);
}

Assembly assemble_megatron(FolderReader& reader, const std::string& subfolder) {
  Assembly assembly = std::ranges::any_of(reader.list(subfolder), is_rank_folder)
                          ? megatron::assemble_rank_folders(reader, subfolder)
                          : assemble_torch_dist(reader, subfolder);
  // A script's own distributed checkpoint may have a common.pt too.
  const auto is_its = [](const Tensor& tensor) {
    return has(tensor.name, ".linear_fc") || has(tensor.name, ".linear_qkv");
  };
  if (!assembly.tensors.empty() && !assembly.distribution.dialect.arguments &&
      std::ranges::none_of(assembly.tensors, is_its) && !names_backend(reader, subfolder)) {
    assembly.distribution.dialect = {};
    return assembly;
  }
  assembly.distribution.kind = "Megatron-Core";
  assembly.distribution.dialect.name = "megatron";
  if (!subfolder.empty()) add_unread_pickles(reader, subfolder, assembly);
  return assembly;
}

}  // namespace ckpt_doctor
