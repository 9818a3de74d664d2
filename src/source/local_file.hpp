#pragma once

#include <mutex>

#include "ckpt_doctor/source.hpp"
#include "source/descriptor.hpp"
#include "source/mapping_watch.hpp"

namespace ckpt_doctor {

// What a parser needs is mapped. Values are read into the caller's buffer, so they never add to the process's memory.
// Descriptors come from a small shared pool, so any number of files can be in use.
class LocalFile final : public File {
 public:
  using File::File;
  ~LocalFile() override;
  static FilePtr open(const std::string& path);

  void read_ranges(std::span<const ReadRequest> requests) const override;
  [[nodiscard]] Bytes map(std::uint64_t offset, std::uint64_t count) const override;
  [[nodiscard]] Bytes map_to_skim(std::uint64_t offset, std::uint64_t count) const override;
  void require_mappings_whole() const override;

  [[nodiscard]] std::shared_ptr<const Descriptor> descriptor() const;

 private:
  [[nodiscard]] Bytes map_or_copy(std::uint64_t offset, std::uint64_t count, bool is_skimmed) const;

  mutable std::mutex mutex_;
  mutable std::weak_ptr<const Descriptor> pooled_;
  mutable std::shared_ptr<const Descriptor> held_;
  FaultFlag fault_ = std::make_shared<std::atomic<bool>>(false);  // each living mapping shares it
  mutable std::atomic<bool> has_unchecked_mapping_ = false;
};

}  // namespace ckpt_doctor
