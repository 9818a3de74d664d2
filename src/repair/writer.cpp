#include "repair/writer.hpp"

#include <cstring>

#include "base/checksum.hpp"
#include "base/interrupts.hpp"
#include "values/blocks.hpp"
#include "values/crc_check.hpp"

namespace ckpt_doctor {
namespace {

constexpr std::uint64_t smallest_kernel_copy = 1 << 20;
constexpr std::size_t most_open_outputs = 16;

// One output on its way to the disk.
class FileWriter {
 public:
  FileWriter(Disk& disk, const Output& output, std::string path)
      : output_(output), path_(std::move(path)), file_(disk.create(path_, output.mode)) {
    std::uint64_t position = output.text.size();
    for (const Tensor& tensor : output.tensors)
      starts_.push_back(std::exchange(position, position + tensor.byte_size()));
    slices_ = cut_into_slices(pointers_to(output.tensors));
    computed_crcs_.resize(slices_.size());
  }

  void write() {
    if (output_.size() <= smallest_kernel_copy) return write_at_once();
    file_->write(0, output_.text);
    for_each_slice(slices_, "writing " + output_.name, [&](std::size_t place) { write_slice(place); });
  }

  // Returns the file's CRC-32.
  std::uint32_t verify() {
    const FilePtr written = local_disk().open(path_);
    if (written->size() != output_.size() || written->peek(0, output_.text.size()) != output_.text) mismatch();
    std::vector<std::uint32_t> crcs(slices_.size());
    for_each_slice(slices_, "verifying " + output_.name, [&](std::size_t place) {
      const Slice& slice = slices_[place];
      if (const auto crc = computed_crcs_[place]) {
        crcs[place] = *crc;
        return verify_by_crc(*written, place);
      }
      for_each_block(output_.tensors[slice.item], slice, [&](std::uint64_t offset, std::span<const char> wanted) {
        const std::span<char> found = spare_buffer(wanted.size());
        written->read(starts_[slice.item] + offset, found);
        if (std::memcmp(found.data(), wanted.data(), wanted.size()) != 0) mismatch();
        crcs[place] = crc32_of({found.data(), found.size()}, crcs[place]);
        return true;
      });
    });
    std::uint32_t crc = crc32_of(output_.text);
    for (std::size_t place = 0; place < slices_.size(); ++place)
      crc = crc32_joined(crc, crcs[place], slices_[place].end - slices_[place].begin);
    return crc;
  }

  void finish() { file_->sync_and_close(); }

 private:
  void write_at_once() {
    std::string bytes = output_.text;
    for (const Slice& slice : slices_) {
      for_each_block(output_.tensors[slice.item], slice, [&](std::uint64_t /*offset*/, std::span<const char> block) {
        bytes.append(block.data(), block.size());
        return true;
      });
    }
    file_->write(0, bytes);
  }

  void verify_by_crc(const File& written, std::size_t place) const {
    constexpr std::uint64_t step = 256 << 10;
    const Slice& slice = slices_[place];
    std::uint32_t crc = 0;
    for (std::uint64_t offset = slice.begin; offset < slice.end; offset += step) {
      const std::span<char> found = spare_buffer(std::min(step, slice.end - offset));
      written.read(starts_[slice.item] + offset, found);
      crc = crc32_of({found.data(), found.size()}, crc);
    }
    if (crc != computed_crcs_[place]) mismatch();
  }

  void write_slice(std::size_t place) {
    const Slice& slice = slices_[place];
    const Tensor& tensor = output_.tensors[slice.item];
    const std::uint64_t start = starts_[slice.item];
    const std::uint64_t size = slice.end - slice.begin;
    const Piece* piece = size >= smallest_kernel_copy && tensor.is_verbatim() ? tensor.pieces.data() : nullptr;
    const bool is_copied = piece != nullptr && file_->copy(start + slice.begin, *piece->storage->file,
                                                           piece->storage->offset + piece->offset + slice.begin, size);
    if (!is_copied) {
      for_each_block(tensor, slice, [&](std::uint64_t offset, std::span<const char> block) {
        file_->write(start + offset, block);
        if (tensor.formula)
          computed_crcs_[place] = crc32_of({block.data(), block.size()}, computed_crcs_[place].value_or(0));
        return true;
      });
    }
    if (size >= smallest_kernel_copy) file_->start_flush(start + slice.begin, size);
  }

  [[noreturn]] void mismatch() const {
    fail("{} does not read back as it was written: the disk is failing, or a save is changing its sources", path_);
  }

  const Output& output_;
  std::string path_;
  std::unique_ptr<OutputFile> file_;
  std::vector<std::uint64_t> starts_;
  std::vector<Slice> slices_;
  // Computing a slice again would show no more than its CRC does, and take twice as long.
  std::vector<std::optional<std::uint32_t>> computed_crcs_;
};

}  // namespace

std::vector<std::uint32_t> write_outputs(Disk& disk, const Plan& plan,
                                         const std::function<std::string(const std::string&)>& place) {
  // Syncing waits until the end, so that the disk catches up while the processor verifies.
  std::vector<std::unique_ptr<FileWriter>> unsynced;
  const auto sync_all = [&] {
    for (const auto& writer : unsynced) writer->finish();
    unsynced.clear();
  };
  std::vector<std::uint32_t> crcs;
  for (const Output& output : plan.outputs) {
    stop_if_interrupted();
    if (unsynced.size() == most_open_outputs) sync_all();
    unsynced.push_back(std::make_unique<FileWriter>(disk, output, place(output.name)));
    unsynced.back()->write();
    crcs.push_back(unsynced.back()->verify());
  }
  const std::vector<StoragePtr> damaged = failing_crc(plan.sources_with_crc);
  if (!damaged.empty()) {
    throw DataFault(DataFault::Kind::wrong_checksum, damaged[0]->file->path(),
                    "no longer has the CRC it was saved with; converting it would erase that evidence");
  }
  sync_all();
  return crcs;
}

Output copy_of(const std::string& name, const FilePtr& file) {
  Tensor bytes;
  bytes.dtype = bytes.stored_dtype = DType::u8;
  bytes.shape = {file->size()};
  bytes.pieces.push_back(
      {std::make_shared<const Storage>(Storage{file, 0, file->size(), {}, {}}), 0, 0, file->size(), nullptr});
  return {name, "", {std::move(bytes)}, file->status().mode};
}

}  // namespace ckpt_doctor
