#include "report/inspection.hpp"

#include <array>

#include "analysis/loaders/loaders.hpp"
#include "base/unicode.hpp"
#include "base/wording.hpp"
#include "model/names.hpp"
#include "report/json_output.hpp"

namespace ckpt_doctor {
namespace {

std::string_view format_name(const WeightFile& file) {
  constexpr std::array names{"unknown", "safetensors", "torch zip", "legacy torch", "pickle"};
  return file.header ? file.header->format_name() : names.at(static_cast<std::size_t>(file.container));
}

std::string layout_name(const WeightSet& set) {
  constexpr std::array names{"single file", "indexed shards", "unindexed shards", "distributed"};
  if (set.is_self_contained && set.layout != Layout::single) return "split";
  return names.at(static_cast<std::size_t>(set.layout));
}

// Each name that is the very same view as an earlier one, with that name.
std::map<std::string, std::string> aliases_in(const WeightSet& set) {
  std::map<std::pair<const Storage*, std::uint64_t>, const Tensor*> firsts;
  std::map<std::string, std::string> aliases;
  for (const Tensor* tensor : set.tensors()) {
    if (tensor->pieces().empty() || tensor->element_count() == 0) continue;
    const auto [first, is_new] =
        firsts.try_emplace({tensor->pieces()[0].storage.get(), tensor->offset_of(tensor->pieces()[0])}, tensor);
    if (!is_new && is_same_view(*first->second, *tensor)) aliases[tensor->name.str()] = first->second->name;
  }
  return aliases;
}

Strings readers_of(const Checkpoint& checkpoint, const WeightSet& set) {
  Strings names;
  for (const Loader& loader : all_loaders()) {
    if (set.format == Format::gguf ? loader.reads_gguf : loader.pick(checkpoint) == &set) names.push_back(loader.name);
  }
  return names;
}

Strings problems_of(const WeightSet& set, const WeightFile& file) {
  Strings problems = transformed(file.defects, &Defect::message);
  for (const OpaqueEntry& entry : file.opaque().first(std::min<std::size_t>(file.opaque().size(), 10))) {
    problems.push_back(entry.name.empty() ? "is " + entry.what : fmt::format("holds {} as {}", entry.name, entry.what));
  }
  if (set.distribution && !set.distribution->refusal.empty())
    problems.push_back("cannot be merged: " + set.distribution->refusal);
  if (set.distribution && !set.distribution->missing_files.empty())
    problems.push_back("lacks " + listing(set.distribution->missing_files));
  return problems;
}

// A tensor as its format describes it.
struct Described {
  const Tensor* tensor;
  std::string_view dtype;
  Shape shape;
};

std::vector<Described> described_in(const WeightFile& file) {
  return transformed(file.tensors, [&](const Tensor& tensor) {
    return Described{&tensor, tensor.type_name(), file.header ? file.header->listed(tensor.shape()) : tensor.shape()};
  });
}

void add_keys(const FileHeader& header, Strings& lines) {
  for (const HeaderKey& key : header.listed_keys())
    lines.push_back(fmt::format("    key: {} ({}): {}", key.name, key.type, key.excerpt));
}

JsonOutput key_as_json(const HeaderKey& key) {
  return {{"name", key.name}, {"type", key.type}, {"length", key.length}, {"value", key.excerpt}};
}

void add_tensor_table(std::vector<Described> described, Strings& lines) {
  std::ranges::sort(described, natural_less, [](const Described& one) { return std::string_view(one.tensor->name); });
  const std::vector<const Tensor*> tensors = transformed(described, &Described::tensor);
  const Strings labels = transformed(
      described, [](const Described& one) { return fmt::format("{} {}", one.dtype, shape_text(one.shape)); });
  const std::vector<NameGroup> groups = fold_names(names_of(tensors), labels);
  std::size_t width = 0;
  for (const NameGroup& group : groups) width = std::max(width, std::min<std::size_t>(group.text.size(), 80));
  for (const NameGroup& group : groups) {
    const std::uint64_t size = group.members.size() * tensors[group.members[0]]->byte_size();
    lines.push_back(
        fmt::format("    {:<{}}  {:<22} {:>10}", group.text, width, labels[group.members[0]], human_size(size)));
  }
}

void add_set(const Checkpoint& checkpoint, const WeightSet& set, Strings& lines) {
  std::vector<Described> tensors;
  for (const WeightFile& file : set.files) std::ranges::move(described_in(file), std::back_inserter(tensors));
  std::uint64_t elements = 0;
  for (const Described& one : tensors) elements += product(one.shape);
  lines.push_back(
      fmt::format("  {}: {}, {}, {}, {}", set.name(), set.distribution ? set.distribution->kind : layout_name(set),
                  count_of(tensors.size(), "tensor"), count_of(elements, "value"), human_size(set.byte_size())));
  const Strings readers = readers_of(checkpoint, set);
  lines.push_back("    read by: " +
                  (readers.empty() ? "no loader, unless it is asked for by name" : join(readers, ", ")));
  for (const WeightFile& file : set.files) {
    const Strings problems = problems_of(set, file);
    const bool is_listed =
        file.file && (set.files.size() <= 8 || &file == &set.files.front() || &file == &set.files.back());
    if (is_listed)
      lines.push_back(
          fmt::format("    file: {} ({}, {})", file.name, format_name(file), human_size(file.file->size())));
    if (!is_listed && set.files.size() > 8 && &file == &set.files[1]) lines.emplace_back("    ...");
    for (const std::string& problem : problems) lines.push_back(fmt::format("    problem: {} {}", file.name, problem));
  }
  Strings aliases;
  Strings owners;
  for (const auto& [alias, owner] : aliases_in(set)) {
    aliases.push_back(alias);
    owners.push_back(owner);
  }
  for (const NameGroup& group : fold_names(aliases)) {
    const Strings own = transformed(group.members, [&](std::size_t member) { return owners[member]; });
    lines.push_back(fmt::format("    alias: {} is {}", group.text, summarize_names(own)));
  }
  if (!set.files.empty() && set.files[0].header) add_keys(*set.files[0].header, lines);
  add_tensor_table(std::move(tensors), lines);
}

JsonOutput set_as_json(const Checkpoint& checkpoint, const WeightSet& set) {
  const auto aliases = aliases_in(set);
  JsonOutput files = JsonOutput::array();
  JsonOutput tensors = JsonOutput::array();
  for (const WeightFile& file : set.files) {
    files.push_back({{"name", file.name},
                     {"format", format_name(file)},
                     {"bytes", file.file ? file.file->size() : 0},
                     {"metadata", file.metadata ? JsonOutput(*file.metadata) : JsonOutput()},
                     {"problems", problems_of(set, file)}});
    if (file.header) files.back()["keys"] = transformed(file.header->listed_keys(), key_as_json);
    for (const Described& described : described_in(file)) {
      const Tensor& tensor = *described.tensor;
      const auto alias = aliases.find(tensor.name.str());
      tensors.push_back({{"name", tensor.name.str()},
                         {"dtype", described.dtype},
                         {"shape", described.shape},
                         {"bytes", tensor.byte_size()},
                         {"file", file.name},
                         {"alias_of", alias != aliases.end() ? JsonOutput(alias->second) : JsonOutput()}});
    }
  }
  return {{"name", set.name()},
          {"layout", layout_name(set)},
          {"read_by", readers_of(checkpoint, set)},
          {"files", files},
          {"tensors", tensors}};
}

}  // namespace

std::string inspection_as_text(const std::vector<Checkpoint>& checkpoints) {
  Strings lines;
  for (const Checkpoint& checkpoint : checkpoints) {
    if (!lines.empty()) lines.emplace_back();
    lines.push_back(checkpoint.path());
    if (!checkpoint.folder->components.empty())
      lines.push_back("  components: " + listing(checkpoint.folder->components, 10));
    if (checkpoint.all_sets().empty() && checkpoint.folder->components.empty())
      lines.emplace_back("  no weights that ckpt-doctor reads");
    for (const WeightSet* set : checkpoint.all_sets()) add_set(checkpoint, *set, lines);
    if (!checkpoint.folder->training.names.empty())
      lines.push_back("  training state: " + listing(checkpoint.folder->training.names, 10));
    for (const auto& [name, format] : checkpoint.folder->unread_files)
      lines.push_back(fmt::format("  not read: {} ({})", name, format));
  }
  return join(transformed(lines, printable), "\n") + "\n";
}

std::string inspection_as_json(const std::vector<Checkpoint>& checkpoints) {
  JsonOutput list = JsonOutput::array();
  for (const Checkpoint& checkpoint : checkpoints) {
    JsonOutput sets = JsonOutput::array();
    for (const WeightSet* set : checkpoint.all_sets()) sets.push_back(set_as_json(checkpoint, *set));
    list.push_back({{"path", checkpoint.path()},
                    {"sets", sets},
                    {"training_state", checkpoint.folder->training.names},
                    {"not_read", checkpoint.folder->unread_files}});
  }
  return dumped({{"version", 1}, {"checkpoints", list}});
}

}  // namespace ckpt_doctor
