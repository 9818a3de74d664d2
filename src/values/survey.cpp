#include "values/survey.hpp"

#include <fmt/format.h>

#include <cmath>
#include <unordered_set>

#include "base/checksum.hpp"
#include "base/executor.hpp"
#include "base/text.hpp"
#include "values/block_scales.hpp"
#include "values/blocks.hpp"
#include "values/crc_check.hpp"
#include "values/triage.hpp"

namespace ckpt_doctor {
namespace {

constexpr std::size_t triage_size = 4096;

// Follows one slice of a tensor, block by block.
class SliceSurveyor {
 public:
  SliceSurveyor(const Tensor& tensor, const Slice& slice)
      : dtype_(tensor.dtype), blocks_(tensor.blocks()), slice_(slice), open_run_{slice.begin, slice.begin} {}

  void take(std::uint64_t offset, std::span<const char> block) {
    if (blocks_ != nullptr) count_bad_scales(offset, block);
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
  void count_bad_scales(std::uint64_t offset, std::span<const char> part) {
    const std::vector<std::uint64_t> bad = blocks_with_bad_scales(*blocks_, offset, part);
    if (survey_.is_finite() && !bad.empty()) survey_.first_non_finite = bad[0] * blocks_->values;
    survey_.bad_scale_count += bad.size();
  }

  void count_non_finite(std::uint64_t offset, std::span<const char> part) {
    const DType component = real_part_of(dtype_);
    const std::size_t step = unit_size(component);
    for (std::size_t at = 0; at < part.size(); at += step) {
      const double value = decode_element(component, part.data() + at);
      if (std::isfinite(value)) continue;
      if (survey_.is_finite()) survey_.first_non_finite = (offset + at) / unit_size(dtype_);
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
  const BlockEncoding* blocks_;
  Slice slice_;
  const Kernels& kernels_ = best_kernels();
  TensorSurvey survey_;
  ZeroRun open_run_;
  ZeroRun longest_run_;
};

void merge_into(TensorSurvey& whole, const TensorSurvey& later, std::uint64_t later_size) {
  if (later.crc) whole.crc = whole.crc ? crc32_joined(*whole.crc, *later.crc, later_size) : later.crc;
  if (whole.is_finite()) whole.first_non_finite = later.first_non_finite;
  whole.nan_count += later.nan_count;
  whole.bad_scale_count += later.bad_scale_count;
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
  return tensor.is_verbatim() && tensor.pieces()[0].storage->crc &&
         tensor.pieces()[0].storage->size == tensor.byte_size();
}

class Surveyor {
 public:
  Surveyor(const std::vector<SurveyRequest>& requests, const std::function<bool(const Tensor&)>& wants_crc,
           KnownValues& known)
      : requests_(requests), known_(known) {
    std::unordered_set<std::string> planned;
    for (const SurveyRequest& request : requests) {
      first_tensors_.push_back(tensors_.size());
      for (const Tensor& tensor : request.file->tensors) {
        std::string key = view_key(tensor);
        const bool is_new = !known.tensors.contains(key) && planned.insert(std::move(key)).second;
        if (!is_new && !is_hashed_by_tensors(request)) continue;
        tensors_.push_back(&tensor);
        has_crc_.push_back(is_whole_storage_with_crc(tensor) || wants_crc(tensor));
      }
    }
    first_tensors_.push_back(tensors_.size());
    slices_ = cut_into_slices(tensors_);
    findings_.resize(slices_.size());
  }

  void read() {
    hash_files();
    for_each_slice(slices_, "reading values", [&](std::size_t place) {
      if (!findings_[place]) survey_slice(place, nullptr);
    });
    std::vector<TensorSurvey> wholes(tensors_.size());
    for (std::size_t place = 0; place < slices_.size(); ++place) {
      const Slice& slice = slices_[place];
      merge_into(wholes[slice.item], findings_[place].value_or(TensorSurvey{}), slice.end - slice.begin);
    }
    for (std::size_t item = 0; item < tensors_.size(); ++item)
      known_.tensors[view_key(*tensors_[item])] = std::move(wholes[item]);
  }

 private:
  [[nodiscard]] bool needs_hash(const SurveyRequest& request) const {
    return request.wants_sha256 && !known_.hashes.contains(request.file->file);
  }

  [[nodiscard]] bool is_hashed_by_tensors(const SurveyRequest& request) const {
    const WeightFile& file = *request.file;
    return needs_hash(request) && file.container == Container::safetensors && !file.rewrite && file.defects.empty() &&
           !file.tensors.empty();
  }

  [[nodiscard]] std::size_t first_slice(std::size_t file) const {
    const auto is_earlier = [&](const Slice& slice) { return slice.item < first_tensors_[file]; };
    return static_cast<std::size_t>(std::partition_point(slices_.begin(), slices_.end(), is_earlier) - slices_.begin());
  }

  void survey_slice(std::size_t place, Sha256* hash) {
    const Tensor& tensor = *tensors_[slices_[place].item];
    std::optional<std::uint32_t> crc;
    if (has_crc_[slices_[place].item]) crc = 0;
    SliceSurveyor surveyor(tensor, slices_[place]);
    for_each_block(tensor, slices_[place], [&](std::uint64_t offset, std::span<const char> block) {
      surveyor.take(offset, block);
      if (crc) crc = crc32_of({block.data(), block.size()}, *crc);
      if (hash != nullptr) hash->add({block.data(), block.size()});
      return true;
    });
    findings_[place].emplace(surveyor.finish()).crc = crc;
  }

  // A hash cannot be split, so each such file takes one thread, which surveys its values on the way.
  void hash_files() {
    std::vector<std::size_t> hashed;
    std::uint64_t total = 0;
    for (std::size_t file = 0; file < requests_.size(); ++file) {
      if (!needs_hash(requests_[file])) continue;
      hashed.push_back(file);
      total += requests_[file].file->file->size();
    }
    Strings digests(hashed.size());
    Progress progress("checking SHA-256", total);
    parallel_for(Work::computing, hashed.size(), [&](std::size_t i) {
      const WeightFile& file = *requests_[hashed[i]].file;
      if (!is_hashed_by_tensors(requests_[hashed[i]])) {
        digests[i] = sha256_of(*file.file);
        return progress.advance(file.file->size());
      }
      Sha256 hash;
      hash.add(file.file->copy(0, file.tensors[0].pieces().at(0).storage->offset).view());
      for (std::size_t place = first_slice(hashed[i]), end = first_slice(hashed[i] + 1); place < end; ++place) {
        survey_slice(place, &hash);
        progress.advance(slices_[place].end - slices_[place].begin);
      }
      digests[i] = hash.finish();
    });
    for (std::size_t i = 0; i < hashed.size(); ++i) known_.hashes[requests_[hashed[i]].file->file] = digests[i];
  }

  const std::vector<SurveyRequest>& requests_;
  KnownValues& known_;
  std::vector<const Tensor*> tensors_;  // those to read
  std::vector<bool> has_crc_;
  std::vector<std::size_t> first_tensors_;  // of each file, and one past the last
  std::vector<Slice> slices_;
  std::vector<std::optional<TensorSurvey>> findings_;
};

FileSurvey collect(const WeightFile& file, KnownValues& known) {
  FileSurvey result;
  for (const Tensor& tensor : file.tensors) {
    const TensorSurvey& survey = result.tensors.emplace_back(known.tensors.at(view_key(tensor)));
    if (is_whole_storage_with_crc(tensor) && survey.crc)
      known.has_its_crc[tensor.pieces()[0].storage] = tensor.pieces()[0].storage->crc == survey.crc;
  }
  std::vector<StoragePtr> storages = storages_with_crc(pointers_to(file.tensors));
  if (file.pickle && file.pickle->own_bytes) storages.push_back(file.pickle->own_bytes);
  result.failing_crc = failing_crc(storages, known);
  return result;
}

}  // namespace

std::string view_key(const Tensor& tensor) {
  std::string key =
      fmt::format("{} {} {} {} {} {}", tensor.type_name(), info(tensor.stored_dtype).name, shape_text(tensor.shape()),
                  tensor.is_negated, tensor.is_conjugated, fmt::ptr(tensor.formula()));
  for (const Piece& piece : tensor.pieces())
    key += fmt::format(" {} {} {} {}", fmt::ptr(piece.storage.get()), tensor.offset_of(piece), piece.first,
                       piece.box ? shape_text(piece.box->strides) : "");
  return key;
}

std::vector<StoragePtr> failing_crc(const std::vector<StoragePtr>& storages, KnownValues& known) {
  const auto unread =
      filtered(storages, [&](const StoragePtr& storage) { return !known.has_its_crc.contains(storage); });
  for (const StoragePtr& storage : failing_crc(unread)) known.has_its_crc[storage] = false;
  for (const StoragePtr& storage : unread) known.has_its_crc.try_emplace(storage, true);
  return filtered(storages, [&](const StoragePtr& storage) { return !known.has_its_crc.at(storage); });
}

std::vector<FileSurvey> survey_files(const std::vector<SurveyRequest>& requests,
                                     const std::function<bool(const Tensor&)>& wants_crc, KnownValues& known) {
  Surveyor(requests, wants_crc, known).read();
  std::vector<FileSurvey> results;
  for (const SurveyRequest& request : requests) results.push_back(collect(*request.file, known));
  return results;
}

}  // namespace ckpt_doctor
