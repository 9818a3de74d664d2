#include "values/crc_check.hpp"

#include <unordered_set>

#include "base/checksum.hpp"
#include "base/text.hpp"
#include "values/blocks.hpp"

namespace ckpt_doctor {

std::vector<StoragePtr> storages_with_crc(const std::vector<const Tensor*>& tensors) {
  std::vector<StoragePtr> storages;
  std::unordered_set<const Storage*> seen;
  for (const Tensor* tensor : tensors) {
    for_each_storage(*tensor, [&](const StoragePtr& storage) {
      if (storage->crc && seen.insert(storage.get()).second) storages.push_back(storage);
    });
  }
  return storages;
}

std::vector<StoragePtr> failing_crc(const std::vector<StoragePtr>& storages) {
  const std::vector<Slice> slices = cut_into_slices(transformed(storages, &Storage::size));
  std::vector<std::uint32_t> slice_crcs(slices.size());
  for_each_slice(slices, "checking CRCs", [&](std::size_t place) {
    const Slice& slice = slices[place];
    for (std::uint64_t offset = slice.begin; offset < slice.end;) {
      const std::span<char> block = spare_buffer(std::min<std::uint64_t>(slice.end - offset, 256 << 10));
      storages[slice.item]->read(offset, block);
      slice_crcs[place] = crc32_of({block.data(), block.size()}, slice_crcs[place]);
      offset += block.size();
    }
  });
  std::vector<std::uint32_t> crcs(storages.size());
  for (std::size_t place = 0; place < slices.size(); ++place) {
    const Slice& slice = slices[place];
    crcs[slice.item] = crc32_joined(crcs[slice.item], slice_crcs[place], slice.end - slice.begin);
  }
  std::vector<StoragePtr> failing;
  for (std::size_t item = 0; item < storages.size(); ++item) {
    if (storages[item]->crc != crcs[item]) failing.push_back(storages[item]);
  }
  return failing;
}

}  // namespace ckpt_doctor
