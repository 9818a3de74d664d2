#include "analysis/architecture/table.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/embedded.hpp"

namespace ckpt_doctor::architecture {
namespace {

std::string_view line_at(std::string_view file, std::size_t start) {
  return file.substr(start, file.find('\n', start) - start);
}

// Where the first record after this position begins. Every line of a record but its header starts with a tab.
std::size_t next_record(std::string_view file, std::size_t position) {
  do {
    position += line_at(file, position).size() + 1;
  } while (position < file.size() && file[position] == '\t');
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
    const std::size_t past_middle = next_record(file, low + (high - low) / 2);
    const std::size_t start = past_middle < high ? past_middle : low;
    const std::string_view found = line_at(file, start);
    if (found < header) {
      low = next_record(file, start);
    } else if (found > header) {
      high = start;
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

Record shared_record(std::string_view reference) {
  std::optional<Record> record = find_record(embedded::table("architectures/shared.txt"), reference);
  if (!record) throw BrokenTable(fmt::format("the table lacks the record {}", reference));
  return std::move(*record);
}

}  // namespace ckpt_doctor::architecture
