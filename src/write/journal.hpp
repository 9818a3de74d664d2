#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/path.hpp"

namespace ckpt_doctor {

// A file as a journal remembers it, to tell later whether it is still the same one.
struct RecordedFile {
  std::string name;  // relative to the checkpoint
  std::uint64_t size = 0;
  std::int64_t modified_ns = 0;
  std::optional<std::uint32_t> crc;  // of files that the repair wrote

  static RecordedFile of(const std::string& name, const FileStatus& status) {
    return {name, status.size, status.modified_ns, {}};
  }
  [[nodiscard]] bool looks_like(const FileStatus& status) const {
    return status.exists() && size == status.size && modified_ns == status.modified_ns;
  }
};

// The moves of one repair, in order. Later releases must still read the format, which docs/reference/repair.md gives.
struct Journal {
  std::vector<RecordedFile> removed;
  std::vector<RecordedFile> written;
  std::vector<RecordedFile> untouched;     // the other files that the diagnosis rested on
  Strings entries;                         // the names in the folder before the repair
  Strings only_copies;                     // removed files whose values the repaired model does not hold
  Strings sources;                         // untouched files that the written ones took their values from
  std::vector<RecordedFile> link_targets;  // for each removed link, under its name, the file that it led to
};

// A repair moves nothing hidden. A planted journal could otherwise install a git hook, or rewrite the backup folder.
inline bool is_movable_name(std::string_view name) {
  return stays_inside(name) && !name.starts_with('.') && !has(name, "/.");
}

std::string format_journal(const Journal& journal);

// Throws Error for a journal that is damaged, of a later version, or names a file outside its folder.
Journal read_journal(const std::string& path);

// Who began a repair, written before anything else.
struct Owner {
  std::string host;
  std::int64_t process = 0;
  std::int64_t folder_modified_ns = 0;
};

std::string format_owner(const Owner& owner);
std::optional<Owner> read_owner(const std::string& path);  // nothing when absent or cut short

}  // namespace ckpt_doctor
