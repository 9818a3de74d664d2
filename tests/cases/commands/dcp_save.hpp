#pragma once

#include <fmt/format.h>

#include "base/path.hpp"
#include "support/state_dict.hpp"
#include "support/torch_save.hpp"

namespace ckpt_doctor::testing {

struct Cell {
  Shape origin;
  Shape extent;
};

inline Array cut_out(const Array& whole, const Cell& cell) {
  Array part{whole.dtype, cell.extent, ""};
  const Shape outer = contiguous_strides(whole.shape);
  const Shape inner = contiguous_strides(cell.extent);
  for (std::uint64_t element = 0; element < product(cell.extent); ++element) {
    std::uint64_t place = 0;
    for (std::size_t axis = 0; axis < outer.size(); ++axis)
      place += (cell.origin[axis] + element / inner[axis] % cell.extent[axis]) * outer[axis];
    part.bytes += whole.bytes.substr(place * unit_size(whole.dtype), unit_size(whole.dtype));
  }
  return part;
}

// Cuts a shape into a random grid. Cuts may coincide, which leaves empty cells, as uneven sharding does.
inline std::vector<Cell> random_grid(const Shape& shape, Dice& dice) {
  std::vector<Cell> cells(1);
  for (const std::uint64_t size : shape) {
    Shape cuts{0, size};
    for (std::uint64_t count = dice.between(0, 2); count > 0; --count) cuts.push_back(dice.between(0, size));
    std::sort(cuts.begin(), cuts.end());
    std::vector<Cell> finer;
    for (const Cell& cell : cells) {
      for (std::size_t i = 1; i < cuts.size(); ++i) {
        Cell& part = finer.emplace_back(cell);
        part.origin.push_back(cuts[i - 1]);
        part.extent.push_back(cuts[i] - cuts[i - 1]);
      }
    }
    cells = finer;
  }
  return cells;
}

// A PyTorch distributed checkpoint as accelerate saves it, under one more `model.` level.
class DcpSave {
 public:
  explicit DcpSave(std::uint64_t rank_count) : files_(rank_count) {}

  // Each tensor in one chunk.
  DcpSave& add(const StateDict& tensors, const std::string& dictionary = "model") {
    for (const auto& [name, array] : tensors) add(name, array, {{Shape(array.shape.size()), array.shape}}, dictionary);
    return *this;
  }

  void add(const std::string& name, const Array& array, const std::vector<Cell>& cells,
           const std::string& dictionary = "model") {
    const std::string key = py::text(dictionary.empty() ? name : dictionary + "." + name);
    Strings chunks;
    for (const Cell& cell : cells) {
      chunks.push_back(
          record("ChunkStorageMetadata", {{"offsets", py::size(cell.origin)}, {"sizes", py::size(cell.extent)}}) +
          after_record_);
      if (product(cell.extent) > 0) store(key, cell.origin, cut_out(array, cell));
    }
    const std::string properties = py::instance(py::global(metadata_module, "TensorProperties"),
                                                py::tuple({py::global("torch", info(array.dtype).torch_name)}));
    tensors_.emplace_back(
        key, record("TensorStorageMetadata",
                    {{"properties", properties}, {"size", py::size(array.shape)}, {"chunks", py::list(chunks)}}));
    if (!dictionary.empty()) paths_.emplace_back(key, py::tuple({py::text(dictionary), py::text(name)}));
  }

  // Stores each later record in the pickle's memo and recalls it, which keeps it from being folded.
  void recall_records() { after_record_ = {'q', 0, '0', 'h', 0}; }

  void write(const std::string& checkpoint, const std::string& subfolder = "pytorch_model_fsdp_0") const {
    const std::string folder = with_slash(join_path(checkpoint, subfolder));
    for (std::size_t rank = 0; rank < files_.size(); ++rank) put_file(folder + file_of(rank), files_[rank]);
    const std::string metadata = record("Metadata", {{"state_dict_metadata", py::dict(tensors_)},
                                                     {"planner_data", py::dict(paths_)},
                                                     {"storage_data", py::dict(places_)}});
    put_file(folder + ".metadata", py::dumps(metadata, 4));
  }

 private:
  static constexpr std::string_view metadata_module = "torch.distributed.checkpoint.metadata";

  static std::string file_of(std::size_t rank) { return fmt::format("__{}_0.distcp", rank); }
  static std::string record(std::string_view type, const py::Items& fields) {
    return py::instance(py::global(metadata_module, type), py::fields(fields));
  }

  void store(const std::string& key, const Shape& origin, const Array& chunk) {
    const std::size_t rank = places_.size() % files_.size();
    TorchSave save;
    const std::string value = save.tensor(chunk);
    const std::string bytes = save.archive(value);
    places_.emplace_back(record("MetadataIndex", {{"fqn", key}, {"offset", py::size(origin)}}) + after_record_,
                         py::instance(py::global("torch.distributed.checkpoint.filesystem", "_StorageInfo"),
                                      py::fields({{"relative_path", py::text(file_of(rank))},
                                                  {"offset", py::integer(files_[rank].size())},
                                                  {"length", py::integer(bytes.size())}})) +
                             after_record_);
    files_[rank] += bytes;
  }

  std::string after_record_;
  Strings files_;
  py::Items tensors_;
  py::Items paths_;
  py::Items places_;
};

}  // namespace ckpt_doctor::testing
