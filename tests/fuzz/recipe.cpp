#include "fuzz/recipe.hpp"

#include <array>
#include <filesystem>

#include "support/cases.hpp"
#include "support/files.hpp"

namespace ckpt_doctor::fuzz {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t most_steps = 6;

constexpr auto usual_names = std::to_array<std::string_view>(
    {"model.safetensors", "pytorch_model.bin", "model.fp16.safetensors", "model-00001-of-00002.safetensors",
     "model-00002-of-00002.safetensors", "model-00001-of-00001.safetensors", "model-00003-of-00003.safetensors",
     "pytorch_model-00001-of-00002.bin", "model.safetensors.index.json", "pytorch_model.bin.index.json",
     "adapter_model.safetensors", "adapter_model.bin", "adapter_config.json", "config.json", "optimizer.pt",
     "consolidated.safetensors", "diffusion_pytorch_model.safetensors", "diffusion_pytorch_model.bin"});

constexpr auto repair_flags = std::to_array<std::string_view>(
    {"--unsafe-fixes", "--keep-tied", "--deep", "--recursive", "--target vllm,mergekit,llama.cpp",
     "--target transformers4,transformers5", "--dtype float16", "--ignore pickle-weights"});

const Strings& files_of_fixture(const std::string& fixture) {
  static std::map<std::string, Strings> known;
  const auto [files, is_new] = known.try_emplace(fixture);
  if (!is_new) return files->second;
  for (const auto& [name, bytes] : testing::snapshot(testing::fixture_path(fixture + "/model")))
    files->second.push_back(name);
  return files->second;
}

void take_step(const std::vector<std::string_view>& words, MixedFolder& folder) {
  const std::string last = join_path(folder.path, words.back());
  const bool is_file = status_of(last).type == FileType::regular;
  if (words[0] == "flag" && !contains(folder.flags, words.at(1)))
    folder.flags.insert(folder.flags.end(), words.begin() + 1, words.end());
  if (words[0] == "remove" && is_file) fs::remove(last);
  if (words[0] == "cut" && is_file) fs::resize_file(last, status_of(last).size / 2);
  if (words[0] == "copy") {
    fs::create_directories(parent_of(last));
    write_whole_file(last, read_whole_file(testing::fixture_path(std::string(words.at(1)))));
  }
  if (words[0] == "merge") {
    fs::copy(testing::fixture_path(std::string(words.at(1)) + "/model"), folder.path,
             fs::copy_options::recursive | fs::copy_options::skip_existing);
  }
}

std::string any_step(const std::string& start, Random& random) {
  static const Strings fixtures = recipe_seeds();
  const std::string& donor = any_in(fixtures, random);
  const std::string& gift = any_in(files_of_fixture(donor), random);
  const std::string_view name =
      random() % 2 == 0 ? any_in(files_of_fixture(start), random) : any_in(usual_names, random);
  switch (random() % 8) {
    case 0:
    case 1:
      return "merge " + donor;
    case 2:
      return fmt::format("copy {}/model/{} {}", donor, gift, gift);
    case 3:
      return fmt::format("copy {}/model/{} {}", donor, gift, name);
    case 4:
      return fmt::format("copy {}/model/{} {}", start, any_in(files_of_fixture(start), random), name);
    case 5:
      return fmt::format("{} {}", random() % 3 == 0 ? "cut" : "remove", name);
    case 6:
      return fmt::format("flag --keep {}", name);
    default:
      return fmt::format("flag {}", any_in(repair_flags, random));
  }
}

}  // namespace

MixedFolder follow_recipe(const testing::Workspace& workspace, std::string_view recipe) {
  const auto lines = split(trim(recipe), '\n');
  MixedFolder folder{workspace.copy(std::string(lines[0])), {}};
  for (std::size_t i = 1; i < lines.size(); ++i) take_step(split(lines[i], ' '), folder);
  return folder;
}

std::string mutate_recipe(std::string_view recipe, Random& random) {
  const auto parts = split(trim(recipe), '\n');
  Strings lines(parts.begin(), parts.end());
  if (lines.size() > 1 + random() % (2 * most_steps) || lines.size() > most_steps)
    lines.erase(lines.begin() + 1 + static_cast<std::ptrdiff_t>(random() % (lines.size() - 1)));
  lines.push_back(any_step(lines[0], random));
  return join(lines, "\n") + "\n";
}

Strings recipe_seeds() { return testing::fixture_names(); }

}  // namespace ckpt_doctor::fuzz
