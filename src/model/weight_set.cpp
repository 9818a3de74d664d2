#include "model/weight_set.hpp"

#include <algorithm>
#include <unordered_set>

#include "base/checksum.hpp"

namespace ckpt_doctor {

const std::string& WeightSet::name() const {
  if (index && (index->json.file || index->json.defect)) return index->json.name;
  const auto present = std::find_if(files.begin(), files.end(), [](const WeightFile& file) { return file.file; });
  return present != files.end() ? present->name : files.at(0).name;
}

bool WeightSet::is_pickle() const {
  return std::any_of(files.begin(), files.end(), [](const WeightFile& file) { return file.pickle && !file.rewrite; });
}

bool WeightSet::is_intact() const {
  return !files.empty() && std::all_of(files.begin(), files.end(), [](const auto& file) { return file.is_intact(); });
}

std::vector<const Tensor*> WeightSet::tensors() const {
  std::vector<const Tensor*> all;
  for (const WeightFile& file : files) {
    for (const Tensor& tensor : file.tensors) all.push_back(&tensor);
  }
  return all;
}

std::uint64_t WeightSet::byte_size() const {
  std::uint64_t total = 0;
  for (const WeightFile& file : files) {
    for (const Tensor& tensor : file.tensors) total += tensor.byte_size();
  }
  return total;
}

std::uint64_t WeightSet::digest() const {
  std::uint64_t sum = 0;
  for (const WeightFile& file : files) {
    const std::uint64_t seed = keyed_hash(file.name);
    for (const Tensor& tensor : file.tensors) sum += keyed_hash(tensor.name, seed);
  }
  return sum;
}

Strings WeightSet::absent_files() const {
  Strings names;
  for (const WeightFile& file : files) {
    if (file.defect(Defect::Kind::absent) != nullptr) names.push_back(file.name);
  }
  return names;
}

Strings WeightSet::present_files() const {
  Strings names;
  if (layout == Layout::distributed) return names;
  for (const WeightFile& file : files) {
    const bool is_unreadable = !file.defects.empty() && file.defect(Defect::Kind::absent) == nullptr;
    if (file.file || is_unreadable) names.push_back(file.name);
  }
  if (index && (index->json.file || index->json.defect)) names.push_back(index->json.name);
  return names;
}

bool WeightSet::holds_file(std::string_view path) const {
  const Strings names = present_files();
  return contains(names, path) || contains(names, base_name(path));
}

const std::string& WeightSet::home_of(const Strings& tensor_names) const {
  const std::unordered_set<std::string_view> wanted(tensor_names.begin(), tensor_names.end());
  const WeightFile* home = nullptr;
  for (const WeightFile& file : files) {
    const auto is_wanted = [&](const Tensor& tensor) { return wanted.contains(tensor.name); };
    if (std::none_of(file.tensors.begin(), file.tensors.end(), is_wanted)) continue;
    if (home != nullptr) return name();
    home = &file;
  }
  return home != nullptr ? home->name : name();
}

}  // namespace ckpt_doctor
