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

// Healthy fixtures that are a config and one set of safetensors. For an unknown class, a prefix need be no fault.
Strings plain_healthy_fixtures() {
  const auto has_known_class = [](const std::string& config) {
    return !has(config, "custom_") && !has(config, "auto_map") && !has(config, "transformers_weights");
  };
  Strings folders;
  for (const std::string& name : list_folder(fixture_path("healthy"))) {
    const std::string folder = fixture_path("healthy/" + name + "/model");
    const Strings files = list_folder(folder);
    const bool has_weights = contains(files, "model.safetensors") || contains(files, "model.safetensors.index.json");
    if (has_weights && contains(files, "config.json") && has_known_class(read_whole_file(folder + "/config.json")))
      folders.push_back(folder);
  }
  return folders;
}

// Faults after which the weights may be lost, or a wrong set may look like the model.
void add_hazards(const std::string& folder, const StateDict& older, Dice& dice, Strings& faults) {
  Strings weights = list_folder(folder);
  std::erase_if(weights, [](const std::string& name) { return name.ends_with(".json"); });
  const auto has_any = [&](std::string_view part) {
    const Strings names = list_folder(folder);
    return std::any_of(names.begin(), names.end(), [&](const std::string& name) { return has(name, part); });
  };
  if (dice.flip()) {
    const std::string victim = join_path(folder, weights.at(dice.between(0, weights.size() - 1)));
    std::string bytes = read_whole_file(victim);
    const std::uint64_t harm = dice.between(0, 3);
    if (harm == 0) std::fill(bytes.begin(), bytes.end(), '\0');
    put_file(victim, harm == 0 ? bytes : bytes.substr(0, dice.between(0, bytes.size() - 1)));
    faults.push_back(fmt::format("{} is {}", base_name(victim), harm == 0 ? "zeroed" : "cut"));
  }
  const std::uint64_t rival = dice.between(0, 3);
  if (rival == 0 && !contains(weights, "model.safetensors")) {
    put_file(folder + "/model.safetensors", safetensors_of(older));
    faults.emplace_back("an older single file");
  } else if (rival == 1 && !has_any("safetensors.index") && !has_any("model-0")) {
    put_file(folder + "/model-00001-of-00001.safetensors", safetensors_of(older));
    put_file(folder + "/model.safetensors.index.json", index_of({{"model-00001-of-00001.safetensors", older}}));
    faults.emplace_back("older shards");
  } else if (rival == 2 && !contains(weights, "pytorch_model.bin")) {
    put_file(folder + "/pytorch_model.bin", torch_file_of(older));
    faults.emplace_back("an older pickle");
  }
}

// A repair may leave out one name of a tie.
bool holds_the_weights(const StateDict& found, const StateDict& wanted) {
  const auto is_found = [&](const auto& tensor) {
    const auto is_equal = [&](const auto& other) { return other.second == tensor.second; };
    return found.contains(tensor.first) ? found.at(tensor.first) == tensor.second
                                        : std::any_of(found.begin(), found.end(), is_equal);
  };
  return found.size() <= wanted.size() && std::all_of(wanted.begin(), wanted.end(), is_found);
}

TEST(StackedFaults, AFixLeavesTheWeightsAloneOrGivesBackTheOriginalOnes) {
  const Strings fixtures = plain_healthy_fixtures();
  ASSERT_GE(fixtures.size(), 10U);
  unsigned repaired = 0;
  constexpr unsigned rounds = 300;
  for (unsigned seed = 0; seed < rounds; ++seed) {
    const std::string& source = fixtures[seed % fixtures.size()];
    const StateDict healthy = load_saved(source);
    const auto has_no_storage_class = [](const auto& tensor) { return info(tensor.second.dtype).storage_name.empty(); };
    if (std::any_of(healthy.begin(), healthy.end(), has_no_storage_class)) continue;
    const Workspace workspace;
    const std::string folder = workspace.path("model");
    Strings faults = FaultySave(folder, seed).write(healthy, read_whole_file(source + "/config.json"));
    Dice dice(seed + rounds);
    add_hazards(folder, retrained(healthy), dice, faults);
    SCOPED_TRACE(fmt::format("seed {}, {}: {}", seed, source, join(faults, ", ")));

    const auto weight_files = [&] {
      auto files = snapshot(folder);
      files.erase("config.json");
      return files;
    };
    const auto before = weight_files();
    const Result result = run_tool({folder, "--fix"});
    EXPECT_NE(result.status, 2) << result.err;
    if (weight_files() == before) continue;
    ++repaired;
    const bool is_pickle = !status_of(folder + "/model.safetensors").exists() &&
                           !status_of(folder + "/model.safetensors.index.json").exists();
    ASSERT_FALSE(is_pickle) << result.out;
    EXPECT_TRUE(holds_the_weights(load_saved(folder), healthy)) << result.out;
  }
  EXPECT_GT(repaired, rounds / 10);
}

}  // namespace
}  // namespace ckpt_doctor::testing
