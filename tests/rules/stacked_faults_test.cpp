#include <fmt/format.h>

#include "support/folder_test.hpp"

namespace ckpt_doctor::testing {
namespace {

// Saves a healthy model with a random stack of repairable faults.
class FaultySave {
 public:
  FaultySave(std::string folder, unsigned seed) : folder_(std::move(folder)), dice_(seed) {}

  // Returns the names of the faults.
  Strings write(const StateDict& healthy, const std::string& config) {
    put_file(join_path(folder_, "config.json"), strikes("config with a BOM") ? "\xEF\xBB\xBF" + config : config);
    is_pickle_ = strikes("pickle");
    const StateDict tensors = wrapped(healthy);
    if (dice_.flip()) {
      write_shards(tensors);
    } else {
      write_weights(file_name(""), tensors);
      if (strikes("stale index")) put_file(index_path(), index_of({{file_name("-00001-of-00009"), tensors}}));
    }
    return faults_;
  }

 private:
  bool strikes(const std::string& fault) {
    if (dice_.between(0, 2) > 0) return false;
    faults_.push_back(fault);
    return true;
  }

  [[nodiscard]] std::string file_name(std::string_view shard) const {
    return is_pickle_ ? fmt::format("pytorch_model{}.bin", shard) : fmt::format("model{}.safetensors", shard);
  }
  [[nodiscard]] std::string index_path() const { return join_path(folder_, file_name("") + ".index.json"); }

  StateDict wrapped(const StateDict& healthy) {
    std::string prefix = strikes("twins") ? "lm." : "";
    const bool has_twins = !prefix.empty();
    for (const char* wrapper : {"base_model.model.", "_orig_mod.", "module.", "_fsdp_wrapped_module."}) {
      if (!has_twins && strikes(wrapper)) prefix.insert(0, wrapper);
    }
    const bool has_inner_wrapper = strikes("checkpointed blocks");
    StateDict tensors;
    for (const auto& [name, array] : healthy) {
      const std::string inner = has_inner_wrapper ? replaced(name, ".mlp.", ".mlp._checkpoint_wrapped_module.") : name;
      tensors[prefix + inner] = array;
      if (has_twins && name.starts_with("model.")) tensors[inner] = array;
    }
    return tensors;
  }

  void write_weights(const std::string& name, const StateDict& tensors) {
    put_file(join_path(folder_, name), is_pickle_ ? faulty_pickle(tensors) : faulty_safetensors(tensors));
  }

  std::string faulty_pickle(const StateDict& tensors) {
    TorchSave save;
    py::Items items;
    const std::uint64_t slack = strikes("oversized storages") ? 64 : 0;
    for (const auto& [name, array] : tensors) {
      const std::string storage = save.storage(array.dtype, dice_.bytes(slack) + array.bytes);
      items.emplace_back(
          name, TorchSave::view(storage, slack / unit_size(array.dtype), array.shape, contiguous_strides(array.shape)));
    }
    std::string root = py::fields(items);
    if (strikes("nested")) root = py::fields({{"state_dict", root}, {"epoch", py::integer(3)}});
    return save.archive(root, strikes("protocol 4") ? 4 : 2);
  }

  std::string faulty_safetensors(const StateDict& tensors) {
    if (dice_.flip() && strikes("pickle under a safetensors name")) return torch_file_of(tensors);
    const std::string bytes = safetensors_of(tensors, strikes("no format") ? "{}" : R"({"format":"pt"})");
    return strikes("trailing bytes") ? bytes + dice_.bytes(dice_.between(1, 40)) : bytes;
  }

  void write_shards(const StateDict& tensors) {
    const std::uint64_t count = dice_.between(2, 4);
    std::map<std::string, StateDict> shards;
    std::uint64_t place = 0;
    for (const auto& tensor : tensors)
      shards[file_name(fmt::format("-{:05}-of-{:05}", place++ % count + 1, count))].insert(tensor);
    for (const auto& [name, part] : shards) write_weights(name, part);

    if (strikes("orphan")) write_weights(file_name("-00002-of-00007"), shards.begin()->second);
    if (strikes("stray placeholders")) {
      StateDict placeholders = tensors;
      for (auto& [name, array] : placeholders) array = {array.dtype, {0}, ""};
      write_weights(file_name(""), placeholders);
    }

    if (strikes("no index")) return;
    if (strikes("index omits a tensor")) shards.begin()->second.erase(shards.begin()->second.begin());
    if (strikes("index of another sharding")) shards = {{file_name("-00001-of-00009"), tensors}};
    const std::string index = index_of(shards);
    put_file(index_path(), strikes("index without metadata") ? replaced(index, "metadata", "other") : index);
  }

  std::string folder_;
  Dice dice_;
  bool is_pickle_ = false;
  Strings faults_;
};

TEST(StackedFaults, OneFixGetsTheTensorsBackAndASecondChangesNothing) {
  const StateDict healthy = llama();
  const std::string config = read_whole_file(fixture_path("healthy/sharded/model/config.json"));
  for (unsigned seed = 0; seed < 80; ++seed) {
    const Workspace workspace;
    const std::string folder = workspace.path("model");
    SCOPED_TRACE(fmt::format("seed {}: {}", seed, join(FaultySave(folder, seed).write(healthy, config), ", ")));

    const Result repair = run_tool({folder, "--fix", "--strict"});
    EXPECT_EQ(repair.status, 0) << repair.out << repair.err;
    if (repair.status != 0) continue;
    EXPECT_EQ(load_saved(folder), healthy) << repair.out;

    const auto repaired = snapshot(folder);
    const Result second = run_tool({folder, "--fix", "--strict"});
    EXPECT_EQ(second.status, 0) << second.out;
    EXPECT_TRUE(snapshot(folder) == repaired) << second.out;
  }
}

}  // namespace
}  // namespace ckpt_doctor::testing
