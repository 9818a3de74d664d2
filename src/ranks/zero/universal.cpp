#include "base/executor.hpp"
#include "formats/torch/torch_tensor.hpp"
#include "model/views.hpp"
#include "ranks/zero/group.hpp"

namespace ckpt_doctor::zero {

void add_universal_masters(FolderReader& reader, const ModelFile& model, Assembly& assembly) {
  std::vector<const NamedShape*> parameters;
  for (const auto& group : model.groups) {
    for (const NamedShape& parameter : group) parameters.push_back(&parameter);
  }
  std::vector<WeightFile> files(parameters.size());
  assembly.tensors.resize(parameters.size());
  parallel_for(Work::waiting, parameters.size(), [&](std::size_t i) {
    const auto& [name, shape] = *parameters[i];
    const std::string path = join_path(assembly.distribution.folder, "zero/" + name + "/fp32.pt");
    files[i] = read_rank_file(reader, path, [&, &own_name = name, &own_shape = shape](TorchFile& torch) {
      // From stage 3 it is bare and flat. Otherwise it has the whole shape, which may be larger than any rank's.
      const bool is_flat = is_pickled_tensor(torch.root());
      Tensor tensor = dense_tensor(torch, is_flat ? torch.root() : torch.root()["param"]);
      tensor.name = own_name;
      assembly.tensors[i] = is_flat ? reshape(std::move(tensor), own_shape) : std::move(tensor);
    });
  });
  for (WeightFile& file : files) assembly.add_rank_file(std::move(file));
  if (parameters.empty()) assembly.refuse("its model file has no param_shapes", "convert the save again");
}

}  // namespace ckpt_doctor::zero
