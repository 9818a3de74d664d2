#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "model/weight_file.hpp"

namespace ckpt_doctor {

// Bytes `begin` to `end` of a tensor.
struct ZeroRun {
  std::uint64_t begin = 0;
  std::uint64_t end = 0;
  [[nodiscard]] std::uint64_t size() const { return end - begin; }
};

struct TensorSurvey {
  std::uint64_t nan_count = 0;
  std::uint64_t infinity_count = 0;
  std::uint64_t bad_scale_count = 0;   // of blocks
  std::uint64_t first_non_finite = 0;  // in elements of the flattened tensor
  std::optional<std::uint32_t> crc;
  std::vector<ZeroRun> zero_runs;  // in order: those at either end, and the longest of each slice

  [[nodiscard]] bool is_finite() const { return nan_count + infinity_count + bad_scale_count == 0; }
};

struct FileSurvey {
  std::vector<TensorSurvey> tensors;  // in the file's order
  std::vector<StoragePtr> failing_crc;
};

struct SurveyRequest {
  const WeightFile* file = nullptr;
  bool wants_sha256 = false;  // in KnownValues::hashes
};

// Names the place and the form of a tensor's values, whatever the tensor is called.
std::string view_key(const Tensor& tensor);

// What earlier surveys have read.
struct KnownValues {
  // An archive that is opened again gives new pointers to the same storages.
  struct ByValue {
    static auto key(const Storage& one) { return std::tie(one.file, one.offset, one.size, one.deflated_size, one.crc); }
    bool operator()(const StoragePtr& left, const StoragePtr& right) const { return key(*left) < key(*right); }
  };

  std::unordered_map<std::string, TensorSurvey> tensors;  // by view_key
  std::map<StoragePtr, bool, ByValue> has_its_crc;
  std::map<FilePtr, std::string> hashes;  // each of the kind that was recorded for the file

  [[nodiscard]] std::optional<std::uint32_t> crc_of(const std::string& key) const {
    const auto found = tensors.find(key);
    return found == tensors.end() ? std::nullopt : found->second.crc;
  }
};

// Those whose bytes no longer have their CRC. Reads only the ones that are not known yet.
std::vector<StoragePtr> failing_crc(const std::vector<StoragePtr>& storages, KnownValues& known);

// Streams every value of the files that is not known yet. Checksums come from the same reads where the tensors lie in
// the file as they are: in safetensors, and in whole torch storages.
std::vector<FileSurvey> survey_files(const std::vector<SurveyRequest>& requests,
                                     const std::function<bool(const Tensor&)>& wants_crc, KnownValues& known);

}  // namespace ckpt_doctor
