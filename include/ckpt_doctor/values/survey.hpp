#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ckpt_doctor/model/weight_file.hpp"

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
  std::uint64_t first_non_finite = 0;  // in elements of the flattened tensor
  std::vector<ZeroRun> zero_runs;      // in order: those at either end, and the longest of each slice
};

struct FileSurvey {
  std::vector<TensorSurvey> tensors;  // in the file's order
  std::vector<StoragePtr> failing_crc;
  std::string sha256;  // when it was asked for
};

struct SurveyRequest {
  const WeightFile* file = nullptr;
  bool wants_sha256 = false;
};

// Streams every value of the files once, and computes their checksums from the same reads where the tensors lie in
// the file as they are: in safetensors, and in whole torch storages.
std::vector<FileSurvey> survey_files(const std::vector<SurveyRequest>& requests);

}  // namespace ckpt_doctor
