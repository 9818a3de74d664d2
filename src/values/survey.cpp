#include "ckpt_doctor/values/survey.hpp"

#include <cmath>
#include <unordered_set>

#include "ckpt_doctor/io/checksum.hpp"
#include "ckpt_doctor/io/parallel.hpp"
#include "ckpt_doctor/values/blocks.hpp"
#include "ckpt_doctor/values/crc_check.hpp"
#include "ckpt_doctor/values/triage.hpp"

namespace ckpt_doctor {
namespace {

constexpr std::size_t triage_size = 4096;

// Follows one slice of a tensor, block by block.
class SliceSurveyor {
 public:
  SliceSurveyor(DType dtype, const Slice& slice) : dtype_(dtype), slice_(slice), open_run_{slice.begin, slice.begin} {}

  void take(std::uint64_t offset, std::span<const char> block) {
    for (std::size_t done = 0; done < block.size(); done += triage_size) {
      const std::span<const char> part = block.subspan(done, std::min(triage_size, block.size() - done));
      const Triage found = triage(dtype_, part, kernels_);
      if (found.has_non_finite) count_non_finite(offset + done, part);
      if (!found.is_all_zero) end_zero_run(offset + done, {part.data(), part.size()});
    }
  }

  TensorSurvey finish() {
    open_run_.end = slice_.end;
    for (const ZeroRun& run : {longest_run_, open_run_}) {
      if (run.size() > 0) survey_.zero_runs.push_back(run);
    }
    return std::move(survey_);
  }

 private:
  void count_non_finite(std::uint64_t offset, std::span<const char> part) {
    const DType component = dtype_ == DType::c64 ? DType::f32 : dtype_;
    const std::size_t step = unit_size(component);
    for (std::size_t at = 0; at < part.size(); at += step) {
      const double value = decode_element(component, part.data() + at);
      if (std::isfinite(value)) continue;
      if (survey_.nan_count + survey_.infinity_count == 0) survey_.first_non_finite = (offset + at) / unit_size(dtype_);
      ++(std::isnan(value) ? survey_.nan_count : survey_.infinity_count);
    }
  }

  void end_zero_run(std::uint64_t offset, std::string_view part) {
    open_run_.end = offset + part.find_first_not_of('\0');
    if (open_run_.begin == slice_.begin && open_run_.size() > 0) {
      survey_.zero_runs.push_back(open_run_);
    } else if (open_run_.size() >= std::max<std::uint64_t>(longest_run_.size(), triage_size)) {
      longest_run_ = open_run_;
    }
    open_run_.begin = offset + part.find_last_not_of('\0') + 1;
  }

  DType dtype_;
  Slice slice_;
  Kernels kernels_ = best_kernels();
  TensorSurvey survey_;
  ZeroRun open_run_;
  ZeroRun longest_run_;
};

void merge_into(TensorSurvey& whole, const TensorSurvey& later) {
  if (whole.nan_count + whole.infinity_count == 0) whole.first_non_finite = later.first_non_finite;
  whole.nan_count += later.nan_count;
  whole.infinity_count += later.infinity_count;
  for (const ZeroRun& run : later.zero_runs) {
    if (!whole.zero_runs.empty() && whole.zero_runs.back().end == run.begin) {
      whole.zero_runs.back().end = run.end;
    } else {
      whole.zero_runs.push_back(run);
    }
  }
}

bool is_whole_storage_with_crc(const Tensor& tensor) {
  return tensor.is_verbatim() && tensor.pieces[0].storage->crc && tensor.pieces[0].storage->size == tensor.byte_size();
}

class Surveyor {
 public:
  explicit Surveyor(const std::vector<SurveyRequest>& requests) : requests_(requests), results_(requests.size()) {
    for (const SurveyRequest& request : requests) {
      first_tensors_.push_back(tensors_.size());
      for (const Tensor& tensor : request.file->tensors) tensors_.push_back(&tensor);
    }
    first_tensors_.push_back(tensors_.size());
    slices_ = cut_into_slices(tensors_);
    findings_.resize(slices_.size());
    crcs_.resize(slices_.size());
  }

  std::vector<FileSurvey> run() {
    hash_files();
    for_each_slice(slices_, "reading values", [&](std::size_t place) {
      if (!findings_[place]) survey_slice(place, nullptr);
    });
    for (std::size_t file = 0; file < requests_.size(); ++file) collect(file);
    return std::move(results_);
  }

 private:
  [[nodiscard]] std::size_t first_slice(std::size_t file) const {
    const auto is_earlier = [&](const Slice& slice) { return slice.item < first_tensors_[file]; };
    return static_cast<std::size_t>(std::partition_point(slices_.begin(), slices_.end(), is_earlier) - slices_.begin());
  }

  void survey_slice(std::size_t place, Sha256* hash) {
    const Tensor& tensor = *tensors_[slices_[place].item];
    const bool wants_crc = is_whole_storage_with_crc(tensor);
    SliceSurveyor surveyor(tensor.dtype, slices_[place]);
    for_each_block(tensor, slices_[place], [&](std::uint64_t offset, std::span<const char> block) {
      surveyor.take(offset, block);
      if (wants_crc) crcs_[place] = crc32_of({block.data(), block.size()}, crcs_[place]);
      if (hash != nullptr) hash->add({block.data(), block.size()});
      return true;
    });
    findings_[place] = surveyor.finish();
  }

  // A hash cannot be split, so each such file takes one thread, which surveys its values on the way.
  void hash_files() {
    std::vector<std::size_t> hashed;
    std::uint64_t total = 0;
    for (std::size_t file = 0; file < requests_.size(); ++file) {
      if (!requests_[file].wants_sha256) continue;
      hashed.push_back(file);
      total += requests_[file].file->file->size();
    }
    Progress progress("checking SHA-256", total);
    parallel_for(hashed.size(), [&](std::size_t i) {
      const WeightFile& file = *requests_[hashed[i]].file;
      if (file.format != FileFormat::safetensors || file.rewrite || !file.defects.empty() || file.tensors.empty()) {
        results_[hashed[i]].sha256 = sha256_of(*file.file);
        return progress.advance(file.file->size());
      }
      Sha256 hash;
      hash.add(file.file->map(0, file.tensors[0].pieces.at(0).storage->offset).view());
      for (std::size_t place = first_slice(hashed[i]), end = first_slice(hashed[i] + 1); place < end; ++place) {
        survey_slice(place, &hash);
        progress.advance(slices_[place].end - slices_[place].begin);
      }
      results_[hashed[i]].sha256 = hash.finish();
    });
  }

  void collect(std::size_t file) {
    const WeightFile& source = *requests_[file].file;
    FileSurvey& result = results_[file];
    result.tensors.resize(source.tensors.size());
    std::vector<std::uint32_t> crcs(source.tensors.size());
    for (std::size_t place = first_slice(file), end = first_slice(file + 1); place < end; ++place) {
      const std::size_t own = slices_[place].item - first_tensors_[file];
      merge_into(result.tensors[own], findings_[place].value_or(TensorSurvey{}));
      if (is_whole_storage_with_crc(source.tensors[own]))
        crcs[own] = crc32_joined(crcs[own], crcs_[place], slices_[place].end - slices_[place].begin);
    }
    std::unordered_set<const Storage*> checked;
    std::vector<const Tensor*> views;
    for (std::size_t own = 0; own < source.tensors.size(); ++own) {
      const Tensor& tensor = source.tensors[own];
      if (!is_whole_storage_with_crc(tensor)) {
        views.push_back(&tensor);
      } else if (const StoragePtr& storage = tensor.pieces[0].storage;
                 checked.insert(storage.get()).second && storage->crc != crcs[own]) {
        result.failing_crc.push_back(storage);
      }
    }
    std::vector<StoragePtr> unchecked = storages_with_crc(views);
    std::erase_if(unchecked, [&](const StoragePtr& storage) { return checked.contains(storage.get()); });
    if (source.pickle && source.pickle->own_bytes) unchecked.push_back(source.pickle->own_bytes);
    for (StoragePtr& storage : failing_crc(unchecked)) result.failing_crc.push_back(std::move(storage));
  }

  const std::vector<SurveyRequest>& requests_;
  std::vector<FileSurvey> results_;
  std::vector<const Tensor*> tensors_;
  std::vector<std::size_t> first_tensors_;  // of each file, and one past the last
  std::vector<Slice> slices_;
  std::vector<std::optional<TensorSurvey>> findings_;
  std::vector<std::uint32_t> crcs_;
};

}  // namespace

std::vector<FileSurvey> survey_files(const std::vector<SurveyRequest>& requests) { return Surveyor(requests).run(); }

}  // namespace ckpt_doctor
