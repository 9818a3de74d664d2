#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "model/storage.hpp"

// Finds the entries of a zip archive as ranges of its file. General zip libraries hand out streams, not ranges, and
// are stricter than torch's reader in ways that would hide a pickle that torch loads.
namespace ckpt_doctor::zip {

inline constexpr std::string_view entry_signature = "PK\x03\x04";

// Serves the small reads of an archive's two ends from a few larger ones. Where archives stand in a row, the end of one
// and the start of the next are then one read. For one thread.
class ReadAhead {
 public:
  std::string peek(const File& file, std::uint64_t offset, std::uint64_t count);

 private:
  struct Window {
    std::uint64_t offset = 0;
    std::string bytes;
  };
  std::array<Window, 2> windows_;  // the last used first
};

// A zip archive may be one range of a file, as in a PyTorch distributed checkpoint.
struct Range {
  FilePtr file;
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  std::shared_ptr<ReadAhead> ahead{};  // of that file; may be null

  [[nodiscard]] std::string peek(std::uint64_t position, std::uint64_t count) const;
  [[nodiscard]] Bytes map(std::uint64_t position, std::uint64_t count) const;
};

struct Entry {
  std::string name;
  std::uint64_t header_offset = 0;
  std::uint64_t stored_size = 0;
  std::uint64_t size = 0;
  std::uint32_t crc = 0;
  std::uint16_t method = 0;
  bool is_encrypted = false;
  bool is_folder = false;     // by its DOS attribute
  bool is_elsewhere = false;  // the disk numbers or counts say that the archive has other parts
};

struct LocalHeader {
  std::string name;
  std::uint64_t data_offset = 0;
  bool is_stored = false;
};

// Nothing when the archive has no end record, as when it is cut short. All three throw FormatError.
std::optional<std::vector<Entry>> read_directory(const Range& archive);
LocalHeader read_local_header(const Range& archive, std::uint64_t offset);
Storage locate(const Range& archive, const Entry& entry);

// What `locate` will read.
ByteRange local_header_range(const Range& archive, const Entry& entry);

}  // namespace ckpt_doctor::zip
