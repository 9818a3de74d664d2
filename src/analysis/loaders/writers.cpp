#include "analysis/loaders/writers.hpp"

#include <fmt/core.h>

#include <tuple>

#include "analysis/loaders/loaders.hpp"
#include "formats/json/json.hpp"

namespace ckpt_doctor {
namespace {

std::pair<std::uint64_t, std::uint64_t> major_and_minor(std::string_view version) {
  const auto parts = split(version, '.');
  return {parse_number(parts[0]).value_or(0), parts.size() > 1 ? parse_number(parts[1]).value_or(0) : 0};
}

}  // namespace

std::vector<NewerFile> newer_files(const Checkpoint& checkpoint) {
  const std::tuple<std::string_view, std::string_view, std::string_view, Aspect> stamps[] = {
      {config_name(), "transformers5", "transformers", Aspect::architecture},
      {generation_config_name, "transformers5", "transformers", Aspect::generation},
      {config_name(), "diffusers", "_diffusers", Aspect::architecture},
      {pipeline_index_name, "diffusers", "_diffusers", Aspect::layout},
      {config_name(Library::peft), "peft", "peft", Aspect::base}};
  std::vector<NewerFile> files;
  for (const auto& [file, id, key, aspect] : stamps) {
    const auto version = json::find_string(checkpoint.json(file), fmt::format("/{}_version", key));
    const Loader& loader = *std::ranges::find(all_loaders(), id, &Loader::id);
    // The last of the releases that were tried is the latest.
    if (version && major_and_minor(*version) > major_and_minor(split(loader.version, ' ').back()))
      files.push_back(
          {std::string(file), fmt::format("{} {}", split(loader.name, ' ')[0], version->substr(0, 20)), aspect});
  }
  return files;
}

}  // namespace ckpt_doctor
