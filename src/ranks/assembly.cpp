#include "ranks/assembly.hpp"

#include "analysis/loaders/name_tables.hpp"
#include "base/limits.hpp"
#include "formats/torch/torch_tensor.hpp"
#include "model/file_names.hpp"

namespace ckpt_doctor {

void Assembly::refuse(const std::string& reason, std::string_view advice) {
  if (!distribution.refusal.empty()) return;
  distribution.refusal = reason;
  distribution.advice = advice;
}

void Assembly::require_intact(const WeightFile& file) {
  if (file.defects.empty() || !distribution.refusal.empty()) return;
  refuse(fmt::format("{} {}", file.name, file.defects[0].message), "copy that file again from the node that wrote it");
  distribution.broken_file = file.name;
}

bool Assembly::add_rank_file(WeightFile file) {
  if (file.defect(Defect::Kind::absent) != nullptr) {
    distribution.missing_files.push_back(file.name);
    return false;
  }
  require_intact(pickles.emplace_back(std::move(file)));
  return true;
}

void Assembly::attempt(const std::function<void()>& step) {
  if (const auto defect = has_failed() ? std::nullopt : defect_while(step))
    refuse(defect->message, "check that all its files are from one save");
}

WeightFile read_rank_file(FolderReader& reader, const std::string& name,
                          const std::function<void(TorchFile&)>& extract) {
  WeightFile file = reader.open(name);
  if (!file.file) return file;
  const auto defect = defect_while([&] {
    TorchFile torch(file.file);
    take_facts(torch, file);
    if (file.defects.empty()) extract(torch);
  });
  if (defect) file.defects = {*defect};
  return file;
}

void add_unread_pickles(FolderReader& reader, const std::string& subfolder, Assembly& assembly) {
  Strings paths;
  for (const std::string& name : reader.list(subfolder)) {
    const bool is_pickle = (name_tables().pickle_files.match(name) || name == ".metadata") && !is_mac_companion(name);
    if (is_pickle && !reader.folder().listing.contains(join_path(subfolder, name)))
      paths.push_back(join_path(subfolder, name));
  }
  std::ranges::move(reader.read_other_pickles(paths), std::back_inserter(assembly.pickles));
}

bool any_matches(const Strings& names, std::string_view glob) {
  return std::ranges::any_of(names, [&](const std::string& name) { return matches_glob(glob, name); });
}

void count_name(pickle::Value key, std::uint64_t& total) {
  limits::tensor_count.enforce(total += 1 + key.raw_text().size() / 256);
}

std::vector<Tensor> tensors_in(TorchFile& torch, pickle::Value state_dict,
                               const std::function<bool(std::string_view)>& is_skipped) {
  std::vector<Tensor> tensors;
  std::uint64_t cost = 0;
  for (const auto& [key, value] : state_dict.pairs()) {
    if (!is_pickled_tensor(value) || (is_skipped && is_skipped(key.raw_text()))) continue;
    count_name(key, cost);
    tensors.emplace_back(dense_tensor(torch, value)).name = tensor_name_of(key);
  }
  return tensors;
}

std::optional<std::uint64_t> number_after(std::string_view name, std::string_view label) {
  const std::size_t start = name.find(label);
  if (start == std::string_view::npos) return std::nullopt;
  name.remove_prefix(start + label.size());
  return parse_number(name.substr(0, name.find_first_not_of("0123456789")));
}

}  // namespace ckpt_doctor
