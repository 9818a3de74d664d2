#include "formats/safetensors/safetensors.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <tuple>

#include "base/cursor.hpp"
#include "base/name_index.hpp"
#include "base/wording.hpp"
#include "formats/json/json.hpp"

namespace ckpt_doctor::safetensors {
namespace {

constexpr std::uint64_t length_size = sizeof(std::uint64_t);

void keep_last_of_each_name(std::vector<Entry>& entries) {
  const auto name_at = [&](std::size_t place) -> std::string_view { return entries[place].tensor.name; };
  bool has_repeats = false;
  const NameIndex index(entries.size(), name_at, [&](std::size_t /*place*/) { has_repeats = true; });
  if (!has_repeats) return;
  std::vector<Entry> kept;
  for (std::size_t place = 0; place < entries.size(); ++place) {
    if (index.find(name_at(place), name_at) == place) kept.push_back(entries[place]);
  }
  entries = std::move(kept);
}

// Checks that the tensors tile the data without a gap, and returns the data's size.
std::uint64_t check_coverage(std::vector<Entry>& entries) {
  const auto range_of = [](const Entry& entry) { return std::pair(entry.tensor.base, entry.size); };
  if (!std::ranges::is_sorted(entries, {}, range_of)) std::ranges::stable_sort(entries, {}, range_of);
  std::uint64_t end = 0;
  for (const auto& [tensor, byte_size] : entries) {
    if (tensor.base < end) malformed("stores {} in bytes that belong to another tensor", tensor.name);
    if (tensor.base > end) malformed("has a hole of {} before {}", count_of(tensor.base - end, "byte"), tensor.name);
    std::uint64_t elements = 1;
    for (const std::uint64_t size : tensor.shape()) elements = checked_product(elements, size);
    const std::uint64_t bits = checked_product(elements, info(tensor.dtype).bits);
    if (bits % 8 != 0 || bits / 8 != byte_size) {
      malformed("gives {} a byte range that does not fit {} {}", tensor.name, info(tensor.dtype).name,
                shape_text(tensor.shape()));
    }
    end = checked_sum(end, byte_size);
  }
  return end;
}

Defect truncation(const std::vector<Tensor>& tensors, std::uint64_t present, std::uint64_t needed) {
  Defect defect{Defect::Kind::truncated, ""};
  for (const Tensor& tensor : tensors) {
    if (tensor.base + tensor.byte_size() > present) defect.tensors.emplace_back(tensor.name);
  }
  defect.message = fmt::format("ends {} early, which cuts off {} of its {}", count_of(needed - present, "byte"),
                               with_commas(defect.tensors.size()), count_of(tensors.size(), "tensor"));
  return defect;
}

// Whether every line feed in a sample has a carriage return before it, as after a transfer in text mode.
bool has_translated_newlines(std::string_view sample) {
  std::size_t pairs = 0;
  for (std::size_t at = sample.find('\n', 1); at != std::string_view::npos; at = sample.find('\n', at + 1), ++pairs) {
    if (sample[at - 1] != '\r') return false;
  }
  return pairs >= 2;
}

// Surplus bytes are harmless only if they were added at the end. Two accidents insert them earlier.
Defect surplus(const File& file, std::uint64_t data_start, std::uint64_t extra) {
  Defect defect{Defect::Kind::trailing_bytes, fmt::format("has {} after its last tensor", count_of(extra, "byte"))};
  const std::uint64_t signature_size = std::min<std::uint64_t>(data_start, 256);
  if (extra < file.size() - extra && file.peek(extra, signature_size) == file.peek(0, signature_size)) {
    defect.message += ", because a download started over in its middle; the values are out of place";
  } else if (has_translated_newlines(
                 file.peek(data_start, std::min<std::uint64_t>(file.size() - extra - data_start, 1U << 20U)))) {
    defect.message += ", because its line feeds were turned into CRLF; the values are out of place";
  } else {
    defect.is_recoverable = true;
  }
  return defect;
}

}  // namespace

bool looks_like(std::string_view start) {
  if (start.size() <= length_size || Cursor(start, "length").read<std::uint64_t>() > largest_header) return false;
  const std::string_view text = trim(start.substr(length_size));
  return text.empty() || text.starts_with('{');
}

void read(WeightFile& file, std::string_view start) {
  const File& source = *file.file;
  const auto header_size = Cursor(start, "header length").read<std::uint64_t>();
  if (header_size > largest_header) {
    malformed("is not a safetensors file: its first 8 bytes claim a header of {}", human_size(header_size));
  }
  const std::uint64_t data_start = length_size + header_size;
  if (data_start > source.size()) {
    truncated("ends inside its header, at least {} early; every tensor is lost",
              count_of(data_start - source.size(), "byte"));
  }
  const Bytes bytes = source.map(length_size, header_size);
  const std::string_view text = bytes.view().substr(0, bytes.view().find_last_not_of(std::string_view("\0 ", 2)) + 1);
  const auto data = std::make_shared<Storage>(Storage{file.file, data_start});
  Header header = parse_header(bytes.first(text.size()), data);
  file.metadata = std::move(header.metadata);
  keep_last_of_each_name(header.entries);
  const std::uint64_t needed = check_coverage(header.entries);
  std::vector<Tensor> tensors;
  tensors.reserve(header.entries.size());
  for (Entry& entry : header.entries) tensors.push_back(std::move(entry.tensor));
  file.tensors = TensorTable(std::move(tensors));

  const std::uint64_t present = source.size() - data_start;
  data->size = std::min(present, needed);
  if (bytes.view().find('\0', text.size()) != std::string_view::npos) {
    file.defects.push_back(
        {Defect::Kind::malformed, "pads its header with NUL bytes, where only spaces are allowed", {}, true});
  }
  if (present < needed) file.defects.push_back(truncation(file.tensors, present, needed));
  if (present > needed) file.defects.push_back(surplus(source, data_start, present - needed));
}

void sort_for_writing(std::vector<Tensor>& tensors) {
  std::sort(tensors.begin(), tensors.end(), [](const Tensor& left, const Tensor& right) {
    return std::tie(right.dtype, left.name) < std::tie(left.dtype, right.name);
  });
}

std::string format_header(const std::vector<Tensor>& tensors, const Metadata& metadata) {
  Strings pairs;
  for (const auto& [key, value] : metadata) pairs.push_back(json::quote(key) + ":" + json::quote(value));
  std::string text = std::string(length_size, '\0') + "{\"__metadata__\":{" + join(pairs, ",") + "}";
  std::uint64_t end = 0;
  for (const Tensor& tensor : tensors) {
    const std::uint64_t begin = std::exchange(end, end + tensor.byte_size());
    text += fmt::format(R"(,{}:{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})", json::quote(tensor.name),
                        info(tensor.dtype).name, fmt::join(tensor.shape(), ","), begin, end);
  }
  text += '}';
  text.append((length_size - text.size() % length_size) % length_size, ' ');
  const std::uint64_t header_size = text.size() - length_size;
  std::memcpy(text.data(), &header_size, length_size);
  return text;
}

}  // namespace ckpt_doctor::safetensors
