// A distributed checkpoint that only a resumed run reads, such as the optimizer's.
#include "base/executor.hpp"
#include "base/wording.hpp"
#include "formats/identify.hpp"
#include "ranks/dcp/metadata.hpp"
#include "ranks/layouts.hpp"

namespace ckpt_doctor {
namespace {

WeightFile read_state_file(FolderReader& reader, const std::string& name, std::vector<ByteRange> archives) {
  WeightFile file = reader.open(name);
  if (!file.file) return file;
  const auto defect = defect_while([&] {
    const std::uint64_t size = file.file->size();
    std::uint64_t end = 0;
    for (const ByteRange& range : archives) end = std::max(end, checked_sum(range.offset, range.size));
    if (end <= size) return;
    if (const auto stub = identify_stub(file.file->peek(0, identifying_size), size, false))
      return file.defects.push_back(*stub);
    truncated("ends {} early", count_of(end - size, "byte"));
  });
  if (defect) file.defects = {*defect};
  file.pickle.emplace().archives = std::move(archives);
  return file;
}

}  // namespace

Assembly read_dcp_state(FolderReader& reader, const std::string& subfolder) {
  Assembly assembly;
  WeightFile metadata = reader.open(join_path(subfolder, ".metadata"));
  dcp::RangesByFile ranges;
  if (const auto defect = metadata.file ? defect_while([&] { ranges = dcp::read_ranges(metadata); }) : std::nullopt)
    metadata.defects = {*defect};
  const Strings names = transformed(ranges, [](const auto& entry) { return entry.first; });
  assembly.pickles.resize(names.size());
  parallel_for(Work::waiting, names.size(), [&](std::size_t i) {
    assembly.pickles[i] = read_state_file(reader, join_path(subfolder, names[i]), std::move(ranges.at(names[i])));
  });
  assembly.pickles.push_back(std::move(metadata));
  return assembly;
}

}  // namespace ckpt_doctor
