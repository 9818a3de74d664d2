#pragma once

#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "formats/torch/pickle.hpp"
#include "formats/torch/zip.hpp"
#include "model/weight_file.hpp"

namespace ckpt_doctor {

// What torch.save or pickle.dump wrote: a zip archive, the legacy format, or bare pickles. Its values point into it.
class TorchFile {
 public:
  // Throws only ReadError. What is wrong with the content is in defect(), beside the facts gathered until then.
  // `fold_record` is for a file that is expected to be one bare pickle.
  explicit TorchFile(zip::Range range, const pickle::FoldRecord& fold_record = {});
  explicit TorchFile(const FilePtr& file, const pickle::FoldRecord& fold_record = {})
      : TorchFile(zip::Range{file, 0, file->size(), std::make_shared<zip::ReadAhead>()}, fold_record) {}

  [[nodiscard]] Container format() const { return format_; }
  [[nodiscard]] const std::optional<Defect>& defect() const { return defect_; }
  [[nodiscard]] pickle::Value root() const { return root_; }
  [[nodiscard]] bool is_torchscript() const { return is_torchscript_; }
  [[nodiscard]] PickleFacts facts() const;

  // Whether a file that was cut short lacks some of this storage.
  [[nodiscard]] bool has_lost(std::string_view key) const;

  // The storage that a persistent id names. Throws FormatError.
  StoragePtr storage(pickle::Value id);

  // Damage to the zip directory that spoils torch's reading, although every value can be found.
  [[nodiscard]] std::optional<Defect> directory_defect() const;
  // For a file whose tensors are not rebuilt. Throws FormatError unless torch finds all storages.
  void require_storages() const;
  // All entries of an archive that was saved with CRCs. Throws FormatError.
  [[nodiscard]] std::vector<StoragePtr> entries_with_crc() const;

 private:
  void read_zip();
  void read_directory(std::vector<zip::Entry> entries);
  void prefetch_local_headers() const;
  void salvage_zip();
  void read_pickle_stream(const pickle::FoldRecord& fold_record);
  void locate_legacy_storages(pickle::Value keys, std::uint64_t position);
  [[noreturn]] void report_lost(std::uint64_t least_size) const;
  [[nodiscard]] const zip::Entry* entry(std::string_view name) const;
  [[nodiscard]] const zip::Entry& storage_entry(std::string_view key) const;  // throws FormatError
  [[nodiscard]] std::unordered_map<std::string_view, pickle::Value> ids_by_key() const;
  std::string_view load(const Storage& storage);

  zip::Range range_;
  Container format_ = Container::bare_pickle;
  std::optional<Defect> defect_;
  std::vector<Bytes> loaded_;
  std::uint64_t loaded_size_ = 0;
  std::unique_ptr<pickle::Machine> machine_ = std::make_unique<pickle::Machine>();
  pickle::Value root_;
  StoragePtr pickle_storage_;

  std::unordered_map<std::string, zip::Entry> entries_;  // by lower-case name without the prefix
  std::unordered_map<std::string, StoragePtr> storages_;
  bool is_torchscript_ = false;
  bool is_compressed_ = false;
  bool is_big_endian_ = false;
  bool has_crcs_ = false;
};

// Notes a torch file's format, facts and defect.
void take_facts(const TorchFile& torch, WeightFile& file);

// A persistent id is ("storage", class, key, device, element count).
struct StorageId {
  std::string_view key;
  std::string_view class_name;  // "Float" for torch.FloatStorage
  std::uint64_t byte_size = 0;
  std::uint64_t view_first = 0;  // the element from which a tensor's own offset counts

  // Throws FormatError.
  static StorageId parse(pickle::Value id);
};

}  // namespace ckpt_doctor
