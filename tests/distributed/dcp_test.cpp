#include <fmt/format.h>

#include "ckpt_doctor/io/limits.hpp"
#include "ckpt_doctor/scan/chunks.hpp"
#include "support/folder_test.hpp"

namespace ckpt_doctor::testing {
namespace {

struct Cell {
  Shape origin;
  Shape extent;
};

// Cuts a shape into a random grid. Cuts may coincide, which leaves empty cells, as uneven sharding does.
std::vector<Cell> random_grid(const Shape& shape, Dice& dice) {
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

Array cut_out(const Array& whole, const Cell& cell) {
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

// A PyTorch distributed checkpoint as accelerate saves it, under one more `model.` level.
class DcpSave {
 public:
  explicit DcpSave(std::uint64_t rank_count) : files_(rank_count) {}

  void add(const std::string& name, const Array& array, const std::vector<Cell>& cells) {
    const std::string key = py::text("model." + name);
    Strings chunks;
    for (const Cell& cell : cells) {
      chunks.push_back(
          record("ChunkStorageMetadata", {{"offsets", py::size(cell.origin)}, {"sizes", py::size(cell.extent)}}));
      if (product(cell.extent) > 0) store(key, cell.origin, cut_out(array, cell));
    }
    const std::string properties = py::instance(py::global(metadata_module, "TensorProperties"),
                                                py::tuple({py::global("torch", info(array.dtype).torch_name)}));
    tensors_.emplace_back(
        key, record("TensorStorageMetadata",
                    {{"properties", properties}, {"size", py::size(array.shape)}, {"chunks", py::list(chunks)}}));
    paths_.emplace_back(key, py::tuple({py::text("model"), py::text(name)}));
  }

  void write(const std::string& checkpoint) const {
    const std::string folder = checkpoint + "/pytorch_model_fsdp_0/";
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
    places_.emplace_back(record("MetadataIndex", {{"fqn", key}, {"offset", py::size(origin)}}),
                         py::instance(py::global("torch.distributed.checkpoint.filesystem", "_StorageInfo"),
                                      py::fields({{"relative_path", py::text(file_of(rank))},
                                                  {"offset", py::integer(files_[rank].size())},
                                                  {"length", py::integer(bytes.size())}})));
    files_[rank] += bytes;
  }

  Strings files_;
  py::Items tensors_;
  py::Items paths_;
  py::Items places_;
};

class Dcp : public FolderTest {
 protected:
  void SetUp() override { put("config.json", R"({"model_type": "custom_net"})"); }

  void save_matrix(const std::vector<Cell>& cells) const {
    DcpSave save(2);
    save.add("proj.weight", Dice(0).floats({4, 4}), cells);
    save.write(model);
  }
};

TEST(Chunks, TheSearchForOverlapsIsBounded) {
  constexpr std::uint64_t columns = 6400;
  static_assert(columns * (columns - 1) / 2 > limits::chunk_pairs.most);
  Tensor column{.shape = {2, 1}};
  column.pieces.push_back({.storage = std::make_shared<Storage>(), .count = 2});
  std::vector<Chunk> chunks;
  for (std::uint64_t place = 0; place < columns; ++place) chunks.push_back({{0, place}, column});
  const auto join_them = [&] { join_chunks("w", {2, columns}, column.dtype, chunks); };
  EXPECT_THAT(join_them, ::testing::ThrowsMessage<FormatError>(HasSubstr(limits::chunk_pairs.complaint())));
}

TEST_F(Dcp, RandomModelsComeBackFromRandomGrids) {
  for (unsigned seed = 0; seed < 30; ++seed) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    Dice dice(seed);
    DcpSave save(dice.between(1, 9));
    StateDict wanted;
    for (std::uint64_t count = dice.between(1, 4); count > 0; --count) {
      Array array{std::array{DType::f32, DType::bf16, DType::i64, DType::u8}.at(dice.between(0, 3)), {}, ""};
      array.shape.resize(dice.between(0, 3));
      for (std::uint64_t& size : array.shape) size = dice.between(2, 7);
      array.bytes = dice.bytes(product(array.shape) * unit_size(array.dtype));
      const std::string name = fmt::format("part_{}.weight", count);
      save.add(name, array, random_grid(array.shape, dice));
      wanted[name] = array;
    }
    model = workspace.path(std::to_string(seed));
    save.write(model);
    expect_repair();
    EXPECT_EQ(load_saved(model), wanted);
  }
}

TEST_F(Dcp, RefusesChunksThatLeaveAGap) {
  save_matrix({{{0, 0}, {2, 4}}, {{3, 0}, {1, 4}}});
  expect_refusal();
}

TEST_F(Dcp, RefusesAnOverlapThatMakesUpForAGap) {
  save_matrix({{{0, 0}, {4, 2}}, {{0, 0}, {2, 4}}});
  expect_refusal();
  save_matrix({{{0, 0}, {4, 2}}, {{2, 0}, {2, 4}}});
  expect_refusal();
}

TEST_F(Dcp, RefusesARankFileThatWasCutShort) {
  save_matrix({{{0, 0}, {2, 4}}, {{2, 0}, {2, 4}}});
  std::filesystem::resize_file(in_model("pytorch_model_fsdp_0/__1_0.distcp"), 100);
  EXPECT_THAT(check().out, HasSubstr("__1_0.distcp ends before its chunk"));
  expect_refusal();
}

TEST_F(Dcp, TheConfigsDtypeRoundsToNearestEven) {
  put("config.json", R"({"model_type": "custom_net", "dtype": "bfloat16"})");
  DcpSave save(2);
  save.add("w.weight", {DType::f32, {2}, raw_bytes<std::uint32_t>({0x3F808000, 0x3F818000})}, {{{0}, {1}}, {{1}, {1}}});
  save.write(model);
  expect_repair();
  EXPECT_EQ(load_saved(model).at("w.weight"), (Array{DType::bf16, {2}, raw_bytes<std::uint16_t>({0x3F80, 0x3F82})}));
}

}  // namespace
}  // namespace ckpt_doctor::testing
