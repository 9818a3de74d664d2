#include "analysis/architecture/table.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/by_name.hpp"
#include "base/embedded.hpp"

namespace ckpt_doctor::architecture {
namespace {

std::string_view line_at(std::string_view file, std::size_t start) {
  return file.substr(start, file.find('\n', start) - start);
}

// Where the first record from this position on begins. Every line of a record but its header starts with a tab.
std::size_t record_from(std::string_view file, std::size_t position) {
  while (position > 0 && position < file.size() && (file[position - 1] != '\n' || file[position] == '\t'))
    position += line_at(file, position).size() + 1;
  return position;
}

std::string_view file_of(Release release) {
  constexpr std::array names{"transformers4.39", "transformers4", "transformers5.17", "transformers5", "diffusers"};
  return embedded::table(fmt::format("architectures/{}.txt", names.at(static_cast<std::size_t>(release))));
}

}  // namespace

std::optional<Record> find_record(std::string_view file, std::string_view header) {
  std::size_t low = 0;
  std::size_t high = file.size();
  while (low < high) {
    // What is passed over here is left out of the next range, because a record can have 90 kB.
    const std::size_t middle = low + (high - low) / 2;
    const std::size_t start = record_from(file.substr(0, high), middle);
    const std::string_view found = start < high ? line_at(file, start) : "";
    if (start >= high || found > header) {
      high = middle;
    } else if (found < header) {
      low = start + 1;
    } else {
      Record rows;
      for (std::size_t at = start + found.size() + 1; at < file.size() && file[at] == '\t';) {
        const std::string_view line = line_at(file, at);
        rows.emplace_back(line.substr(1));
        at += line.size() + 1;
      }
      return rows;
    }
  }
  return std::nullopt;
}

std::optional<Record> find_record(Release release, std::string_view kind, std::string_view name) {
  return find_record(file_of(release), fmt::format("{} {}", kind, name));
}

const Record& shared_record(std::string_view reference) {
  // The checkpoints of a run all ask for the same ones.
  static ByName<Record> records([](std::string_view header) {
    std::optional<Record> record = find_record(embedded::table("architectures/shared.txt"), header);
    if (!record) throw BrokenTable(fmt::format("the table lacks the record {}", header));
    return std::move(*record);
  });
  return records[reference];
}

}  // namespace ckpt_doctor::architecture
