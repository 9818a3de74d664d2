#include "write/writer.hpp"

#include <cstring>

#include "base/checksum.hpp"
#include "base/executor.hpp"
#include "base/interrupts.hpp"
#include "base/progress.hpp"
#include "values/blocks.hpp"
#include "values/crc_check.hpp"
#include "values/reader.hpp"

namespace ckpt_doctor {
namespace {

constexpr std::uint64_t smallest_kernel_copy = 1 << 20;
constexpr std::size_t most_open_outputs = 16;
constexpr std::uint64_t smallest_flush = 8 << 20;

// One output on its way to the disk.
class FileWriter {
 public:
  FileWriter(Disk& disk, const Output& output, std::string path)
      : output_(output), path_(std::move(path)), file_(disk.create(path_, output.access)) {
    std::uint64_t position = output.text.size();
    for (const Tensor& tensor : output.tensors)
      starts_.push_back(std::exchange(position, position + tensor.byte_size()));
    // A slice waits in memory for its turn, so it is as small as its tensors allow.
    std::uint64_t slice_size = smallest_kernel_copy;
    for (const Tensor& tensor : output.tensors) slice_size = std::max(slice_size, reading_step(tensor));
    slices_ = cut_into_slices(pointers_to(output.tensors), slice_size);
    computed_crcs_.resize(slices_.size());
  }

  void write() {
    if (output_.size() <= smallest_kernel_copy) return write_at_once();
    file_->write(0, output_.text);
    // Slices are prepared side by side and written in order, as the mounts of object stores demand.
    Progress progress("writing " + output_.name, output_.size() - output_.text.size());
    compute_in_turns(slices_.size(), [&](Turn turn) {
      const ByteRange complete = write_slice(turn);
      // Starting a flush takes as long as the write, so the next thread does not wait for it.
      turn.pass();
      if (complete.size > 0) file_->start_flush(complete.offset, complete.size);
      progress.advance(slices_[turn.index].end - slices_[turn.index].begin);
    });
  }

  // Returns the file's CRC-32.
  std::uint32_t verify() {
    const FilePtr written = open_written();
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

  void finish() {
    if (const auto file = std::move(file_)) file->sync_and_close();
  }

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

  // Returns a range that is worth flushing, or an empty one.
  ByteRange write_slice(Turn turn) {
    const Slice& slice = slices_[turn.index];
    const Tensor& tensor = output_.tensors[slice.item];
    const std::uint64_t start = starts_[slice.item] + slice.begin;
    const std::uint64_t size = slice.end - slice.begin;
    std::uint64_t copied = 0;
    if (size >= smallest_kernel_copy && tensor.is_verbatim()) {
      const Piece& piece = tensor.pieces()[0];
      if (!turn.wait()) return {};
      copied =
          file_->copy(start, *piece.storage->file, piece.storage->offset + tensor.offset_of(piece) + slice.begin, size);
    }
    if (copied < size) {
      thread_local std::vector<char> values;
      values.resize(std::max<std::size_t>(values.size(), size));
      for (std::uint64_t done = 0; done < size; done += reading_step(tensor))
        read_values(tensor, slice.begin + done, {values.data() + done, std::min(reading_step(tensor), size - done)});
      if (tensor.formula()) computed_crcs_[turn.index] = crc32_of({values.data(), size});
      if (!turn.wait()) return {};
      file_->write(start + copied, {values.data() + copied, size - copied});
    }
    if (start + size - flushed_ < smallest_flush) return {};
    const std::uint64_t from = std::exchange(flushed_, start + size);
    return {from, flushed_ - from};
  }

  // The mount of an object store shows a file only once it is closed.
  FilePtr open_written() {
    FilePtr written;
    bool is_shown = false;
    defect_while([&] {
      written = local_disk().open(path_);
      static_cast<void>(written->peek(0, 1));
      is_shown = written->size() == output_.size();
    });
    if (is_shown) return written;
    finish();
    return local_disk().open(path_);
  }

  [[noreturn]] void mismatch() const {
    fail("{} does not read back as it was written: the disk is failing, or a save is changing its sources", path_);
  }

  const Output& output_;
  std::string path_;
  std::unique_ptr<OutputFile> file_;
  std::vector<std::uint64_t> starts_;
  std::vector<Slice> slices_;
  std::uint64_t flushed_ = 0;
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
  std::vector<std::uint32_t> crcs(plan.outputs.size());
  const auto write = [&](std::size_t i) {
    auto writer = std::make_unique<FileWriter>(disk, plan.outputs[i], place(plan.outputs[i].name));
    writer->write();
    crcs[i] = writer->verify();
    return writer;
  };
  const auto is_small = [](const Output& output) { return output.size() <= smallest_kernel_copy; };
  const bool has_many_small =
      static_cast<std::size_t>(std::ranges::count_if(plan.outputs, is_small)) > most_open_outputs;
  std::vector<std::size_t> small;
  for (std::size_t i = 0; i < plan.outputs.size(); ++i) {
    stop_if_interrupted();
    if (unsynced.size() == most_open_outputs) sync_all();
    if (has_many_small && is_small(plan.outputs[i])) {
      small.push_back(i);
    } else {
      unsynced.push_back(write(i));
    }
  }
  // Syncs that wait together share one commit of the file system's journal.
  parallel_for(Work::waiting, small.size(), [&](std::size_t i) { write(small[i])->finish(); });
  const std::vector<StoragePtr> damaged = failing_crc(plan.sources_with_crc);
  if (!damaged.empty()) {
    throw DataFault(DataFault::Kind::wrong_checksum, damaged[0]->file->path(),
                    "no longer has the CRC it was saved with; converting it would erase that evidence");
  }
  sync_all();
  return crcs;
}

Output copy_of(const std::string& name, const FilePtr& file, std::uint64_t start) {
  const std::uint64_t size = file->size() - start;
  Tensor bytes = make_tensor({}, DType::u8, {size});
  bytes.form.edit().pieces.push_back(
      {std::make_shared<const Storage>(Storage{file, start, size, {}, {}}), 0, 0, size, nullptr});
  return {name, "", {std::move(bytes)}, access_of(file->path())};
}

}  // namespace ckpt_doctor
