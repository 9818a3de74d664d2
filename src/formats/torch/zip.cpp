#include "formats/torch/zip.hpp"

#include "base/cursor.hpp"
#include "base/limits.hpp"

namespace ckpt_doctor::zip {
namespace {

constexpr std::uint64_t end_record_size = 22;
constexpr std::uint64_t locator_size = 20;
constexpr std::uint64_t local_header_size = 30;
constexpr std::uint64_t local_header_reach = local_header_size + 512;  // with its name
constexpr std::uint64_t read_ahead_size = 4096;
constexpr std::uint64_t in_zip64_field = 0xFFFFFFFF;
constexpr std::uint16_t deflate_method = 8;

struct DirectoryPlace {
  std::uint64_t count = 0;
  std::uint64_t size = 0;
  std::uint64_t offset = 0;
  std::uint64_t disk = 0;
  bool is_whole = true;
};

// The two end records differ here only in the widths of their numbers.
template <typename Disk, typename Count, typename Size>
DirectoryPlace read_place(Cursor& cursor) {
  const auto disk = cursor.read<Disk>();
  const auto directory_disk = cursor.read<Disk>();
  const auto count_here = cursor.read<Count>();
  DirectoryPlace place{cursor.read<Count>(), cursor.read<Size>(), cursor.read<Size>(), disk};
  place.is_whole = disk == directory_disk && disk <= 1 && count_here == place.count;
  return place;
}

std::optional<std::uint64_t> find_end_record(const Range& archive) {
  // The record is last but for a comment. torch writes none, so a short look nearly always does.
  for (const std::uint64_t reach : {std::uint64_t{128}, 65535 + end_record_size}) {
    const std::uint64_t start = archive.size - std::min(archive.size, reach);
    const std::string tail = archive.peek(start, reach);
    if (tail.size() < end_record_size) break;
    const std::size_t found = tail.rfind("PK\x05\x06", tail.size() - end_record_size);
    if (found != std::string::npos) return start + found;
  }
  return std::nullopt;
}

DirectoryPlace read_end_records(const Range& archive, std::uint64_t end_offset) {
  const std::string locator = end_offset >= locator_size ? archive.peek(end_offset - locator_size, locator_size) : "";
  if (locator.starts_with("PK\x06\x07")) {
    Cursor in_locator(locator, "zip64 locator");
    in_locator.take(8);
    const std::string record = archive.peek(in_locator.read<std::uint64_t>(), 56);
    if (!record.starts_with("PK\x06\x06")) malformed("has no zip64 end record where its locator points");
    Cursor cursor(record, "zip64 end record");
    cursor.take(16);
    DirectoryPlace place = read_place<std::uint32_t, std::uint64_t, std::uint64_t>(cursor);
    place.is_whole = place.is_whole && in_locator.read<std::uint32_t>() == 1;
    return place;
  }
  const std::string record = archive.peek(end_offset, end_record_size);
  Cursor cursor(record, "zip end record");
  cursor.take(4);
  return read_place<std::uint16_t, std::uint16_t, std::uint32_t>(cursor);
}

// The zip64 field holds only the values that overflowed, in this order.
void read_zip64_field(std::string_view extra, Entry& entry) {
  for (Cursor fields(extra, "zip extra field"); fields.remaining() >= 4;) {
    const auto id = fields.read<std::uint16_t>();
    const std::size_t size = fields.read<std::uint16_t>();
    Cursor field(fields.take(std::min(size, fields.remaining())), "zip64 field");
    if (id != 1) continue;
    for (std::uint64_t* value : {&entry.size, &entry.stored_size, &entry.header_offset}) {
      if (*value == in_zip64_field) *value = field.read<std::uint64_t>();
    }
    return;
  }
}

Entry read_directory_entry(Cursor& cursor, const DirectoryPlace& place) {
  if (cursor.take(4) != "PK\x01\x02") malformed("has a damaged zip directory");
  Entry entry;
  cursor.take(4);
  entry.is_encrypted = (cursor.read<std::uint16_t>() & 1U) != 0;
  entry.method = cursor.read<std::uint16_t>();
  cursor.take(4);
  entry.crc = cursor.read<std::uint32_t>();
  entry.stored_size = cursor.read<std::uint32_t>();
  entry.size = cursor.read<std::uint32_t>();
  const auto name_size = cursor.read<std::uint16_t>();
  const auto extra_size = cursor.read<std::uint16_t>();
  const auto comment_size = cursor.read<std::uint16_t>();
  const auto disk = cursor.read<std::uint16_t>();
  entry.is_elsewhere = !place.is_whole || (disk != place.disk && disk != 1);
  cursor.take(2);
  entry.is_folder = (cursor.read<std::uint32_t>() & 0x10U) != 0;
  entry.header_offset = cursor.read<std::uint32_t>();
  entry.name = cursor.take(name_size);
  read_zip64_field(cursor.take(extra_size), entry);
  cursor.take(comment_size);
  return entry;
}

}  // namespace

std::string ReadAhead::peek(const File& file, std::uint64_t offset, std::uint64_t count) {
  const auto holds = [&](const Window& window) {
    return offset >= window.offset && offset + count <= window.offset + window.bytes.size();
  };
  if (file.is_metered()) return file.peek(offset, count);  // which plans its own reads
  if (!holds(windows_[0])) std::swap(windows_[0], windows_[1]);
  if (!holds(windows_[0])) {
    const std::uint64_t start = offset - std::min(offset, read_ahead_size / 2);
    windows_[0] = {start, file.peek(start, offset - start + count + read_ahead_size)};
  }
  return windows_[0].bytes.substr(std::min(offset - windows_[0].offset, windows_[0].bytes.size()), count);
}

std::string Range::peek(std::uint64_t position, std::uint64_t count) const {
  if (position >= size) return "";
  count = std::min(count, size - position);
  return ahead ? ahead->peek(*file, offset + position, count) : file->peek(offset + position, count);
}

Bytes Range::map(std::uint64_t position, std::uint64_t count) const {
  const bool is_small = ahead && count <= read_ahead_size && position + count <= size;
  return is_small ? Bytes(peek(position, count)) : file->map_to_skim(offset + position, count);
}

std::optional<std::vector<Entry>> read_directory(const Range& archive) {
  const auto end_offset = find_end_record(archive);
  if (!end_offset) return std::nullopt;
  const DirectoryPlace place = read_end_records(archive, *end_offset);
  if (checked_sum(place.offset, place.size) > *end_offset) malformed("has a zip directory that lies outside the file");
  limits::zip_entries.enforce(place.count);
  limits::zip_directory_size.enforce(place.size);
  const Bytes directory = archive.map(place.offset, place.size);
  Cursor cursor(directory.view(), "zip directory");
  std::vector<Entry> entries;
  std::uint64_t inflated = 0;
  while (entries.size() < place.count) {
    entries.push_back(read_directory_entry(cursor, place));
    inflated = checked_sum(inflated, entries.back().size);
  }
  if (inflated > limits::free_growth) limits::inflation.enforce((inflated - limits::free_growth) / archive.size);
  return entries;
}

LocalHeader read_local_header(const Range& archive, std::uint64_t offset) {
  const std::string bytes = archive.peek(offset, local_header_reach);
  if (!bytes.starts_with(entry_signature))
    malformed("has no zip entry at offset {}, where its directory points", offset);
  Cursor cursor(bytes, "zip entry header");
  cursor.take(8);
  LocalHeader header;
  header.is_stored = cursor.read<std::uint16_t>() == 0;
  cursor.take(16);
  const std::size_t name_size = cursor.read<std::uint16_t>();
  header.data_offset = offset + local_header_size + name_size + cursor.read<std::uint16_t>();
  header.name = cursor.take(std::min(name_size, cursor.remaining()));
  return header;
}

ByteRange local_header_range(const Range& archive, const Entry& entry) {
  return {archive.offset + std::min(entry.header_offset, archive.size), local_header_reach};
}

Storage locate(const Range& archive, const Entry& entry) {
  if (entry.is_encrypted) malformed("holds the encrypted zip entry {}", entry.name);
  if (entry.method != 0 && entry.method != deflate_method) {
    malformed("compresses {} with zip method {}, which torch cannot read", entry.name, entry.method);
  }
  if (entry.method == 0 && entry.size != entry.stored_size)
    malformed("gives two sizes for the zip entry {}", entry.name);
  const std::uint64_t data_offset = read_local_header(archive, entry.header_offset).data_offset;
  if (checked_sum(data_offset, entry.stored_size) > archive.size) truncated("ends inside the zip entry {}", entry.name);
  Storage storage{archive.file, archive.offset + data_offset, entry.size, {}, entry.crc};
  if (entry.method == deflate_method) storage.deflated_size = entry.stored_size;
  return storage;
}

}  // namespace ckpt_doctor::zip
