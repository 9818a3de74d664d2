#include "model/weight_file.hpp"

#include <algorithm>
#include <unordered_set>

namespace ckpt_doctor {

Defect defect_of(const FormatError& error) {
  switch (error.kind()) {
    case FormatError::Kind::truncated:
      return {Defect::Kind::truncated, error.what()};
    case FormatError::Kind::over_limit:
      return {Defect::Kind::unreadable, error.what()};
    case FormatError::Kind::malformed:
      break;
  }
  return {Defect::Kind::malformed, error.what()};
}

Defect defect_of(const ReadError& error) { return {Defect::Kind::unreadable, "cannot be read: " + error.cause()}; }

bool WeightFile::is_intact() const {
  return std::all_of(defects.begin(), defects.end(), [](const Defect& found) { return found.is_recoverable; });
}

const Defect* WeightFile::defect(Defect::Kind kind) const {
  for (const Defect& found : defects) {
    if (found.kind == kind) return &found;
  }
  return nullptr;
}

std::vector<const Tensor*> WeightFile::readable_tensors() const {
  std::vector<const Tensor*> readable = pointers_to(tensors);
  if (is_intact()) return readable;
  const Defect* cut = defect(Defect::Kind::truncated);
  if (cut == nullptr) return {};
  const std::unordered_set<std::string_view> lost(cut->tensors.begin(), cut->tensors.end());
  std::erase_if(readable, [&](const Tensor* tensor) { return lost.contains(tensor->name); });
  return readable;
}

std::span<const OpaqueEntry> WeightFile::opaque() const {
  return pickle ? std::span(pickle->opaque) : std::span<const OpaqueEntry>();
}

std::span<const PickleUse> WeightFile::globals() const {
  return pickle ? std::span(pickle->globals) : std::span<const PickleUse>();
}

bool WeightFile::declares_other_framework() const {
  return metadata && metadata->contains("format") && is_one_of(metadata->at("format"), {"tf", "flax"});
}

bool WeightFile::declares_format() const {
  return metadata && metadata->contains("format") && is_one_of(metadata->at("format"), {"pt", "mlx", "tf", "flax"});
}

std::string first_bytes_of(const WeightFile& file, std::uint64_t size) {
  std::string start;
  if (file.file) defect_while([&] { start = file.file->peek(0, size); });
  return start;
}

}  // namespace ckpt_doctor
